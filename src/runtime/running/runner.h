/* One caller's memory, and the plans that it has bound to that memory. */
#ifndef FRL_RUNTIME_RUNNING_RUNNER_H
#define FRL_RUNTIME_RUNNING_RUNNER_H

#include "runtime/planning/plan.h"

typedef struct frl_bridge frl_bridge;
typedef struct frl_cropping frl_cropping;
typedef struct frl_started frl_started;
typedef struct frl_variable frl_variable;
typedef struct frl_variables frl_variables;

struct frl_buffer {
    frl_network *network;
    frl_memory memory;
    frl_source source;
    bool owns_descriptor;
    bool needs_sync; /* it is a dma-buf, which the processor maps */
    frl_lock lock;
    frl_bridge *bridges;
    frl_buffer *sibling; /* the same source, imported into another network or kind */
};

/* The buffer as that network has it, which lasts as long as the buffer. The tensor's rows lie there
 * as in the caller's buffer, or for a frame with no padding beyond its own stride (buffer.c). */
frl_error *frl_buffer_in(frl_buffer *buffer, frl_network *network, const frl_tensor *tensor,
                         bool is_frame, frl_buffer **own);
/* Gives the source a descriptor of the buffer's own, and notes what that allows (dma_buf.c). */
frl_error *frl_buffer_keep_descriptor(frl_buffer *buffer, const frl_kind *kind);
/* Gives the processor access to the dma-bufs that are bound, unless it has that. */
frl_error *frl_access_begin(frl_runner *runner);
/* Ends what was begun. Returns `error` if there is one, and otherwise its own. */
frl_error *frl_access_end(frl_runner *runner, frl_error *error);
/* Copies the inputs that are bound with strides into their own memory (ports.c). */
frl_error *frl_gather_inputs(frl_runner *runner);

/* The start of the buffer, as memory of another kind, which lasts as long as the buffer (buffer.c).
 */
frl_error *frl_buffer_bridge(frl_buffer *buffer, const frl_region *import, void **handle);

/* What a cache's present is made of, while the new rows have yet to be appended. */
typedef struct frl_pending {
    struct frl_value *past;
    const struct frl_value *rows;   /* NULL if nothing is pending */
    const struct frl_value *starts; /* as APPEND's, or NULL for the past's end */
    bool is_in_mirror;              /* the run has appended them there */
} frl_pending;

/* A cache or a mask, in the memory of the backend that attends to it. */
typedef struct frl_mirror {
    frl_memory memory;
    bool is_ahead; /* it has the cache's values, and the host's are out of date */
} frl_mirror;

/* A tensor that passes between stages, or to or from the caller. */
typedef struct frl_value {
    frl_tensor tensor; /* `data` is where its values are on the host, if it has any there */
    bool is_input;     /* or a state */
    bool has_values;   /* before the run, as only those can */
    frl_memory own;
    void *bound; /* the caller's memory, for an output */
    size_t capacity;
    frl_buffer *buffer;
    const void *scattered; /* the caller's memory, for an input that is bound with these strides */
    int64_t scattered_strides[FRL_MAX_RANK];
    frl_variable *variable; /* of a state that is shared, which then holds its values */
    const frl_state *state; /* if it is one, */
    struct frl_value *next; /* and where the run leaves its next value */
    bool is_blank;          /* a carried state of open shape, which no run has set yet */
    bool has_slid;          /* a carried cache that a run has left no longer than it was */
    int64_t pitch; /* of a carried cache: the positions that each head has room for; 0 if dense */
    frl_pending pending;
    frl_mirror mirror;
    bool overwrites_input; /* it is bound over one, so it goes there once the run has succeeded */
} frl_value;

/* A step, as one runner runs it. */
typedef struct frl_bound_call {
    frl_call call;
    frl_runner *runner;
    bool moved; /* since `attach` */
} frl_bound_call;

static inline frl_runner *frl_runner_of_call(const frl_call *call)
{
    return ((const frl_bound_call *)call)->runner;
}

