/* Find out why a model is wrong, or why it is slow. docs/debugging.md explains the results.
 *
 * Both objects work on a runner whose inputs are set, which must outlive them. What they return is
 * valid until they next run or are freed. */
#ifndef FERRULE_INSPECT_H
#define FERRULE_INSPECT_H

#include "graph.h"

#ifdef __cplusplus
extern "C" {
#endif

typedef struct frl_comparison frl_comparison;
typedef struct frl_profile frl_profile;

/* ---- Models and runners ---------------------------------------------------------------------- */

/* Whether `path` leads to the model's file or to one of its external weights, under any name. */
FRL_API bool frl_model_uses_file(const frl_model *model, const char *path);

/* After a run, fails if the backends that were asked for are not the ones that ran: one could not
 * be opened, or the first of a list other than the default ran no layer. Comparisons and profiles
 * check this, since their results would be taken for that backend's. */
FRL_FALLIBLE frl_error *frl_runner_check_backends(const frl_runner *runner);

/* For the layer of an frl_event: why the backend `index` of those asked before its own refused it,
 * and that backend's name. NULL past the last. */
FRL_API const char *frl_layer_refusal(const frl_layer *layer, size_t index, const char **backend);

/* The model's graph that the network runs, in which the ports that it carries are state. */
FRL_API const frl_graph *frl_network_graph(const frl_network *network);

/* The multiply-accumulates of the plans last run or prepared, with a loop's body counted once. */
FRL_API uint64_t frl_runner_macs(const frl_runner *runner);

/* Whether the model seeds its random numbers, so that every new runner repeats them. */
FRL_API bool frl_network_has_seeded_noise(const frl_network *network);

/* The model's state `index` as the next run will find it, or NULL past the last. It is valid until
 * the runner next runs or is reset. */
FRL_API const frl_tensor *frl_runner_state(const frl_runner *runner, size_t index);
/* Copies new values into that state, whose size must be `bytes`. */
FRL_FALLIBLE frl_error *frl_runner_set_state(frl_runner *runner, size_t index, const void *data,
                                             size_t bytes);

/* ---- Comparing ------------------------------------------------------------------------------- */

/* How one of the model's tensors differs. Errors are relative L2 distances; they are infinite if
 * the shapes differ, or the places of NaNs and infinities. */
typedef struct frl_difference {
    size_t size;
    const char *tensor;
    double error;     /* the total, with all that it inherited */
    double own_error; /* the local error, from equal inputs on both sides; NaN for an output */
    double tolerance;
    bool departs; /* it differs by more than the tolerance */
    /* The layer to name: the main one of the chain. NULL for an output. */
    const frl_layer *layer;
    /* The model's layers that lie between this tensor and the last that could be compared. */
    size_t chain_length;
    const frl_layer *const *chain;
    const char *backend; /* of the steps that ran them, with "+" between several; or "" */
    const char *kernel;
} frl_difference;

FRL_FALLIBLE frl_error *frl_comparison_create(frl_runner *runner, frl_comparison **comparison);
FRL_API void frl_comparison_free(frl_comparison *comparison);
/* One bound on all errors, in place of those that follow from each layer's types. */
FRL_API void frl_comparison_set_tolerance(frl_comparison *comparison, double tolerance);
/* Copies the stored values that an output or an inner tensor should have. */
FRL_FALLIBLE frl_error *frl_comparison_expect(frl_comparison *comparison, const char *name,
                                              frl_type type, int rank, const int64_t *dims,
                                              const void *data);
/* Runs the model, from its initial state, and compares it with a network made with `against`; or,
 * if that is NULL, with the expected values. The runner's signature, shapes and outputs apply to
 * both sides. A difference is not an error. */
FRL_FALLIBLE frl_error *frl_comparison_run(frl_comparison *comparison, const frl_options *against);

FRL_API bool frl_comparison_differs(const frl_comparison *comparison);
/* The outputs that were compared, and the inner tensors in the model's order. NULL past the last.
 */
FRL_API const frl_difference *frl_comparison_output(const frl_comparison *comparison, size_t index);
FRL_API const frl_difference *frl_comparison_layer(const frl_comparison *comparison, size_t index);
/* The first layer whose local error is above its tolerance, or NULL. */
FRL_API const frl_difference *frl_comparison_first(const frl_comparison *comparison);
/* Saves that layer's chain as a model, with its inputs as their FRL_METADATA_EXAMPLE. */
FRL_FALLIBLE frl_error *frl_comparison_save_case(const frl_comparison *comparison,
                                                 const char *path);
/* As text or JSON. */
FRL_FALLIBLE frl_error *frl_comparison_report(const frl_comparison *comparison,
                                              frl_report_format format, frl_write_fn *write,
                                              void *user);

/* ---- Profiling ------------------------------------------------------------------------------- */

/* What one step of a plan costs in one run. A step in a loop's body counts all its turns. */
typedef struct frl_cost {
    size_t size;
    const char *name;    /* of the first of the model's layers that it stands for; may be "" */
    const char *backend; /* "runtime" for copies between backends */
    const char *kernel;
    uint64_t time_ns;   /* its mean over the runs that lie near the median */
    uint64_t device_ns; /* the part of it that the backend reported in events of its own */
    uint64_t calls;
    uint64_t macs;
    uint64_t bytes; /* of its inputs, weights and outputs */
    /* Its share of the peak rate of MACs or bytes, whichever is higher. NaN if not measured. */
    double ceiling_share;
} frl_cost;

FRL_FALLIBLE frl_error *frl_profile_create(frl_runner *runner, frl_profile **profile);
FRL_API void frl_profile_free(frl_profile *profile);
/* Runs the model once more, in place of the runner's own observer. The latest 256 runs count. */
FRL_FALLIBLE frl_error *frl_profile_run(frl_profile *profile);
/* Finds the peak rates of MACs and of bytes for each backend and type that has run, by timing ideal
 * layers. It takes a fraction of a second, and what a backend needs to compile them. */
FRL_FALLIBLE frl_error *frl_profile_measure_ceilings(frl_profile *profile);
/* In the order in which they first ran. NULL past the last. */
FRL_API const frl_cost *frl_profile_step(frl_profile *profile, size_t index);
/* Has text and JSON reports list only so many steps, the slowest first. Their totals still cover
 * all. 0 returns to every step, in order. */
FRL_API void frl_profile_show_slowest(frl_profile *profile, size_t count);
/* As text, JSON, the last run's trace, or frl_runner_explain's page with the times in it. */
FRL_FALLIBLE frl_error *frl_profile_report(frl_profile *profile, frl_report_format format,
                                           frl_write_fn *write, void *user);

#ifdef __cplusplus
}
#endif

#endif
