#include "pipeline.h"

#include <stdio.h>

#include "backends/cpu/product/dynamic.h"
#include "backends/cpu/product/winograd.h"

enum {
    /* A tensor of which each thread has less stays in the second cache anyway. */
    LEAST_PIPED_BYTES = 128 * 1024,
    /* Shorter lines make products of so few rows that the kernels' tiles go to waste. */
    LEAST_PIPED_WIDTH = 20,
    /* Of the windows and the weights together. */
    MOST_HELD_BYTES = 384 * 1024,
    /* A section runs on about this much input at a time. */
    STEP_BYTES = 32 * 1024,
    /* The share of the work that may be done twice, where bands meet, is one in this many. */
    REPEATED_SHARE = 16,
    /* And this much more for each section, in multiply-adds: what threads lose by waiting for each
     * other after a layer, and exchanging lines. It is at most a quarter, since the tiniest
     * networks run on one thread anyway. */
    HANDOVER_WORK = 50000,
    /* A member has at most three, and a section's own comes first. */
    MOST_INPUTS = 3 * FRL_CPU_MOST_PIPED_LAYERS + 1,
};

typedef struct section {
    const frl_cpu_step *step;
    frl_cpu_axis down;
    size_t lines_at_once;
    /* Of the input, which for all but the first section lies in a window in scratch. */
    size_t line_bytes, window_lines, window;
    bool has_ring; /* whose lines go round the window, and so never have to move */
} section;

typedef struct pipeline {
    frl_cpu_step step;
    section sections[FRL_CPU_MOST_SECTIONS];
    size_t section_count, input_count, x_slot;
    size_t fetched_x_line, fetched_y_line; /* strides, or 0 for a tensor that is near anyway */
    frl_cpu_split lines;
    char name[48];
} pipeline;

/* ---- Choosing -------------------------------------------------------------------------------- */

static bool is_pool(const frl_layer *layer)
{
    return frl_layer_op(layer) == FRL_OP_POOL;
}

static section section_of(const frl_layer *head)
{
    const frl_tensor *x = frl_layer_input(head, 0);
    const size_t kernel = is_pool(head) ? (size_t)frl_layer_ints(head, FRL_ATTR_WINDOW, NULL)[0]
                                        : frl_cpu_dim(frl_layer_input(head, 1), 1);
    section made = {
        .down = frl_cpu_axis_of(head, 0, kernel),
        .line_bytes = frl_cpu_extent(x, 2, 4) * frl_cpu_element_bytes(x),
    };
    const size_t lines = STEP_BYTES / (made.line_bytes * made.down.stride);
    made.lines_at_once = FRL_MIN(FRL_MAX(lines, 1), made.down.output);
    made.window_lines = frl_cpu_reach(made.down, made.lines_at_once);
    made.has_ring = frl_cpu_op_of(head) == &frl_cpu_depthwise_op;
    if (made.has_ring) {
        const size_t least = frl_cpu_reach(made.down, 1);
        size_t ring = 1;
        while (ring < least || 4 * ring < 3 * made.window_lines)
            ring *= 2;
        made.window_lines = ring;
        made.lines_at_once = (ring - least) / made.down.stride + 1;
    }
    return made;
}

bool frl_cpu_method_varies(const frl_cpu *cpu, const frl_layer *conv)
{
    return frl_tensor_bytes(frl_layer_input(conv, 1)) <= MOST_HELD_BYTES &&
           frl_cpu_choose_winograd(cpu, conv, true) != FRL_CPU_WINOGRADS;
}