/* A plan, bound to a runner's memory. */
typedef struct frl_instance {
    struct frl_instance *next;
    frl_plan *plan;
    frl_value **ports;     /* the plan's inputs, and then its outputs */
    frl_value *own_values; /* by port, for those of a decoding plan that are not the stage's */
    bool stale;            /* its slots must be filled in again */
    void **handles;        /* for each region */
    bool *changed;         /* for each region, since the slots were last filled in */
    frl_memory *imports;   /* for each region */
    void **slots;
    size_t *offsets;
    frl_bound_call *calls;
    const frl_call **call_list;
} frl_instance;

typedef struct frl_stage_state {
    frl_instance *instances; /* the latest first */
    uint64_t last_pass;      /* the run or preparation that last used it */
    bool is_suspended;       /* the run stopped in it, or in its body */
    int64_t turns;           /* of a loop: those that this run has finished */
} frl_stage_state;

/* Where a started run has stopped while a device works. */
typedef struct frl_suspension {
    const frl_instance *instance; /* NULL unless it has */
    size_t segment;               /* which has been submitted */
    int descriptor;               /* the backend's */
} frl_suspension;

enum {
    /* How often a run asks whether it is cancelled while a device works, if nothing wakes it. */
    FRL_DEVICE_POLL_MS = 4
};

typedef struct frl_buffer_list {
    size_t count;
    frl_memory *items;
} frl_buffer_list;

/* Once any started run has ended, a call finds a runner that is not idle only in a forked child, if
 * another thread was inside it. */
typedef enum frl_runner_phase {
    FRL_RUNNER_IDLE,
    FRL_RUNNER_WORKING,
    FRL_RUNNER_UPDATING_STATE,
} frl_runner_phase;

struct frl_runner {
    frl_network *network;
    frl_arena arena;
    frl_value *values;
    frl_stage_state *stages;
    frl_buffer_list *buffers; /* for each kind; all plans work in the same ones */
    char *lent;               /* the caller's memory, in place of the host's buffers */
    size_t lent_bytes;
    bool has_tables;
    size_t opened_count;
    void **backend_states;
    frl_variables *variables; /* NULL unless it shares them */
    frl_cropping *croppings;  /* for each of the network's frames */
    bool has_run;             /* with success, since it was made or reset */
    bool repeats_noise;       /* as if the option `seed` were set */

    int64_t cache_capacity; /* of the carried caches, or 0 until they have had one */
    frl_memory prologue_memory;
    frl_memory journal; /* what this run has overwritten of the state */
    size_t journal_bytes;

    /* Room for a frl_plan_request. */
    const frl_tensor **request_inputs;
    const frl_kind **request_kinds;
    frl_memory request_key;

    frl_cancellation cancellation;
    _Atomic frl_runner_phase phase;
    frl_started *_Atomic started; /* NULL until it is first started or asked for its descriptor */
    bool may_suspend;
    frl_suspension suspension;
    frl_event_fn *observer;
    void *observer_user;
    uint64_t step_start_ns; /* while a backend marks the ends of its steps; otherwise 0 */
    frl_watch_fn *watcher;
    void *watcher_user;
    size_t accessed_ports; /* see frl_access_begin */
    uint64_t pass;
    uint64_t limit; /* `memory_limit`, during a pass */
    bool met_limit;
    bool has_retried; /* after meeting it */
    uint64_t copied_bytes;
    uint64_t io_copied_bytes;
    uint64_t set_bytes; /* copied by frl_runner_set_input since the last run */
    uint64_t *backend_counters;
};

/* A function that runs something returns early, with no error, once this is true; and if it is
 * true on entry, goes back down to where the run stopped. */
static inline bool frl_is_suspended(const frl_runner *runner)
{
    return runner->suspension.instance != NULL;
}

/* ---- Started runs (runner.c, started.c) ---- */

