/* Attention, on operands of any strides. The queries of all the heads that share their keys are the
 * rows of one problem. A task takes some of those rows through the keys, a block at a time. */
#include <float.h>

#include "backends/cpu/cpu.h"

enum {
    QUERIES,
    KEYS,
    VALUES,
    MASK,
    RESULT,
    OPERANDS,
};

enum {
    /* A block's keys and values stay in the second cache, and serve this many rows. */
    BLOCK_BYTES = 128 * 1024,
    MOST_BLOCK_KEYS = 512,
    MOST_TASK_ROWS = 256,
};

/* Beside a mask above the second of these, one below the first leaves its key no weight. */
#define HIDING_MASK (-1e30F)
#define SHOWING_MASK (-1e20F)

/* In bytes. */
typedef struct head_strides {
    size_t batch, head, position, step;
} head_strides;

typedef struct attention_step {
    frl_cpu_step step;
    head_strides strides[OPERANDS];
    size_t groups, group_heads, positions;
    frl_cpu_split rows, keys;
    bool has_mask, is_causal, packs_keys, packs_values;
    frl_cpu_attending job;
    size_t queries, packed_keys, packed_values, scores, sums; /* in scratch */
} attention_step;

/* ---- Running --------------------------------------------------------------------------------- */

static const char *head_of(const attention_step *self, const frl_cpu_task *task, size_t operand,
                           size_t head)
{
    const size_t batch = task->index / frl_cpu_span_count(self->rows) / self->groups;
    const char *base = operand == RESULT ? task->call->outputs[0] : task->call->inputs[operand];
    return base + batch * self->strides[operand].batch + head * self->strides[operand].head;
}

/* How many of the first `reach` keys are left without the last ones that the mask hides. */
static size_t narrow_reach(const float *mask, size_t reach)
{
    size_t shown = reach;
    while (shown && mask[shown - 1] < HIDING_MASK)
        shown--;
    return shown && mask[shown - 1] > SHOWING_MASK ? shown : reach;
}

/* Returns how many keys any of them sees. */
static size_t find_queries(const attention_step *self, const frl_cpu_task *task, size_t group,
                           frl_cpu_query *queries)
{
    const frl_cpu_span rows =
        frl_cpu_span_of(self->rows, task->index % frl_cpu_span_count(self->rows));
    size_t furthest = 0;
    for (size_t done = 0; done < rows.count;) {
        const size_t head = group * self->group_heads + (rows.first + done) / self->positions;
        const char *query = head_of(self, task, QUERIES, head);
        const char *mask = self->has_mask ? head_of(self, task, MASK, head) : NULL;
        char *y = (char *)head_of(self, task, RESULT, head);
        for (size_t at = (rows.first + done) % self->positions;
             at < self->positions && done < rows.count; at++, done++) {
            const size_t later = self->is_causal ? self->positions - 1 - at : 0;
            frl_cpu_query *next = &queries[done];
            *next = (frl_cpu_query){
                .query = query + at * self->strides[QUERIES].position,
                .mask = mask ? (const float *)(mask + at * self->strides[MASK].position) : NULL,
                .y = y + at * self->strides[RESULT].position,
                .reach = self->keys.units - FRL_MIN(later, self->keys.units),
                .largest = -FLT_MAX,
            };
            if (done && !self->is_causal && next->mask == next[-1].mask)
                next->reach = next[-1].reach;
            else if (mask)
                next->reach = narrow_reach(next->mask, next->reach);
            furthest = FRL_MAX(furthest, next->reach);
        }
    }
    return furthest;
}

/* A matrix, to be laid out in panels of its columns. */
typedef struct strided_matrix {
    const char *data;
    size_t lines, columns, line_stride, column_stride;
} strided_matrix;

static void pack_panels(const frl_cpu_kernels *kernels, strided_matrix from, float *to)
{
    const size_t panel = kernels->head_panel;
    for (size_t first = 0; first < from.columns; first += panel, to += from.lines * panel) {
        const size_t count = FRL_MIN(from.columns - first, panel);
        const char *corner = from.data + first * from.column_stride;
        if (count < panel)
            memset(to, 0, from.lines * panel * sizeof *to);
        if (from.column_stride == sizeof *to) {
            kernels->copy_rows(&(frl_cpu_rows){from.lines, count * sizeof *to, .a = corner, .y = to,
                                               .a_stride = from.line_stride,
                                               .y_stride = panel * sizeof *to});
            continue;
        }
        for (size_t line = 0; line < from.lines; line++)
            for (size_t i = 0; i < count; i++)
                memcpy(&to[line * panel + i],
                       corner + line * from.line_stride + i * from.column_stride, sizeof *to);
    }
}