bool frl_cpu_can_pipe(const frl_cpu *cpu, const frl_layer *layer)
{
    const frl_cpu_op *op = frl_cpu_op_of(layer);
    if (frl_layer_op(layer) == FRL_OP_CONV && !frl_tensor_is_constant(frl_layer_input(layer, 1)))
        return false;
    if (op == &frl_cpu_conv_op)
        return !frl_cpu_scope_of(cpu, layer) &&
               frl_cpu_dim(frl_layer_input(layer, 0), 3) ==
                   frl_cpu_dim(frl_layer_input(layer, 1), 3) &&
               frl_cpu_choose_winograd(cpu, layer, false) == FRL_CPU_WINOGRADS &&
               (frl_cpu_choose_winograd(cpu, layer, true) == FRL_CPU_WINOGRADS ||
                frl_cpu_method_varies(cpu, layer));
    return op == &frl_cpu_depthwise_op ||
           (op == &frl_cpu_pool_op && frl_tensor_rank(frl_layer_input(layer, 0)) == 4 &&
            frl_layer_int(layer, FRL_ATTR_FUNCTION) == FRL_FN_MAX);
}

static double line_work(const frl_layer *head)
{
    const frl_tensor *y = frl_layer_output(head, 0);
    const size_t depth = is_pool(head) ? 8 : frl_cpu_extent(frl_layer_input(head, 1), 1, 4);
    return (double)frl_cpu_extent(y, 2, 4) * (double)(depth + 8);
}

/* Whether every section but the first could take all of its input at once. */
static bool are_small(const frl_layer *const *heads, size_t count)
{
    for (size_t s = 1; s < count; s++)
        if (frl_tensor_bytes(frl_layer_input(heads[s], 0)) > STEP_BYTES)
            return false;
    return true;
}

/* Into how many bands an image can be cut before too much is done twice. */
static size_t most_bands(const frl_layer *const *heads, size_t count)
{
    double all = 0;
    double repeated = 0;
    size_t overlap = 0;
    for (size_t s = count; s--;) {
        const frl_cpu_axis down = section_of(heads[s]).down;
        all += (double)down.output * line_work(heads[s]);
        repeated += (double)overlap * line_work(heads[s]);
        overlap = FRL_MAX(frl_cpu_reach(down, overlap + 1), down.stride) - down.stride;
    }
    const size_t lines = section_of(heads[count - 1]).down.output;
    const double spare = all / REPEATED_SHARE + FRL_MIN((double)count * HANDOVER_WORK, all / 4);
    return (size_t)FRL_MIN(1 + spare / (repeated + 1), (double)lines);
}

bool frl_cpu_pipeline_pays(const frl_cpu *cpu, const frl_layer *const *heads, size_t count)
{
    const size_t images = frl_cpu_dim(frl_layer_input(heads[0], 0), 0);
    const bool spares_threads = cpu->threads > 1 && are_small(heads, count);
    double held = 0;
    size_t least_bytes = SIZE_MAX;
    for (size_t s = 0; s < count; s++) {
        const section next = section_of(heads[s]);
        const frl_tensor *weights = frl_layer_input(heads[s], 1);
        const size_t bytes = images * next.down.input * next.line_bytes;
        const size_t width = frl_cpu_dim(frl_layer_input(heads[s], 0), 2);
        if (s && !spares_threads &&
            (bytes < cpu->threads * LEAST_PIPED_BYTES || width < LEAST_PIPED_WIDTH))
            return false;
        if (s)
            least_bytes = FRL_MIN(least_bytes, next.down.input * next.line_bytes);
        held += s ? (double)next.window_lines * (double)next.line_bytes : 0;
        held += weights ? (double)frl_tensor_count(weights) * (frl_cpu_is_f32(weights) ? 4 : 2) : 0;
    }
    const size_t bands = images * most_bands(heads, count);
    const size_t lines = images * section_of(heads[count - 1]).down.output;
    /* Where lines are too long for that cache, they are still better off than whole images. */
    const size_t most_held = FRL_MAX(least_bytes / 2, MOST_HELD_BYTES);
    return held <= (double)most_held && bands >= cpu->threads && lines >= 4 * cpu->threads;
}

/* ---- Running --------------------------------------------------------------------------------- */

