/* The most that a backend can do on this machine, found by timing layers that suit any of them: a
 * square matrix product for MACs, and a clamp for bytes. Each grows until it takes long enough. */
#include <math.h>

#include "graph/compose.h"
#include "inspect/profile.h"
#include "inspect/trial.h"
#include "support/clock.h"

enum {
    LEAST_SIDE = 128,
    MOST_SIDE = 4096,
    LONG_ENOUGH_NS = 1000000,
    NS_FOR_EACH_SIZE = 20000000,
    LEAST_RUNS = 3,
};

typedef struct best_step {
    frl_type type;
    double per_second;
    uint64_t duration_ns;
} best_step;

static void observe(void *user, const frl_event *event)
{
    best_step *best = user;
    uint64_t work = best->type ? frl_layer_macs(event->layer) : frl_layer_bytes_moved(event->layer);
    double rate = (double)work * 1e9 / (double)FRL_MAX(event->duration_ns, 1);
    if (!event->nested && *event->backend && rate > best->per_second)
        *best = (best_step){best->type, rate, event->duration_ns};
}

static void build_ideal(frl_graph *graph, frl_type type, int64_t side, const void *values)
{
    const int64_t dims[] = {side, side};
    frl_tensor *x = frl_graph_add_input(graph, "x", type ? type : FRL_FLOAT32, 2, dims);
    if (!type) {
        frl_graph_add_output(graph, "y", frl_make_clamp(x, 0, 1));
        return;
    }
    bool quantised = type == FRL_INT8 || type == FRL_INT16;
    frl_tensor *weights =
        frl_graph_borrow_constant(graph, quantised ? FRL_INT8 : type, 2, dims, values);
    if (quantised) {
        frl_tensor_set_scale(x, 1, 0);
        frl_tensor_set_scale(weights, 1.0F / 128, 0);
    }
    frl_layer *product = frl_layer_begin(graph, FRL_OP_MATMUL, FRL_TENSORS(x, weights));
    frl_layer_set_int(product, FRL_ATTR_TRANSPOSE_B, 1);
    frl_graph_add_output(graph, "y", x ? frl_end_like(product, x) : NULL);
}

static frl_error *time_ideal(const frl_options *options, int64_t side, const void *values,
                             best_step *best)
{
    frl_graph *graph = NULL;
    frl_runner *runner = NULL;
    FRL_TRY(frl_graph_create(options, &graph));
    build_ideal(graph, best->type, side, values);
    FRL_TRY(frl_trial_runner(graph, options, &runner));
    const frl_tensor *x = frl_graph_input(graph, 0);
    frl_error *error = frl_runner_set_input(runner, 0, x->type, x->rank, x->dims, values);
    frl_runner_observe(runner, observe, best);
    uint64_t end = frl_now_ns() + NS_FOR_EACH_SIZE;
    for (int runs = 0; !error && (runs < LEAST_RUNS || frl_now_ns() < end); runs++)
        error = frl_runner_run(runner);
    frl_runner_free(runner);
    return error;
}

/* Not zeros, which a backend may skip. These bytes are an ordinary number in every type. */
enum {
    FILLING = 0x3c
};

static frl_error *measure(frl_options *options, frl_ceiling *ceiling)
{
    FRL_TRY(frl_options_set(options, "backends", ceiling->backend));
    best_step best = {0};
    for (size_t side = LEAST_SIDE; side <= MOST_SIDE && best.duration_ns < LONG_ENOUGH_NS;
         side *= 2) {
        void *values = frl_allocate(&options->allocator, side * side * sizeof(double));
        if (values)
            memset(values, FILLING, side * side * sizeof(double));
        best = (best_step){ceiling->type};
        frl_error *error =
            values ? time_ideal(options, (int64_t)side, values, &best) : frl_out_of_memory();
        frl_release(&options->allocator, values);
        if (frl_error_code(error) == FRL_ERROR_MEMORY)
            return error;
        frl_error_free(error);
        if (error)
            break;
        ceiling->per_second = fmax(ceiling->per_second, best.per_second);
    }
    return NULL;
}

/* ref runs on the same processor as cpu, which shows what that can do. */
static const char *stand_in_for(const frl_profile *profile, const char *backend)
{
    size_t index = 0;
    if (strcmp(backend, "ref") != 0)
        return backend;
    frl_error *absent = frl_registry_find(profile->runner->network->registry, "cpu", &index);
    frl_error_free(absent);
    return absent ? backend : "cpu";
}

const frl_ceiling *frl_ceiling_of(const frl_profile *profile, const char *backend, frl_type type)
{
    backend = stand_in_for(profile, backend);
    for (size_t i = 0; i < profile->ceiling_count; i++) {
        const frl_ceiling *ceiling = &profile->ceilings[i];
        if (ceiling->type == type && !strcmp(ceiling->backend, backend))
            return ceiling;
    }
    return NULL;
}

static frl_error *add_ceiling(frl_profile *profile, frl_options *options, const char *backend,
                              frl_type type)
{
    if (!strcmp(backend, "runtime") || frl_ceiling_of(profile, backend, type))
        return NULL;
    frl_ceiling ceiling = {stand_in_for(profile, backend), type};
    FRL_TRY(measure(options, &ceiling));
    frl_ceiling *all =
        frl_arena_grow(&profile->arena, profile->ceilings, profile->ceiling_count, sizeof *all);
    if (!all)
        return frl_out_of_memory();
    all[profile->ceiling_count++] = ceiling;
    profile->ceilings = all;
    return NULL;
}

frl_error *frl_profile_measure_ceilings(frl_profile *profile)
{
    frl_options *options = NULL;
    FRL_TRY(frl_trial_options(profile->runner->network->options, &options));
    frl_options_set_logger(options, NULL, NULL);
    frl_error *error = frl_options_set(options, "precision", "fp32");
    for (size_t i = 0; i < profile->account_count && !error; i++) {
        const frl_account *account = profile->accounts[i];
        error = add_ceiling(profile, options, account->is.backend, account->type);
        if (!error)
            error = add_ceiling(profile, options, account->is.backend, FRL_TYPE_UNKNOWN);
    }
    profile->is_settled = false;
    frl_options_free(options);
    return error;
}
