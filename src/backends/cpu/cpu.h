/* What the parts of the cpu backend share. docs/internals/cpu.md gives the overview. */
#ifndef FRL_CPU_CPU_H
#define FRL_CPU_CPU_H

#include <stdatomic.h>
#include <string.h>

#include "backends/cpu/scheduling/affinity.h"
#include "ferrule/backend.h"
#include "kernels.h"
#include "numerics/checked.h"

enum {
    /* What a block of work may touch and still leave the first cache some room. */
    FRL_CPU_BLOCK_BYTES = 24 * 1024,
    /* A tensor of which each thread has more is mostly not in that thread's second cache. */
    FRL_CPU_DISTANT_BYTES = 256 * 1024,
};

/* The state for one network. */
typedef struct frl_cpu {
    frl_context *context;
    frl_pool *pool;
    size_t threads; /* the pool may have more */
    frl_cpu_affinity affinity;
    bool fuses;
    bool fast_math;   /* shortcuts need only hold for ordinary values */
    bool allows_fp16; /* products may multiply in float16 */
    bool is_last;     /* of the backends listed */
    frl_cpu_kernels kernels;
    struct frl_cpu *for_7_bit; /* the same with the kernels of `fill_7_bit`, or NULL */
} frl_cpu;

/* ---- Steps and tasks ------------------------------------------------------------------------- */

typedef struct frl_cpu_span {
    size_t first, count;
} frl_cpu_span;

/* Memory that is soon to be read, and written. A product fetches one of them while it multiplies,
 * and then clears its size. */
typedef struct frl_cpu_prefetch_hints {
    frl_cpu_prefetch input, output;
} frl_cpu_prefetch_hints;

typedef struct frl_cpu_task {
    const frl_call *call;
    const frl_cpu_kernels *kernels;
    size_t index;
    char *scratch; /* this thread's own */
    size_t round;
    bool is_alone; /* one thread runs all the tasks, in order */
    /* A section of a pipeline is told which lines to make, in place of an index. */
    size_t image;
    frl_cpu_span lines;
    size_t ring_lines; /* as in frl_cpu_depthwise, for that operator alone */
    frl_cpu_prefetch_hints *hints;
    atomic_bool *has_failed; /* only a step that has `explain` may set it */
    bool keeps_scratch; /* it is as this thread's last task left it, in this run of this step */
} frl_cpu_task;

/* The first member of every workload's data. Its tasks are independent of one another. */
typedef struct frl_cpu_step {
    const frl_cpu *cpu;
    void (*run)(const void *step, const frl_cpu_task *task);
    /* Optional: looks at the inputs' values. The tasks of a shared step do not wait for it, so they
     * must be safe on any values and leave the inputs as they are. Later steps wait. */
    frl_error *(*check)(const void *step, const frl_call *call);
    /* Optional: gives the error once the tasks have ended, if one of them set `has_failed`. */
    frl_error *(*explain)(const void *step, const frl_call *call);
    size_t tasks;
    size_t rounds; /* how often all the tasks run, each time after the last has ended; 0 means 1 */
    double cycles; /* a rough estimate for the whole step on one thread */
    bool is_shared;
    size_t scratch_bytes; /* for each thread */
    size_t most_lines;    /* that a task can make, if it is a section */
} frl_cpu_step;

frl_error *frl_cpu_open_runner(void *state, void **runner_state);
void frl_cpu_close_runner(void *state, void *runner_state);
frl_error *frl_cpu_run_segment(void *state, const frl_call *const *calls, size_t count);

/* ---- Making a workload ----------------------------------------------------------------------- */

typedef struct frl_cpu_build {
    const frl_cpu *cpu;
    frl_workload *workload;
    const frl_layer *whole; /* the workload's layer, which may be fused */
    const frl_layer *layer; /* the same, or else the member that does the main work */
    frl_cpu_step *step;
    bool is_pipelined; /* of a pipeline, which puts the input of `layer` in front of those of
                          `whole` */
} frl_cpu_build;

/* How the backend runs one operator. */
typedef struct frl_cpu_op {
    bool (*supports)(const frl_cpu *cpu, const frl_layer *layer, frl_reason *reason);
    void (*needs)(const frl_layer *whole, frl_needs *needs); /* optional */
    /* Fills in `build->step`, which is `step_bytes` of zeros, and names the kernel. */
    frl_error *(*create)(frl_cpu_build *build, const char **kernel);
    size_t step_bytes;
    /* Whether elementwise layers can follow it as a chain. */
    bool takes_chain;
    /* Whether `needs` gives the layouts. Otherwise every operand is in FRL_LAYOUT_ROWS. */
    bool sets_layouts;
} frl_cpu_op;