typedef struct flow {
    const pipeline *self;
    const frl_cpu_task *task;
    size_t image;
    frl_cpu_span held[FRL_CPU_MOST_SECTIONS]; /* the lines in each section's window */
    void *inputs[MOST_INPUTS];
    frl_cpu_prefetch_hints hints;
} flow;

/* Where the whole of a section's input would start, for the lines from `line` on to be in place. */
static char *origin_of(const flow *run, size_t index, size_t line)
{
    const section *reader = &run->self->sections[index];
    const size_t top =
        reader->has_ring ? line - line % reader->window_lines : run->held[index].first;
    return run->task->scratch + reader->window -
           (run->image * reader->down.input + top) * reader->line_bytes;
}

/* Says what the first section will read after these lines, or the last will write. */
static void foresee(flow *run, size_t index, frl_cpu_span lines)
{
    const pipeline *self = run->self;
    const frl_call *call = run->task->call;
    const frl_cpu_axis down = self->sections[index].down;
    if (!index && self->fetched_x_line) {
        const char *x = (const char *)call->inputs[self->x_slot] +
                        run->image * down.input * self->fetched_x_line;
        run->hints.input = frl_cpu_input_after(down, lines, x, self->fetched_x_line);
    } else if (index + 1 == self->section_count) {
        const size_t next = run->image * down.output + lines.first + lines.count;
        run->hints.output =
            (frl_cpu_prefetch){(const char *)call->outputs[0] + next * self->fetched_y_line,
                               lines.count * self->fetched_y_line};
    }
}

static void run_section(flow *run, size_t index, frl_cpu_span lines)
{
    const pipeline *self = run->self;
    const section *writer = &self->sections[index];
    const bool is_last = index + 1 == self->section_count;
    frl_call call = *run->task->call;
    void *y = call.outputs[0];
    run->inputs[0] = index ? origin_of(run, index, 0) : call.inputs[self->x_slot];
    call.inputs = run->inputs;
    call.outputs = &y;
    frl_cpu_task task = *run->task;
    task.call = &call;
    task.image = run->image;
    task.hints = &run->hints;
    task.ring_lines = index ? writer->window_lines : 0;
    const size_t end = lines.first + lines.count;
    for (size_t line = lines.first; line < end; line += task.lines.count) {
        size_t count = FRL_MIN(end - line, writer->step->most_lines);
        if (!is_last && writer[1].has_ring)
            count = FRL_MIN(count, writer[1].window_lines - line % writer[1].window_lines);
        if (!is_last)
            y = origin_of(run, index + 1, line);
        task.lines = (frl_cpu_span){line, count};
        foresee(run, index, task.lines);
        writer->step->run(writer->step, &task);
    }
}

/* Moves the window on to the input of these lines, and returns what it still lacks. */
static frl_cpu_span slide_window(flow *run, size_t index, frl_cpu_span lines)
{
    const section *reader = &run->self->sections[index];
    const frl_cpu_coverage needed = frl_cpu_cover(reader->down, lines);
    const frl_cpu_span held = run->held[index];
    if (!needed.inside)
        return (frl_cpu_span){0};
    const size_t kept = FRL_MAX(held.first + held.count, needed.first) - needed.first;
    char *window = run->task->scratch + reader->window;
    if (kept && needed.first != held.first && !reader->has_ring)
        memmove(window, window + (needed.first - held.first) * reader->line_bytes,
                kept * reader->line_bytes);
    run->held[index] = (frl_cpu_span){needed.first, needed.inside};
    return (frl_cpu_span){needed.first + kept, needed.inside - kept};
}

static void make_lines(flow *run, size_t index, frl_cpu_span lines)
{
    const size_t at_once = index ? run->self->sections[index].lines_at_once : lines.count;
    for (size_t done = 0; done < lines.count; done += at_once) {
        const frl_cpu_span some = {lines.first + done, FRL_MIN(lines.count - done, at_once)};
        if (index)
            make_lines(run, index - 1, slide_window(run, index, some));
        if (frl_call_is_cancelled(run->task->call))
            return;
        run_section(run, index, some);
    }
}

