/* What a model is made of, in its file's own terms. */
#ifndef CLI_MODEL_SUMMARY_H
#define CLI_MODEL_SUMMARY_H

#include "common.h"

typedef struct operator_count {
    const char *name;
    size_t count;
    size_t unsupported; /* how many of them only a plug-in could run */
    const char *reason; /* for the first of those */
} operator_count;

typedef struct model_summary {
    operator_count *operators; /* the commonest first; the owner frees them */
    size_t kinds;
    size_t total;
    uint64_t weight_bytes;
} model_summary;

/* Covers every signature and body. The names last as long as the model. */
model_summary summarise_model(const frl_model *model);

#endif
