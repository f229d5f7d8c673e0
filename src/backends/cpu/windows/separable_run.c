/* One task of a separable resize or pool. */
#include <math.h>

#include "separable.h"

typedef struct line_block {
    frl_cpu_span lines, pixels, source;
    const char *x; /* at the first pixel of `source` */
    frl_cpu_term *terms;
    uint32_t *starts;
    float *divisors;
    char *y;
    size_t line_stride, pixel_stride; /* of `y` */
} line_block;

static void list_lines(const frl_cpu_separable *self, const line_block *block)
{
    size_t at[FRL_MAX_RANK];
    for (size_t axis = self->outer_count, rest = block->lines.first; axis--;) {
        at[axis] = rest % self->outer[axis].output;
        rest /= self->outer[axis].output;
    }
    block->starts[0] = 0;
    for (size_t line = 0; line < block->lines.count; line++) {
        frl_cpu_term *terms = block->terms + block->starts[line];
        size_t count = 1;
        terms[0] = (frl_cpu_term){0, 1};
        block->divisors[line] = 1;
        for (size_t axis = 0; axis < self->outer_count; axis++)
            terms[0].offset += self->outer[axis].terms ? 0 : at[axis] * self->outer[axis].stride;
        for (size_t axis = 0; axis < self->outer_count; axis++) {
            const frl_cpu_axis_terms *list = &self->outer[axis];
            if (!list->terms)
                continue;
            const uint32_t *own = list->starts + at[axis];
            count = frl_cpu_cross_terms(terms, count, list->terms + own[0], own[1] - own[0], 0);
            block->divisors[line] *= list->divisors ? list->divisors[at[axis]] : 1;
        }
        block->starts[line + 1] = block->starts[line] + (uint32_t)count;
        for (size_t axis = self->outer_count; axis-- && ++at[axis] == self->outer[axis].output;)
            at[axis] = 0;
    }
}

static void copy_pixels(const frl_cpu_separable *self, const frl_cpu_task *task,
                        const line_block *block)
{
    const size_t bytes = self->channels * self->element_bytes;
    const char *x = task->call->inputs[0];
    for (size_t line = 0; line < block->lines.count; line++) {
        char *y = block->y + line * block->line_stride;
        if (line && block->terms[line].offset == block->terms[line - 1].offset &&
            block->pixel_stride == bytes)
            memcpy(y, y - block->line_stride, block->pixels.count * bytes);
        else
            task->kernels->gather_rows(&(frl_cpu_rows){block->pixels.count, bytes,
                                                       .a = x + block->terms[line].offset, .y = y,
                                                       .y_stride = block->pixel_stride},
                                       self->offsets + block->pixels.first);
    }
}

static void mix_pixels(const frl_cpu_separable *self, const frl_cpu_task *task,
                       const line_block *block)
{
    char *staged = task->scratch + self->staged;
    const size_t stride = self->stages ? self->channels * sizeof(float) : self->across.stride;
    for (size_t line = 0; line < block->lines.count; line++) {
        const frl_cpu_term *terms = block->terms + block->starts[line];
        if (self->stages)
            task->kernels->mix.rows[self->mix](&(frl_cpu_row_mixing){
                block->x, staged, block->source.count, self->channels, self->across.stride, stride,
                terms, .count = block->starts[line + 1] - block->starts[line]});
        const char *first = self->stages ? staged : block->x + terms->offset;
        task->kernels->mix.rows[self->mix](&(frl_cpu_row_mixing){
            first - block->source.first * stride, block->y + line * block->line_stride,
            block->pixels.count, self->channels, 0, block->pixel_stride, self->across.terms,
            self->across.starts + block->pixels.first});
    }
}

static void mix_lanes(const frl_cpu_separable *self, const frl_cpu_task *task,
                      const line_block *block)
{
    const frl_cpu_kernels *kernels = task->kernels;
    const size_t pixel_bytes = self->channels * sizeof(float);
    char *staged = task->scratch + self->staged;
    if (self->stages && self->mix == FRL_CPU_MIX_COPY) {
        for (size_t line = 0; line < block->lines.count; line++)
            memcpy(staged + line * self->staged_stride, block->x + block->terms[line].offset,
                   block->source.count * pixel_bytes);
    } else if (self->stages) {
        kernels->mix.rows[self->mix](&(frl_cpu_row_mixing){
            block->x, staged, block->lines.count, block->source.count * self->channels, 0,
            self->staged_stride, block->terms, block->starts});
    }
    frl_cpu_lane_mixing job = self->lanes;
    const size_t entry = block->pixels.first * self->channels / kernels->lanes * job.taps;
    job.x = (self->stages ? staged : block->x + block->terms->offset) -
            block->source.first * pixel_bytes;
    job.x_stride = self->staged_stride;
    job.y = block->y;
    job.y_stride = block->line_stride;
    job.rows = block->lines.count;
    job.columns = block->pixels.count * self->channels;
    job.bases += entry;
    job.in_order += entry;
    job.indices += entry * kernels->lanes;
    job.weights += self->mix == FRL_CPU_MIX_SUM ? entry * kernels->lanes : 0;
    kernels->mix.lanes[self->mix](&job);
}