/* The two halves of a run that may suspend. The second is called until it no longer does. */
frl_error *frl_run_begin(frl_runner *runner);
frl_error *frl_run_advance(frl_runner *runner);
/* Whether a run has been started in this process, and not yet been waited for. */
bool frl_started_is_pending(const frl_runner *runner);
/* Blocks until that run has ended, and leaves its result for frl_runner_wait. */
void frl_started_join(frl_runner *runner);
/* Has that run look at its cancellation. Safe in a signal handler. */
void frl_started_wake(frl_runner *runner);
/* Cancels that run first. */
void frl_started_free(frl_runner *runner);

/* ---- State (state.c) ---- */

frl_value *frl_state_value(const frl_runner *runner, size_t index);
frl_error *frl_state_create(frl_runner *runner);
void frl_state_reset(frl_runner *runner);
/* Takes up the changes that other runners have made to shared variables. */
void frl_state_follow_variables(frl_runner *runner);
/* That, and gives each blank state the shape that the inputs call for. */
frl_error *frl_state_prepare(frl_runner *runner);
frl_error *frl_state_begin_run(frl_runner *runner);
/* Checks the next values that the run has computed, and makes room for them. */
frl_error *frl_state_prepare_commit(frl_runner *runner);
/* Then gives each state its next value. */
void frl_state_commit(frl_runner *runner);
/* In a forked child, finishes what a thread of its parent was doing to the state. */
void frl_state_recover(frl_runner *runner, bool was_committing);
/* Waits for a started run. Then in a forked child, if another thread was inside the runner, the
 * inputs and the state are kept, and all else that it may have been changing is left behind, not
 * freed. */
void frl_runner_recover(frl_runner *runner);
/* A run whose unseeded noise depends on the state alone, so that another side can be given it. */
frl_error *frl_run_repeatably(frl_runner *runner);
void frl_variables_free(frl_variables *variables);

/* ---- Caches (cache.c) ---- */

/* The capacity that carried caches are to have, to hold so many positions. */
int64_t frl_cache_capacity_for(const frl_runner *runner, int64_t length);
/* Makes that the pitch of a carried cache, which keeps its values. */
frl_error *frl_cache_make_room(frl_runner *runner, frl_value *value, int64_t capacity);
/* Makes any value dense, in place and on the host. */
frl_error *frl_cache_compact(frl_value *value);
/* Writes a pending present to `data`, which may be where its past is. Returns the bytes of the past
 * that it had to copy. */
size_t frl_cache_append(const frl_value *present, void *data, int64_t pitch);
frl_error *frl_caches_acquire(frl_runner *runner);
/* Of the carried caches; 0 if there is none. */
size_t frl_runner_cache_capacity(const frl_runner *runner);
/* Of all that is carried, with the caches at that capacity. */
uint64_t frl_runner_cache_bytes(const frl_runner *runner);
/* These two take the index of a carried state. The first makes it zeros, or empty. */
frl_error *frl_carried_start(frl_runner *runner, size_t index);
frl_error *frl_carried_check(const frl_runner *runner, size_t index, const frl_tensor *next);
/* Whether the state is a cache whose next value is no longer, though the run had tokens. */
bool frl_cache_stalls(const frl_runner *runner, size_t index);
/* Before and after a run: see `overwrites_input`. */
void frl_find_overwrites(frl_runner *runner);
void frl_commit_overwrites(frl_runner *runner);

/* Before a step of decoding, gives a port its values in memory of `kind` (mirror.c). `is_kept`: the
 * step will append to it there. */
frl_error *frl_mirror_update(frl_runner *runner, frl_value *value, const frl_kind *kind,
                             bool is_kept);
/* Brings a cache back to the host, if it has grown in its mirror. */
frl_error *frl_mirror_recall(frl_value *value);

/* A SCATTER_ND whose output is its first input, and its undoing (journal.c). */
frl_error *frl_scatter_in_place(const frl_call *call);
void frl_journal_undo(frl_runner *runner);

/* ---- Values (value.c) ---- */

const frl_kind *frl_value_kind(const frl_runner *runner, const frl_value *value);
void frl_value_set_shape(frl_value *value, int rank, const int64_t *dims);
uint64_t frl_runner_held_bytes(const frl_runner *runner);
/* Makes `memory` at least so large, keeping the first `keep` bytes if it is on the host. */
frl_error *frl_runner_grow(frl_runner *runner, frl_memory *memory, const frl_region *needed,
                           size_t keep);
