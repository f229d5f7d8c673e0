/* What is done to a backend. All but `shrink` call its code, so they belong in a child process. */
#ifndef CONFORMANCE_TRIAL_H
#define CONFORMANCE_TRIAL_H

#include "arguments.h"
#include "isolate.h"
#include "recipe.h"

typedef struct subject {
    const arguments *given;
    const frl_backend *backend;
    bool half_precision;
    double seconds; /* for each case */
    bool skips_reuse;
} subject;

/* The user's options, with the backend as the only one and a guarding allocator. */
frl_error *subject_options(const subject *tested, const frl_backend *backend,
                           frl_options **options);

/* A network of the guarded backend alone, and a runner of `ref` at its plainest. */
frl_error *create_tested(const subject *tested, const built_case *built, bool is_chain,
                         frl_network **network);
frl_error *create_reference(frl_model *model, frl_runner **runner, size_t *output_count);
frl_error *bind_arrays(frl_runner *runner, const array *inputs, size_t count);

/* Runs the case on the backend alone, and compares with `ref`. */
outcome try_case(const subject *tested, const recipe *steps);
/* Then uses one network for it as an application would (reuse.c). */
frl_error *try_reuse(const subject *tested, const recipe *steps);
/* Says where `actual`, of the expected shape, first differs by more than its type allows. */
frl_error *compare_values(const frl_tensor *expected, const void *actual, bool half_precision);

/* Opens the backend. If that works, the message is its device. */
outcome try_opening(const subject *tested);
/* Creates, maps, imports and exports buffers of one of the kinds that the backend defines. */
outcome try_buffer_kind(const subject *tested, size_t index);

/* Tries one case in a child process. */
outcome isolate_case(const subject *tested, const recipe *steps);
/* Replaces a failing case, and its outcome, by the smallest found that fails in the same way. */
void shrink(const subject *tested, recipe *steps, outcome *result);

#endif