static void find_keys(const attention_step *self, const frl_cpu_task *task, const char *head,
                      frl_cpu_attending *job)
{
    const head_strides strides = self->strides[KEYS];
    const char *keys = head + job->first * strides.position;
    float *packed = (float *)(task->scratch + self->packed_keys);
    job->keys = self->packs_keys ? (const char *)packed : keys;
    job->key_stride = self->packs_keys ? 0 : strides.position;
    if (self->packs_keys && strides.step == sizeof(float))
        task->kernels->pack_keys(&(frl_cpu_rows){job->count, job->depth, .a = keys, .y = packed,
                                                 .a_stride = strides.position});
    else if (self->packs_keys)
        pack_panels(task->kernels,
                    (strided_matrix){keys, job->depth, job->count, strides.step, strides.position},
                    packed);
}

static void find_values(const attention_step *self, const frl_cpu_task *task, const char *head,
                        frl_cpu_attending *job)
{
    const head_strides strides = self->strides[VALUES];
    const char *values = head + job->first * strides.position;
    const size_t line_bytes = task->kernels->head_panel * sizeof(float);
    float *packed = (float *)(task->scratch + self->packed_values);
    job->values = self->packs_values ? (const char *)packed : values;
    job->value_stride = self->packs_values ? line_bytes : strides.position;
    job->value_panel_stride = self->packs_values ? job->count * line_bytes : line_bytes;
    if (self->packs_values)
        pack_panels(
            task->kernels,
            (strided_matrix){values, job->count, job->width, strides.position, strides.step},
            packed);
}

static void run(const void *step, const frl_cpu_task *task)
{
    const attention_step *self = step;
    const size_t blocks = frl_cpu_span_count(self->rows);
    const size_t group = task->index / blocks % self->groups;
    frl_cpu_attending job = self->job;
    job.rows = frl_cpu_span_of(self->rows, task->index % blocks).count;
    job.queries = (frl_cpu_query *)(task->scratch + self->queries);
    job.scores = (float *)(task->scratch + self->scores);
    job.sums = (float *)(task->scratch + self->sums);
    const size_t reach = FRL_MAX(find_queries(self, task, group, job.queries), 1);
    for (; job.first < reach; job.first += job.count) {
        job.count = FRL_MIN(reach - job.first, self->keys.size);
        find_keys(self, task, head_of(self, task, KEYS, group), &job);
        find_values(self, task, head_of(self, task, VALUES, group), &job);
        task->kernels->attend(&job);
    }
}

/* ---- Planning -------------------------------------------------------------------------------- */

static size_t stride_along(const frl_tensor *tensor, int axis, size_t if_single)
{
    if (frl_cpu_dim(tensor, axis) == 1)
        return if_single;
    return (size_t)frl_tensor_strides(tensor)[frl_tensor_rank(tensor) + axis] * sizeof(float);
}

/* Only a mask broadcasts. */
static head_strides strides_of(const frl_tensor *tensor, bool is_mask)
{
    return (head_strides){stride_along(tensor, -4, 0), stride_along(tensor, -3, 0),
                          stride_along(tensor, -2, is_mask ? 0 : sizeof(float)),
                          stride_along(tensor, -1, sizeof(float))};
}

static void plan_tasks(frl_cpu_build *build, attention_step *self, size_t problems)
{
    const frl_cpu_kernels *kernels = &build->cpu->kernels;
    const size_t rows = self->group_heads * self->positions;
    const size_t length = frl_cpu_dim(frl_layer_input(build->layer, KEYS), 2);
    const size_t key_floats = self->job.depth + self->job.width;
    const double vectors = (double)problems * (double)length / (double)kernels->lanes;
    const size_t tasks =
        frl_cpu_plan_tasks(build, vectors * ((double)rows + 4) * (0.6 * (double)key_floats + 8));
    /* Each task packs the keys again, so rows are divided only to give every thread some. */
    const size_t blocks = frl_divide_up(FRL_MIN(tasks, 2 * build->cpu->threads), problems);
    self->rows = (frl_cpu_split){
        rows, frl_cpu_block_size(build, rows, blocks, MOST_TASK_ROWS, kernels->query_tile)};
    self->step.tasks = problems * frl_cpu_span_count(self->rows);

    const size_t most = FRL_MIN(BLOCK_BYTES / sizeof(float) / key_floats, (size_t)MOST_BLOCK_KEYS);
    const size_t even = frl_divide_up(length, frl_divide_up(length, FRL_MAX(most, 1)));
    self->keys = (frl_cpu_split){length, frl_round_up(even, kernels->head_panel)};
}

