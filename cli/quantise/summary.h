/* Telling what quantising did, and what it cost. */
#ifndef CLI_SUMMARY_H
#define CLI_SUMMARY_H

#include "quantise/samples.h"
#include "quantise/weights.h"

/* Each pair is before and after. */
typedef struct summary {
    const samples *inputs;    /* NULL if there were none, and so nothing was measured */
    const flow *graph;        /* either this */
    const narrowing *weights; /* or this */
    size_t bytes[2];
    double milliseconds[2];
    distance *errors;
    double worst;
} summary;

void summary_tell(const session *opened, const summary *result);

#endif
