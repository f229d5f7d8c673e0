/* Sampling a camera's frame, in bands of rows. */
#include "backends/cpu/jobs/frame.h"
#include "backends/cpu/windows/windows.h"

typedef struct frame_step {
    frl_cpu_step step;
    frl_cpu_split rows;
    frl_cpu_framing job;
} frame_step;

static bool supports(const frl_cpu *cpu, const frl_layer *layer, frl_reason *reason)
{
    const frl_tensor *y = frl_layer_output(layer, 0);
    return frl_cpu_is_f32(y) || frl_cpu_is_q8(y) ||
           frl_refuse(reason, "it samples frames only to float32 and 8 bits");
}

static void run(const void *step, const frl_cpu_task *task)
{
    const frame_step *self = step;
    const frl_cpu_span span = frl_cpu_span_of(self->rows, task->index);
    const int64_t *transform = task->call->inputs[1];
    frl_cpu_framing job = self->job;
    for (size_t i = 0; i < 6; i++)
        job.transform[i / 3][i % 3] = (float)transform[i] * FRL_FRAME_TRANSFORM_UNIT;
    job.pixels = task->call->inputs[0];
    job.first_row = span.first;
    job.rows = span.count;
    job.y = task->call->outputs[0];
    job.scratch = task->scratch;
    task->kernels->sample_frame(&job);
}

static frl_error *create(frl_cpu_build *build, const char **kernel)
{
    frame_step *self = (frame_step *)build->step;
    const frl_tensor *y = frl_layer_output(build->layer, 0);
    frl_cpu_framing *job = &self->job;
    job->layout = frl_frame_layout_of(build->layer);
    job->channel_count = frl_cpu_dim(y, 3);
    job->gives_bytes = frl_cpu_is_q8(y);
    job->width = frl_cpu_dim(y, 2);
    bool uses_chroma = false;
    for (size_t i = 0; i < job->channel_count; i++) {
        job->channels[i] = frl_frame_channel_of(build->layer, i);
        uses_chroma |= job->channels[i].weights[1] != 0 || job->channels[i].weights[2] != 0;
    }
    if (!uses_chroma)
        job->layout.plane_count = 1;

    const size_t lanes = build->cpu->kernels.lanes;
    frl_cpu_reserve(build, frl_round_up(job->width, lanes) * FRL_CPU_FRAME_WORDS * sizeof(float));
    const double row_cycles = 100 + 40 * (double)job->width / (double)lanes;
    self->rows = frl_cpu_split_evenly(build, frl_cpu_dim(y, 1), row_cycles, 0);
    self->step.run = run;
    return NULL;
}

static void needs(const frl_layer *layer, frl_needs *needs)
{
    frl_needs_alignment(needs, frl_layer_input(layer, 0), 1);
}

const frl_cpu_op frl_cpu_frame_op = {supports, needs, create, sizeof(frame_step), false, true};