static void reserve_scratch(frl_cpu_build *build, attention_step *self)
{
    const frl_cpu_kernels *kernels = &build->cpu->kernels;
    const size_t key_bytes = self->keys.size * sizeof(float);
    const size_t width = frl_round_up(self->job.width, kernels->head_panel);
    const size_t rows = self->rows.size + kernels->query_tile;
    const bool are_few = self->rows.size <= FRL_CPU_FEW_QUERIES;
    self->packs_keys = !are_few || self->strides[KEYS].step != sizeof(float) ||
                       self->strides[QUERIES].step != sizeof(float);
    self->packs_values =
        !are_few || self->strides[VALUES].step != sizeof(float) || width != self->job.width;
    self->queries = frl_cpu_reserve(build, self->rows.size * sizeof(frl_cpu_query));
    self->packed_keys = frl_cpu_reserve(build, self->packs_keys ? self->job.depth * key_bytes : 0);
    self->packed_values = frl_cpu_reserve(build, self->packs_values ? width * key_bytes : 0);
    self->scores = frl_cpu_reserve(build, kernels->query_tile * key_bytes);
    self->sums = frl_cpu_reserve(build, rows * width * sizeof(float));
}

static frl_error *create(frl_cpu_build *build, const char **kernel)
{
    attention_step *self = (attention_step *)build->step;
    const frl_layer *layer = build->layer;
    const frl_tensor *queries = frl_layer_input(layer, QUERIES);
    const frl_tensor *y = frl_layer_output(layer, 0);
    for (size_t i = 0; i < frl_layer_input_count(layer); i++)
        self->strides[i] = strides_of(frl_layer_input(layer, i), i == MASK);
    self->strides[RESULT] = strides_of(y, false);
    self->groups = frl_cpu_dim(frl_layer_input(layer, KEYS), 1);
    self->group_heads = frl_cpu_dim(queries, 1) / self->groups;
    self->positions = frl_cpu_dim(queries, 2);
    self->has_mask = frl_layer_input(layer, MASK) != NULL;
    self->is_causal = frl_layer_int(layer, FRL_ATTR_CAUSAL);
    self->job = (frl_cpu_attending){
        .depth = frl_cpu_dim(queries, 3),
        .width = frl_cpu_dim(y, 3),
        .query_step = self->strides[QUERIES].step,
        .y_step = self->strides[RESULT].step,
        .scale = (float)frl_layer_float(layer, FRL_ATTR_ALPHA),
        .drops_nan = frl_layer_int(layer, FRL_ATTR_DROP_NAN),
    };
    plan_tasks(build, self, frl_cpu_dim(queries, 0) * self->groups);
    reserve_scratch(build, self);
    self->step.run = run;
    return NULL;
}

static bool supports(const frl_cpu *cpu, const frl_layer *layer, frl_reason *reason)
{
    const frl_tensor *mask = frl_layer_input(layer, MASK);
    if (!frl_cpu_is_f32(frl_layer_output(layer, 0)))
        return frl_refuse(reason, "it attends only in float32");
    return !mask || frl_cpu_dim(mask, -1) == frl_cpu_dim(frl_layer_input(layer, KEYS), 2) ||
           frl_refuse(reason, "it takes a mask with a value for each key");
}

static void needs(const frl_layer *layer, frl_needs *needs)
{
    for (size_t i = QUERIES; i <= VALUES; i++)
        frl_needs_layout(needs, frl_layer_input(layer, i), FRL_LAYOUT_STRIDED);
    frl_needs_layout(needs, frl_layer_input(layer, MASK), FRL_LAYOUT_ROWS);
    frl_needs_layout(needs, frl_layer_output(layer, 0), FRL_LAYOUT_STRIDED);
}

const frl_cpu_op frl_cpu_attention_op = {supports, needs, create, sizeof(attention_step),
                                         false,    true};