extern const frl_cpu_op frl_cpu_conv_op, frl_cpu_transpose_conv_op, frl_cpu_matmul_op,
    frl_cpu_depthwise_op, frl_cpu_elementwise_op, frl_cpu_pool_op, frl_cpu_reduce_op,
    frl_cpu_resize_op, frl_cpu_softmax_op, frl_cpu_arg_reduce_op, frl_cpu_detect_op,
    frl_cpu_move_op, frl_cpu_gather_op, frl_cpu_indexed_op, frl_cpu_check_op, frl_cpu_plain_op,
    frl_cpu_attention_op, frl_cpu_append_op, frl_cpu_rotary_op, frl_cpu_normalise_op,
    frl_cpu_recurrent_op, frl_cpu_fourier_op, frl_cpu_int16_op;
extern const frl_cpu_op frl_cpu_top_k_op, frl_cpu_suppress_op, frl_cpu_non_zero_op,
    frl_cpu_cumulate_op;

/* NULL for an operator that the backend does not have. */
const frl_cpu_op *frl_cpu_op_of(const frl_layer *layer);
/* Whether that operator runs a layer which the backend has claimed. If not, frl_cpu_plain_op does,
 * and the layer cannot be fused. */
bool frl_cpu_is_fast(const frl_cpu *cpu, const frl_layer *layer);
bool frl_cpu_is_integer_softmax(const frl_layer *layer);
extern const frl_cpu_op frl_cpu_integer_softmax_op;
/* A slice or a gather that makes the same choice of channels in every run. */
bool frl_cpu_is_fixed_choice(const frl_layer *layer);
/* A convolution with a small channel multiplier, whose parts are a gather and a depthwise one. */
bool frl_cpu_prefers_depthwise(const frl_layer *layer);
bool frl_cpu_is_int16_product(const frl_layer *layer);
/* A thin matrix product of two variables, or one of float64, int32 or int64. */
bool frl_cpu_is_unpacked_matmul(const frl_layer *layer);
extern const frl_cpu_op frl_cpu_unpacked_matmul_op;
extern const frl_cpu_op frl_cpu_tied_gather_op;
/* For a gather of a table's rows, the later product that has the table as its weights, or NULL. */
const frl_layer *frl_cpu_tied_product(const frl_layer *gather);
/* Any other gather from a compressed table is left to its parts, which read it in place. */
bool frl_cpu_gathers_blocks(const frl_layer *layer);
frl_error *frl_cpu_index_error(int64_t index, size_t choices);
frl_error *frl_cpu_rewrite(void *state, frl_part *part);
/* Joins a FOURIER layer with its neighbours, if they show that its signal is real. */
frl_error *frl_cpu_join_real_transform(frl_part *part, const frl_layer *layer);

/* A fused layer's members; any other layer is its own only member. */
size_t frl_cpu_member_count(const frl_layer *whole);
const frl_layer *frl_cpu_member(const frl_layer *whole, size_t index);

/* Allocates `build->step`, and has the operator fill it in. */
frl_error *frl_cpu_create_step(frl_cpu_build *build, const frl_cpu_op *op, const char **kernel);
/* Where a run finds this tensor among its inputs. */
size_t frl_cpu_slot(const frl_cpu_build *build, const frl_tensor *tensor);
/* An offset into each thread's scratch, aligned to a cache line. */
size_t frl_cpu_reserve(frl_cpu_build *build, size_t bytes);
/* A zeroed array that goes with the workload; NULL if there is no memory. */
void *frl_cpu_allocate(frl_cpu_build *build, size_t count, size_t size);

static inline bool frl_cpu_is_distant(const frl_cpu *cpu, const frl_tensor *tensor)
{
    return frl_tensor_bytes(tensor) / cpu->threads > FRL_CPU_DISTANT_BYTES;
}

/* Notes the step's cost and whether threads will share it, and returns the number of tasks that
 * would suit them. The tasks may be long, so they must ask frl_call_is_cancelled themselves. */
