/* What the forms of frl_runner_explain share. */
#ifndef FRL_INSPECT_EXPLAIN_H
#define FRL_INSPECT_EXPLAIN_H

#include "runtime/running/counters.h"
#include "support/json.h"

/* A plan in a report. Steps and tensors are numbered on from those of the plans before it. */
typedef struct frl_chapter {
    const frl_plan *plan;
    size_t stage;
    size_t first_step;
    size_t first_tensor;
} frl_chapter;

typedef struct frl_report {
    const frl_runner *runner;
    frl_text *text;
    frl_json *json;    /* writes into `text` */
    const char *times; /* a profile as JSON, or NULL */
    uint64_t counters[FRL_COUNTER_COUNT];
    size_t copied_bytes; /* in each run */
    size_t chapter_count;
    frl_chapter *chapters;
} frl_report;

/* A tensor on its way from one backend to another, or to or from the caller. */
typedef struct frl_edge {
    const frl_tensor *from;
    const frl_tensor *to;
    const char *writer;
    const char *reader;
    const char *strategy; /* "direct", "import" or "copy" */
} frl_edge;

typedef void frl_edge_fn(const frl_report *report, const frl_chapter *chapter,
                         const frl_edge *edge);

/* Visits each edge once, and returns how many there are. `visit` may be NULL. */
size_t frl_each_edge(const frl_report *report, frl_edge_fn *visit);
/* Its backend's name, or "runtime". */
const char *frl_backend_of_layer(const frl_layer *layer);
/* Its function's name, or a fused or custom layer's own, or "". */
const char *frl_detail_of_layer(const frl_layer *layer);
/* A unary or binary layer's function, or else the operator; of the first member, if it has any. */
const char *frl_short_name(const frl_layer *layer);
/* "layer 3 'name' (Conv) and 2 more" */
void frl_print_origins(frl_text *text, frl_origins origins);

/* Starts a document that has a line for each row of its lists. */
frl_json frl_json_into(frl_text *text);
/* NULL is null. */
void frl_json_origin(frl_json *json, const char *key, const frl_origin *origin);
void frl_json_origins(frl_json *json, const char *key, frl_origins origins);
/* The keys "model" and "backends". */
void frl_json_network(frl_json *json, const frl_network *network);

void frl_explain_text(const frl_report *report);
void frl_explain_json(const frl_report *report);
void frl_explain_html(const frl_report *report);
void frl_explain_dot(const frl_report *report);
/* As frl_runner_explain, with times for the page. */
frl_error *frl_explain(frl_runner *runner, frl_report_format format, const char *times,
                       frl_write_fn *write, void *user);

#endif
