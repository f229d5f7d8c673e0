/* Rotary position embedding, on heads that are read where a product left them. */
#include "backends/cpu/space.h"

enum {
    INPUT,
    COSINES,
    SINES,
    RESULT,
    OPERANDS,
};

typedef struct rotary_step {
    frl_cpu_step step;
    frl_cpu_space space; /* columns, rows, and then the axes of the planes */
    frl_cpu_split rows;  /* of all the planes together */
    frl_cpu_rotating job;
} rotary_step;

static void turn_row(const rotary_step *self, const frl_cpu_task *task, char *const *rows)
{
    const size_t depth = self->space.dims[0];
    const ptrdiff_t step = self->space.strides[INPUT][0];
    frl_cpu_rotating job = self->job;
    job.cosines = (const float *)rows[COSINES];
    job.sines = (const float *)rows[SINES];
    job.y = (float *)rows[RESULT];
    /* The kernel reads neighbouring floats, so any others are gathered into the result first. */
    const bool is_contiguous = step == sizeof(float);
    job.x = is_contiguous ? (const float *)rows[INPUT] : job.y;
    for (size_t i = is_contiguous ? 2 * job.pairs : 0; i < depth; i++)
        job.y[i] = *(const float *)(rows[INPUT] + (ptrdiff_t)i * step);
    task->kernels->rotate(&job);
}

static void run(const void *step, const frl_cpu_task *task)
{
    const rotary_step *self = step;
    const frl_cpu_space *space = &self->space;
    const frl_cpu_span span = frl_cpu_span_of(self->rows, task->index);
    for (size_t done = 0; done < span.count;) {
        const size_t plane = (span.first + done) / space->dims[1];
        size_t row = (span.first + done) % space->dims[1];
        char *rows[OPERANDS];
        for (size_t i = 0; i < OPERANDS; i++)
            rows[i] = (char *)(i == RESULT ? task->call->outputs[0] : task->call->inputs[i]) +
                      frl_cpu_plane_offset(space->rank, space->dims, space->strides[i], plane) +
                      (ptrdiff_t)row * space->strides[i][1];
        for (; row < space->dims[1] && done < span.count; row++, done++) {
            turn_row(self, task, rows);
            for (size_t i = 0; i < OPERANDS; i++)
                rows[i] += space->strides[i][1];
        }
    }
}

static frl_error *create(frl_cpu_build *build, const char **kernel)
{
    rotary_step *self = (rotary_step *)build->step;
    const frl_layer *layer = build->layer;
    frl_cpu_space *space = &self->space;
    *space = frl_cpu_space_of(frl_layer_input(layer, INPUT));
    for (size_t i = INPUT; i <= SINES; i++)
        frl_cpu_space_add(space, frl_layer_input(layer, i));
    frl_cpu_space_add(space, frl_layer_output(layer, 0));
    frl_cpu_space_simplify(space, 1);
    self->job.pairs = frl_cpu_dim(frl_layer_input(layer, COSINES), -1) / 2;
    self->job.is_interleaved = frl_layer_int(layer, FRL_ATTR_INTERLEAVED);
    const double row_cycles = 10 + 2 * (double)space->dims[0] / (double)build->cpu->kernels.lanes;
    self->rows =
        frl_cpu_split_evenly(build, frl_cpu_space_planes(space) * space->dims[1], row_cycles, 0);
    self->step.run = run;
    return NULL;
}

static bool supports(const frl_cpu *cpu, const frl_layer *layer, frl_reason *reason)
{
    return frl_cpu_is_f32(frl_layer_output(layer, 0)) ||
           frl_refuse(reason, "it rotates only in float32");
}

static void needs(const frl_layer *layer, frl_needs *needs)
{
    frl_needs_layout(needs, frl_layer_input(layer, INPUT), FRL_LAYOUT_STRIDED);
    frl_needs_layout(needs, frl_layer_input(layer, COSINES), FRL_LAYOUT_ROWS);
    frl_needs_layout(needs, frl_layer_input(layer, SINES), FRL_LAYOUT_ROWS);
    frl_needs_layout(needs, frl_layer_output(layer, 0), FRL_LAYOUT_ROWS);
}

const frl_cpu_op frl_cpu_rotary_op = {supports, needs, create, sizeof(rotary_step), false, true};