/* The same on the host, keeping nothing, for memory of which little may ever be used. */
frl_error *frl_runner_grow_sparse(frl_runner *runner, frl_memory *memory, size_t bytes);
/* Fails if holding so much more would pass `memory_limit`. */
frl_error *frl_runner_check_limit(frl_runner *runner, size_t more);
/* The same as frl_runner_grow for a value's own memory. */
frl_error *frl_value_reserve(frl_runner *runner, frl_value *value, size_t bytes, size_t keep);
/* Finds memory for a value of its present shape: the caller's if it is bound, else its own. */
frl_error *frl_value_place(frl_runner *runner, frl_value *value);
/* Fails if the caller has bound too little memory for its present shape. */
frl_error *frl_value_check_bound(const frl_runner *runner, const frl_value *value);
/* With real zeros, which are zero points if it is quantised. */
void frl_fill_with_zeros(const frl_tensor *tensor);
/* Fails unless the runtime itself can read or write the value. */
frl_error *frl_value_check_on_host(const frl_runner *runner, const frl_value *value);
/* Gives `value` the shape of `from` and a copy of its values. */
frl_error *frl_value_assign(frl_runner *runner, frl_value *value, const frl_tensor *from);

/* ---- Instances (instance.c, steps.c, observe.c) ---- */

/* The instance for the present shapes of the stage's inputs. Its outputs get their shapes. */
frl_error *frl_instance_find(frl_runner *runner, frl_stage *stage, frl_plan_kind kind,
                             frl_instance **instance);
/* The same of whichever kind serves, with its prologue run if it has one (decode.c). Without
 * `computes`, only the shapes are worked out. */
frl_error *frl_stage_find(frl_runner *runner, frl_stage *stage, bool computes,
                          frl_instance **instance);
/* After the instance has run, appends to the caches that need not wait for the end of the run. */
void frl_stage_finish(frl_runner *runner, const frl_instance *instance);
/* Takes what memory is lacking, and points the instance at it and at the stage's values. */
frl_error *frl_instance_bind(frl_runner *runner, frl_instance *instance);
/* Takes the working memory alone. */
frl_error *frl_instance_reserve(frl_runner *runner, const frl_instance *instance);
frl_error *frl_instance_run(frl_runner *runner, const frl_instance *instance);
/* Runs consecutive steps of one backend, or with NULL of the runtime. */
frl_error *frl_run_calls(frl_runner *runner, const frl_context *backend,
                         const frl_call *const *calls, size_t count);
/* Whether it is time to call the backend's `wait`, for a descriptor that it gave. */
bool frl_await_device(frl_runner *runner, int descriptor, bool may_block);
/* Runs all the steps, and tells the runner's observer and watcher. */
frl_error *frl_run_observed(frl_runner *runner, const frl_instance *instance);
void frl_instance_free(frl_runner *runner, frl_instance *instance);
/* Before memory goes: ends the imports that might be of it, and has the slots filled in again. */
void frl_runner_unbind(frl_runner *runner, bool ports_only);

/* Whether a port's memory is too badly aligned for the plan, so that the value's own stands in. */
static inline bool frl_port_is_staged(const frl_region *port, const frl_value *value)
{
    return frl_kind_is_host(port->kind) && (uintptr_t)value->tensor.data % port->alignment;
}

static inline frl_value *frl_port_value(const frl_runner *runner, const frl_stage *stage,
                                        size_t port)
{
    return &runner->values[port < stage->input_count
                               ? stage->inputs[port].value
                               : stage->outputs[port - stage->input_count].value];
}

/* ---- Programs (execute.c) ---- */

frl_error *frl_execute(frl_runner *runner, const frl_program *program);
/* Plans as far as can be done without running. */
frl_error *frl_execute_shapes(frl_runner *runner, const frl_program *program, bool acquire);

#endif