static void run_band(const void *step, const frl_cpu_task *task)
{
    const pipeline *self = step;
    const size_t bands = frl_cpu_span_count(self->lines);
    const size_t band = task->index % bands;
    /* With nobody to share with, the first band is the whole image, and no line is made twice. */
    if (task->is_alone && band)
        return;
    const frl_cpu_span all = {0, self->lines.units};
    flow run = {self, task, task->index / bands};
    memcpy((void *)(run.inputs + 1), (const void *)task->call->inputs,
           self->input_count * sizeof(void *));
    make_lines(&run, self->section_count - 1,
               task->is_alone ? all : frl_cpu_span_of(self->lines, band));
}

/* ---- Making ---------------------------------------------------------------------------------- */

/* Sections run one at a time, so they all use the start of scratch. */
static frl_error *add_section(frl_cpu_build *build, pipeline *self, const frl_layer *head)
{
    frl_cpu_build inner = {build->cpu, build->workload, build->whole, head, .is_pipelined = true};
    const char *kernel = NULL;
    FRL_TRY(frl_cpu_create_step(&inner, frl_cpu_op_of(head), &kernel));
    section *added = &self->sections[self->section_count++];
    *added = section_of(head);
    added->step = inner.step;
    self->step.cycles += inner.step->cycles;
    self->step.scratch_bytes = FRL_MAX(self->step.scratch_bytes, inner.step->scratch_bytes);
    return NULL;
}

static size_t fetched_line(const frl_cpu *cpu, const frl_tensor *image)
{
    return frl_cpu_is_distant(cpu, image) ? frl_cpu_dim(image, 2) * frl_cpu_row_stride(image) : 0;
}

static frl_error *create(frl_cpu_build *build, const char **kernel)
{
    pipeline *self = (pipeline *)build->step;
    const frl_layer *heads[FRL_CPU_MOST_SECTIONS] = {build->layer};
    for (size_t m = 0; m < frl_cpu_member_count(build->whole); m++) {
        const frl_layer *member = frl_cpu_member(build->whole, m);
        if (frl_cpu_is_elementwise(member))
            continue;
        heads[self->section_count] = member;
        FRL_TRY(add_section(build, self, member));
    }
    for (section *next = self->sections + 1; next < self->sections + self->section_count; next++)
        next->window = frl_cpu_reserve(build, next->window_lines * next->line_bytes);
    const frl_tensor *x = frl_layer_input(heads[0], 0);
    const size_t images = frl_cpu_dim(x, 0);
    const size_t height = self->sections[self->section_count - 1].down.output;
    const size_t threads = frl_divide_up(build->cpu->threads, images);
    const size_t wanted = frl_divide_up(frl_cpu_plan_long_tasks(build, self->step.cycles), images);
    const size_t bands =
        FRL_MIN(wanted, FRL_MAX(most_bands(heads, self->section_count) / 2 / threads, 1) * threads);
    self->lines = (frl_cpu_split){height, frl_divide_up(height, bands)};
    self->step.tasks = images * frl_cpu_span_count(self->lines);
    self->step.run = run_band;
    self->fetched_x_line = fetched_line(build->cpu, x);
    self->fetched_y_line = fetched_line(build->cpu, frl_layer_output(build->whole, 0));
    self->input_count = frl_layer_input_count(build->whole);
    self->x_slot = frl_cpu_slot(build, x);
    (void)snprintf(self->name, sizeof self->name, "pipeline of %zu", self->section_count);
    *kernel = self->name;
    return NULL;
}

const frl_cpu_op frl_cpu_pipeline_op = {NULL, frl_cpu_weighted_needs, create, sizeof(pipeline),
                                        true};