size_t frl_cpu_plan_long_tasks(frl_cpu_build *build, double cycles);
/* The same, but enough tasks that a cancelled run can wait for the end of one. */
size_t frl_cpu_plan_tasks(frl_cpu_build *build, double cycles);
/* How many of `units` go in each block, so that there are about `blocks` blocks or more, evenly
 * filled with a multiple of `multiple` and with no more than about `most`. */
size_t frl_cpu_block_size(const frl_cpu_build *build, size_t units, size_t blocks, size_t most,
                          size_t multiple);

/* Units split into tasks of `size`. */
typedef struct frl_cpu_split {
    size_t units, size;
} frl_cpu_split;

/* Plans a step whose tasks are runs of equal units, each touching `unit_bytes`. */
frl_cpu_split frl_cpu_split_evenly(frl_cpu_build *build, size_t units, double unit_cycles,
                                   size_t unit_bytes);

static inline frl_cpu_span frl_cpu_span_of(frl_cpu_split split, size_t index)
{
    const size_t first = index * split.size;
    return (frl_cpu_span){first, FRL_MIN(split.size, split.units - first)};
}

static inline size_t frl_cpu_span_count(frl_cpu_split split)
{
    return frl_divide_up(split.units, split.size);
}

/* ---- Reading layers and tensors -------------------------------------------------------------- */

static inline size_t frl_cpu_element_bytes(const frl_tensor *tensor)
{
    return frl_type_size(frl_tensor_type(tensor));
}

static inline bool frl_cpu_is_f32(const frl_tensor *tensor)
{
    return frl_tensor_type(tensor) == FRL_FLOAT32;
}

static inline bool frl_cpu_is_q8(const frl_tensor *tensor)
{
    return frl_tensor_type(tensor) == FRL_INT8 || frl_tensor_type(tensor) == FRL_UINT8;
}

/* Counts from the end if `axis` is negative. An axis that the tensor lacks has size 1. */
size_t frl_cpu_dim(const frl_tensor *tensor, int axis);
/* The product of the dimensions from `first` up to `end`. */
size_t frl_cpu_extent(const frl_tensor *tensor, int first, int end);
/* In bytes. A tensor that lies inside a fused layer counts as dense. */
size_t frl_cpu_stride(const frl_tensor *tensor, int axis);
/* The bytes between the rows of a tensor in FRL_LAYOUT_ROWS. */
size_t frl_cpu_row_stride(const frl_tensor *tensor);
frl_cpu_element frl_cpu_element_of(const frl_tensor *tensor);
frl_cpu_source frl_cpu_source_of(const frl_tensor *tensor);

/* The layer's clamp, for float results. */
float frl_cpu_least(const frl_layer *layer);
float frl_cpu_most(const frl_layer *layer);
/* The zero point and clamp of the layer's 8-bit, int16 or int32 result. */
frl_cpu_range frl_cpu_range_of(const frl_layer *layer);

typedef struct frl_cpu_scale {
    float scale;
    int32_t multiplier, shift;
} frl_cpu_scale;

typedef struct frl_cpu_scales {
    const double *scales;
    const int64_t *multipliers, *shifts;
    size_t count, fixed_count;
} frl_cpu_scales;

frl_cpu_scales frl_cpu_scales_of(const frl_layer *layer);
frl_cpu_scale frl_cpu_scale_at(const frl_cpu_scales *all, size_t index);
/* One entry of the layer's rescale; a single one answers for every index. */
frl_cpu_scale frl_cpu_scale_of(const frl_layer *layer, size_t index);
/* The stored value for one exact integer. */
int32_t frl_cpu_rescale_one(int64_t value, frl_cpu_scale by, frl_rounding rounding,
                            frl_cpu_range range);
/* Spatial axis `index` of a windowed layer with two of them. */
frl_cpu_axis frl_cpu_axis_of(const frl_layer *layer, size_t index, size_t kernel);

/* Each of these is true, or else gives its reason. */
bool frl_cpu_check_type(const frl_tensor *tensor, frl_reason *reason);
bool frl_cpu_check_same_type(const frl_layer *layer, frl_reason *reason);
bool frl_cpu_check_rescale(const frl_layer *layer, frl_reason *reason);
bool frl_cpu_check_window(const frl_layer *layer, frl_reason *reason);
bool frl_cpu_refuse_function(const frl_layer *layer, frl_reason *reason);

#endif