/* A mean's division, and the clamp. */
static void finish_pool(const frl_cpu_separable *self, const frl_cpu_task *task,
                        const line_block *block)
{
    const size_t each = self->lanes.taps ? self->channels : 1;
    float *divisors = (float *)(task->scratch + self->divisors);
    frl_cpu_rows rows = {block->pixels.count,
                         self->channels,
                         .b = divisors,
                         .a_stride = block->pixel_stride,
                         .b_stride = sizeof(float),
                         .y_stride = block->pixel_stride,
                         .b_repeats = true};
    if (self->lanes.taps)
        rows = (frl_cpu_rows){1, block->pixels.count * self->channels, .b = divisors};
    for (size_t line = 0; line < block->lines.count; line++) {
        rows.a = rows.y = block->y + line * block->line_stride;
        if (!self->across.divisors) {
            task->kernels->clamp_f32(&rows, &self->clamp);
            continue;
        }
        const bool is_new = !line || block->divisors[line] != block->divisors[line - 1];
        for (size_t pixel = 0; is_new && pixel < block->pixels.count; pixel++)
            for (size_t i = 0; i < each; i++)
                divisors[pixel * each + i] =
                    block->divisors[line] * self->across.divisors[block->pixels.first + pixel];
        task->kernels->function_f32[FRL_FN_DIV](&rows, &self->clamp);
    }
}

static void mix_block(const frl_cpu_separable *self, const frl_cpu_task *task,
                      const line_block *block)
{
    list_lines(self, block);
    if (self->lanes.taps)
        mix_lanes(self, task, block);
    else if (self->offsets)
        copy_pixels(self, task, block);
    else
        mix_pixels(self, task, block);
    if (self->across.divisors || self->clamp.least > -INFINITY || self->clamp.most < INFINITY)
        finish_pool(self, task, block);
}

/* The ranked axis is the channels, or else the innermost of the outer ones. */
static void rank_block(const frl_cpu_separable *self, const frl_cpu_task *task, line_block *block)
{
    frl_cpu_ranking job = self->ranking;
    block->y = task->scratch + self->unranked;
    block->pixel_stride = self->channels * sizeof(float);
    block->line_stride = block->pixels.count * block->pixel_stride;
    mix_block(self, task, block);
    const size_t line = block->lines.first / (self->is_planar ? job.length : 1);
    job.x = block->y;
    job.y = (char *)task->call->outputs[0] +
            (line * self->pixels.units + block->pixels.first) * (job.is_wide ? 8 : 4);
    job.count = block->pixels.count * (self->is_planar ? 1 : block->lines.count);
    job.stride = self->is_planar ? block->line_stride : block->pixel_stride;
    self->rank(&job);
}

void frl_cpu_separable_run(const void *step, const frl_cpu_task *task)
{
    const frl_cpu_separable *self = step;
    const size_t pieces = frl_cpu_span_count(self->pixels);
    line_block block = {
        .lines = frl_cpu_span_of(self->lines, task->index / pieces),
        .pixels = frl_cpu_span_of(self->pixels, task->index % pieces),
        .source = self->sources[task->index % pieces],
        .terms = (frl_cpu_term *)(task->scratch + self->terms),
        .starts = (uint32_t *)(task->scratch + self->starts),
        .divisors = (float *)(task->scratch + self->line_divisors),
    };
    block.x = (const char *)task->call->inputs[0] + block.source.first * self->across.stride;
    if (self->rank) {
        rank_block(self, task, &block);
        return;
    }
    frl_cpu_block output = {block.lines, block.pixels};
    if (!self->is_planar)
        output = (frl_cpu_block){{block.lines.first * self->pixels.units + block.pixels.first,
                                  block.lines.count * block.pixels.count},
                                 {0, self->channels}};
    const frl_cpu_target target = frl_cpu_chain_target(&self->chain, task, output);
    const bool is_dense = self->is_planar || self->lanes.taps;
    block.y = target.y;
    block.pixel_stride = is_dense ? self->channels * self->element_bytes : target.stride;
    block.line_stride = self->is_planar ? target.stride : block.pixels.count * block.pixel_stride;
    mix_block(self, task, &block);
    frl_cpu_chain_finish(&self->chain, task, output);
}
