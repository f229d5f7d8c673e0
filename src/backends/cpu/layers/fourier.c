/* Fourier transforms. The readers give a real signal zeros for its imaginary parts, and keep half
 * of the result: those three layers run as one, at half the length. */
#include "backends/cpu/layers/long_fourier.h"

enum {
    LONGEST_SIGNAL = 1 << 26,
    /* Scratch then holds a whole vector of signals, however few there are. */
    LONGEST_IN_LANES = 1 << 16,
};

typedef struct fourier {
    frl_cpu_step step;
    frl_cpu_transform job;
    frl_cpu_long_fourier one_by_one; /* has a length only if it is used */
    size_t signals, interleaved, group_signals;
    frl_cpu_split groups;
} fourier;

static int axis_of(const frl_layer *transform)
{
    return (int)frl_layer_int(transform, FRL_ATTR_AXIS);
}

static bool supports(const frl_cpu *cpu, const frl_layer *layer, frl_reason *reason)
{
    const frl_tensor *x = frl_layer_input(layer, 0);
    if (frl_cpu_dim(x, axis_of(layer)) > LONGEST_SIGNAL)
        return frl_refuse(reason, "it transforms at most %d values", LONGEST_SIGNAL);
    return frl_cpu_is_f32(x) || frl_refuse(reason, "it transforms only float32");
}

static void run(const void *step, const frl_cpu_task *task)
{
    const fourier *self = step;
    const frl_cpu_span groups = frl_cpu_span_of(self->groups, task->index);
    frl_cpu_transform job = self->job;
    job.x = task->call->inputs[0];
    job.y = task->call->outputs[0];
    job.work = task->scratch;
    for (size_t group = groups.first; group < groups.first + groups.count; group++) {
        const size_t first = group * self->group_signals;
        job.signals = FRL_MIN(self->group_signals, self->signals - first);
        for (size_t i = 0; i < job.signals; i++) {
            const size_t within = (first + i) % self->interleaved;
            const size_t before = first + i - within;
            job.x_starts[i] = before * job.given + 2 * within;
            job.y_starts[i] = before * 2 * job.kept + 2 * within;
        }
        if (self->one_by_one.length)
            frl_cpu_long_fourier_run(&self->one_by_one, task, &job);
        else
            task->kernels->transform(&job);
    }
}

/* Each signal takes a lane, unless taking them one by one is quicker. */
static frl_error *plan_signals(frl_cpu_build *build, fourier *self, size_t length)
{
    const size_t lanes = build->cpu->kernels.lanes;
    const size_t groups = frl_divide_up(self->signals, lanes);
    const double cycles = frl_cpu_transform_cycles(self->job.length);
    const frl_cpu_long_fourier other = frl_cpu_long_fourier_choose(length, lanes);
    if (length > LONGEST_IN_LANES ||
        (double)self->signals * other.cycles < (double)groups * cycles) {
        self->one_by_one = other;
        self->group_signals = 1;
        self->groups = frl_cpu_split_evenly(build, self->signals, other.cycles, 0);
        return frl_cpu_long_fourier_plan(build, &self->one_by_one);
    }
    self->group_signals = lanes;
    self->groups = frl_cpu_split_evenly(build, groups, cycles, 0);
    frl_cpu_reserve(build, frl_cpu_transform_work_bytes(self->job.length, lanes));
    self->job.roots = frl_cpu_make_roots(build, length);
    return self->job.roots ? NULL : frl_out_of_memory();
}

static frl_error *create(frl_cpu_build *build, const char **kernel)
{
    fourier *self = (fourier *)build->step;
    const bool is_real = frl_cpu_member_count(build->whole) > 1;
    const frl_layer *layer = frl_cpu_member(build->whole, is_real);
    const frl_tensor *pairs = frl_layer_input(layer, 0);
    const frl_tensor *x = frl_layer_input(frl_cpu_member(build->whole, 0), 0);
    const int axis = axis_of(layer);
    const size_t length = frl_cpu_dim(pairs, axis);
    self->signals = frl_tensor_count(pairs) / 2 / length;
    self->interleaved = frl_cpu_extent(pairs, axis + 1, frl_tensor_rank(pairs) - 1);
    self->job = (frl_cpu_transform){
        .length = is_real ? length / 2 : length,
        .given = frl_tensor_count(x) / self->signals,
        .kept = frl_cpu_dim(frl_layer_output(build->whole, 0), axis),
        .step = 2 * self->interleaved,
        .is_real = is_real,
        .is_inverse = frl_layer_int(layer, FRL_ATTR_REVERSE) != 0,
    };
    self->step.run = run;
    *kernel = is_real ? "real fourier" : "fourier";
    return plan_signals(build, self, length);
}

const frl_cpu_op frl_cpu_fourier_op = {supports, NULL, create, sizeof(fourier), false, true};

/* ---- Real signals ---------------------------------------------------------------------------- */

/* Whether the layer adds zeros only as imaginary parts, and after the signal's end. */
static bool makes_pairs(const frl_layer *pad)
{
    const frl_tensor *x = frl_layer_input(pad, 0);
    const int rank = frl_tensor_rank(x);
    const int64_t *pads = frl_layer_ints(pad, FRL_ATTR_PADS, NULL);
    for (int i = 0; i < 2 * rank - 2; i++)
        if (pads[i])
            return false;
    return frl_cpu_dim(x, -1) == 1 && frl_tensor_count(x) && !frl_layer_input(pad, 1) &&
           frl_layer_int(pad, FRL_ATTR_BORDER) == FRL_BORDER_CONSTANT;
}

static bool keeps_one_side(const frl_layer *slice)
{
    const frl_tensor *x = frl_layer_input(slice, 0);
    const frl_tensor *y = frl_layer_output(slice, 0);
    const int rank = frl_tensor_rank(x);
    for (int axis = 0; axis < rank; axis++)
        if (frl_layer_ints(slice, FRL_ATTR_STARTS, NULL)[axis] ||
            frl_layer_ints(slice, FRL_ATTR_STEPS, NULL)[axis] != 1 ||
            (axis != rank - 2 && frl_cpu_dim(x, axis) != frl_cpu_dim(y, axis)))
            return false;
    return frl_cpu_dim(y, -2) <= frl_cpu_dim(x, -2) / 2 + 1;
}

static bool is_in_part(const frl_part *part, const frl_layer *layer, frl_op op)
{
    return layer && frl_layer_op(layer) == op && frl_part_contains(part, layer);
}

frl_error *frl_cpu_join_real_transform(frl_part *part, const frl_layer *layer)
{
    const frl_tensor *x = frl_layer_input(layer, 0);
    const frl_tensor *y = frl_layer_output(layer, 0);
    if (axis_of(layer) != frl_tensor_rank(x) - 2 || frl_cpu_dim(x, -2) % 2 ||
        frl_layer_int(layer, FRL_ATTR_REVERSE) || frl_tensor_use_count(x) != 1 ||
        frl_tensor_use_count(y) != 1)
        return NULL;
    const frl_layer *members[] = {frl_tensor_producer(x), layer, frl_tensor_user(y, 0)};
    if (!is_in_part(part, members[0], FRL_OP_PAD) || !makes_pairs(members[0]) ||
        !is_in_part(part, members[2], FRL_OP_SLICE) || !keeps_one_side(members[2]))
        return NULL;
    return frl_part_substitute(part, "real fourier", FRL_COUNT_OF(members), members,
                               (void *)&frl_cpu_fourier_op, NULL);
}
