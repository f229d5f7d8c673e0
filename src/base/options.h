/* Options, as the library reads them. */
#ifndef FRL_BASE_OPTIONS_H
#define FRL_BASE_OPTIONS_H

#include "base/cancellation.h"
#include "base/memory.h"
#include "base/thread.h"
#include "ferrule/backend.h"
#include "support/suggest.h"

typedef struct frl_setting {
    const char *key;
    const char *value; /* NULL for a handle */
    void *handle;
} frl_setting;

struct frl_options {
    frl_allocator own_allocator; /* of this struct and its arena */
    frl_arena arena;
    size_t setting_count;
    frl_setting *settings;
    size_t backend_count;
    const frl_backend **backends;
    size_t operator_count;
    struct frl_operator *operators;

    frl_allocator allocator;
    frl_log_fn *log;
    void *log_user;
    frl_cancel_fn *cancel_callback; /* not copied: it is only for the call that is given it */
    void *cancel_user;
    frl_pool *pool;
    frl_memory_strategy_fn *strategy;
    void *strategy_user;
};

/* The allocator that `options`, which may be NULL, name. */
frl_allocator frl_options_allocator(const frl_options *options);
/* For one call that loads, with these options or with NULL. */
frl_cancellation frl_options_cancellation(const frl_options *options);
/* Copies `options`, or the defaults, into that allocator's memory. */
frl_error *frl_options_copy(const frl_options *options, frl_options **copy);

/* Leaves a key that is set as it is. */
frl_error *frl_options_set_default(frl_options *options, const char *key, const char *value);

/* The value, else the default, else NULL. */
const char *frl_option(const frl_options *options, const char *key);
void *frl_option_handle(const frl_options *options, const char *key);
/* For a general key that holds a number, a size or a flag; 0 if it is not set. */
uint64_t frl_option_number(const frl_options *options, const char *key);
bool frl_option_is(const frl_options *options, const char *key, const char *value);
frl_priority frl_options_priority(const frl_options *options);
/* The one that was added last under this name, or NULL. */
const struct frl_operator *frl_options_operator(const frl_options *options, const char *name);
/* Offers every general key. */
void frl_suggest_option(frl_suggestion *suggestion);

#define FRL_SHAPE_KEY "shape."
#define FRL_OUTPUT_KEY "output."
#define FRL_CARRY_KEY "carry."
#define FRL_FRAME_KEY "frame."
/* Whether the key is one of those four, followed by a tensor's name. */
bool frl_key_names_tensor(const char *key);
/* Reads "1x3x?x?" or "scalar". */
bool frl_parse_shape(const char *text, int *rank, int64_t *dims);

void frl_log(const frl_options *options, frl_severity severity, const char *format, ...)
    FRL_PRINTF(3, 4);

#endif
