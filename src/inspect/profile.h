/* A profile, as its parts see it. */
#ifndef FRL_INSPECT_PROFILE_H
#define FRL_INSPECT_PROFILE_H

#include "base/name_map.h"
#include "ferrule/inspect.h"
#include "runtime/running/runner.h"

#define FRL_KEPT_RUNS 256

/* The best rate that a backend has shown: of MACs on a type, or with no type of bytes. */
typedef struct frl_ceiling {
    const char *backend;
    frl_type type;
    double per_second; /* 0 if it refused the layer */
} frl_ceiling;

typedef struct frl_account_key {
    size_t stage;
    size_t step;
    const frl_origin *origin;
} frl_account_key;

/* One step. Plans may go, so it keeps nothing of theirs. */
typedef struct frl_account {
    frl_cost is;
    frl_account_key key;
    const char *op;
    frl_origins origins;
    frl_type type; /* of what it multiplies */
    bool is_bound_by_memory;
    frl_cost sums;                 /* over the run in progress */
    float times_ns[FRL_KEPT_RUNS]; /* of the latest runs, as a ring */
    float device_times_ns[FRL_KEPT_RUNS];
} frl_account;

/* An event of the last run. */
typedef struct frl_span {
    const frl_account *account;
    const char *nested_name; /* NULL for the step itself */
    uint64_t start_ns;
    uint64_t duration_ns;
} frl_span;

struct frl_profile {
    frl_runner *runner;
    frl_arena arena;
    bool failed;
    bool is_settled; /* the costs answer to the samples */
    frl_name_map by_key;
    size_t account_count;
    frl_account **accounts;
    size_t slowest_shown;
    size_t run_count;
    uint64_t run_times_ns[FRL_KEPT_RUNS];
    uint64_t run_ns; /* their median */
    size_t ceiling_count;
    frl_ceiling *ceilings;

    frl_arena trace;
    uint64_t start_ns;
    uint64_t last_run_ns;
    size_t span_count;
    frl_span *spans;
};

/* Works out the typical times and the shares of the ceilings. */
void frl_profile_settle(frl_profile *profile);
/* NULL if it has not been measured (ceiling.c). */
const frl_ceiling *frl_ceiling_of(const frl_profile *profile, const char *backend, frl_type type);

/* What a resolved layer has to do, however it is done (work.c). */
uint64_t frl_layer_bytes_moved(const frl_layer *layer);
/* The type of what it multiplies, with int8 for either kind of byte; or FRL_TYPE_UNKNOWN. */
frl_type frl_layer_product_type(const frl_layer *layer);

#endif
