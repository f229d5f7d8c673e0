/* Attention, on operands of any strides. The queries of all the heads that share their keys are the
 * rows of one problem. A task takes some of those rows through the keys, a block at a time. */
#include <float.h>
#include <math.h>

#include "backends/cpu/cpu.h"

enum {
    QUERIES,
    KEYS,
    VALUES,
    MASK,
    REPLACES,
    LATER_MASK,
    LATER_REPLACES,
    RESULT,
    OPERANDS,
};

enum {
    /* A block's keys and values stay in the second cache, and serve this many rows. */
    BLOCK_BYTES = 128 * 1024,
    MOST_BLOCK_KEYS = 512,
    MOST_TASK_ROWS = 256,
};

/* A mask below this is probably meant to hide its key. It decides only whether to try skipping. */
#define LOW_MASK (-1000.0F)
/* A score that is this far below another has a weight of exactly 0 in float32. */
#define VANISHING_GAP 128.0F

/* In bytes. */
typedef struct head_strides {
    size_t batch, head, position, step;
} head_strides;

typedef struct attention_step {
    frl_cpu_step step;
    head_strides strides[OPERANDS];
    size_t groups, group_heads, positions;
    frl_cpu_split rows, keys;
    bool has[OPERANDS];
    int64_t first_later; /* of the keys, for the first query */
    bool packs_keys, packs_values;
    frl_cpu_attending job;
    size_t queries, packed_keys, packed_values, scores, sums; /* in scratch */
} attention_step;

/* ---- Finding a task's operands ----------------------------------------------------------------
 */

static const char *head_of(const attention_step *self, const frl_cpu_task *task, size_t operand,
                           size_t head)
{
    const size_t batch = task->index / frl_cpu_span_count(self->rows) / self->groups;
    const char *base = operand == RESULT ? task->call->outputs[0] : task->call->inputs[operand];
    return base + batch * self->strides[operand].batch + head * self->strides[operand].head;
}

/* The head's first query. Its pointers are NULL for inputs that the layer lacks. */
static frl_cpu_query first_query(const attention_step *self, const frl_cpu_task *task, size_t head)
{
    static const float hiding = -INFINITY;
    const void *at[OPERANDS] = {[LATER_MASK] = &hiding};
    for (size_t i = MASK; i <= LATER_REPLACES; i++)
        if (self->has[i])
            at[i] = head_of(self, task, i, head);
    const head_strides *strides = self->strides;
    return (frl_cpu_query){
        .query = head_of(self, task, QUERIES, head),
        .mask = {at[MASK], at[REPLACES], at[MASK] && !strides[MASK].step, !strides[REPLACES].step},
        .later_mask = {at[LATER_MASK], at[LATER_REPLACES], !strides[LATER_MASK].step,
                       !strides[LATER_REPLACES].step},
        .y = (char *)head_of(self, task, RESULT, head),
        .reach = self->keys.units,
        .largest = -FLT_MAX,
    };
}

/* `strides` are those of its values, and then of its flags. */
static void move_mask(frl_cpu_mask *mask, const head_strides *strides, size_t position)
{
    if (mask->values)
        mask->values += position * strides[0].position / sizeof(float);
    if (mask->replaces)
        mask->replaces += position * strides[1].position;
}

static void find_queries(const attention_step *self, const frl_cpu_task *task, size_t group,
                         frl_cpu_query *queries)
{
    const frl_cpu_span rows =
        frl_cpu_span_of(self->rows, task->index % frl_cpu_span_count(self->rows));
    for (size_t done = 0; done < rows.count;) {
        const size_t head = group * self->group_heads + (rows.first + done) / self->positions;
        const frl_cpu_query first = first_query(self, task, head);
        for (size_t at = (rows.first + done) % self->positions;
             at < self->positions && done < rows.count; at++, done++) {
            frl_cpu_query *next = &queries[done];
            *next = first;
            next->query += at * self->strides[QUERIES].position;
            next->y += at * self->strides[RESULT].position;
            move_mask(&next->mask, &self->strides[MASK], at);
            move_mask(&next->later_mask, &self->strides[LATER_MASK], at);
            const int64_t first_later = FRL_MAX(self->first_later + (int64_t)at, 0);
            next->first_later = (size_t)FRL_MIN(first_later, (int64_t)self->keys.units);
        }
    }
}

typedef struct strided_matrix {
    const char *data;
    size_t lines, columns, line_stride, column_stride;
} strided_matrix;

/* ---- Skipping hidden keys -----------------------------------------------------------------------
 *
 * A mask alone does not prove that a key has no say: its score may be NaN, or large enough to
 * outweigh the mask, and a value that is not finite gives NaN even with a weight of 0. So the masks
 * propose which keys to skip, and one quick pass over the operands confirms it. */

typedef struct skipping {
    float highest_hidden;     /* of the masks of the keys to be skipped */
    float lowest_shown;       /* of the masks of each query's last key that is not */
    size_t pairs;             /* of a query and a key that it skips */
    size_t nearest, furthest; /* of the queries' reaches */
} skipping;

static bool hides(skipping *skip, float mask)
{
    if (mask <= skip->highest_hidden)
        return true;
    if (mask < LOW_MASK)
        skip->highest_hidden = mask;
    return mask < LOW_MASK;
}

/* Where the keys from `first` up to `end` end, without the last ones that the mask hides. */
static size_t shown_end(skipping *skip, const frl_cpu_mask *mask, size_t first, size_t end)
{
    if (!mask->values)
        return end;
    if (mask->values_repeat)
        return hides(skip, *mask->values) ? first : end;
    while (end > first && hides(skip, mask->values[end - 1]))
        end--;
    return end;
}

static void set_reach(skipping *skip, frl_cpu_query *query, size_t reach)
{
    const frl_cpu_mask *mask = &query->mask;
    const float shown = mask->values ? mask->values[mask->values_repeat ? 0 : reach - 1] : 0;
    skip->lowest_shown = shown < skip->lowest_shown ? shown : skip->lowest_shown;
    skip->pairs += query->reach - reach;
    query->reach = reach;
}

/* Shortens the queries' reaches. What is found in a row of a mask serves all that share it. */
static skipping propose_skipping(const frl_cpu_attending *job, size_t length)
{
    skipping skip = {job->least_score, INFINITY, .nearest = length};
    size_t shown = 0;
    size_t later_shown = 0;
    for (size_t row = 0; row < job->rows; row++) {
        frl_cpu_query *query = &job->queries[row];
        if (!row || query->later_mask.values != query[-1].later_mask.values)
            later_shown = shown_end(&skip, &query->later_mask, 0, length);
        const bool goes_on = row && query->mask.values == query[-1].mask.values &&
                             query->first_later >= query[-1].first_later;
        const size_t first = goes_on ? query[-1].first_later : 0;
        const size_t end = shown_end(&skip, &query->mask, first, query->first_later);
        shown = goes_on && end == first ? shown : end;
        if (shown && later_shown <= query->first_later)
            set_reach(&skip, query, shown);
        skip.nearest = FRL_MIN(skip.nearest, query->reach);
        skip.furthest = FRL_MAX(skip.furthest, query->reach);
    }
    return skip;
}

/* NaN, once it is `most`, stays so. */
static float larger(float most, float value)
{
    return value > most || isnan(value) ? value : most;
}

static float largest_in(const frl_cpu_kernels *kernels, strided_matrix x)
{
    if (x.line_stride == sizeof(float) && x.column_stride != sizeof(float))
        x = (strided_matrix){x.data, x.columns, x.lines, x.column_stride, x.line_stride};
    if (x.column_stride == sizeof(float))
        return kernels->largest_magnitude(
            &(frl_cpu_rows){x.lines, x.columns, .a = x.data, .a_stride = x.line_stride});
    float most = 0;
    for (size_t line = 0; line < x.lines; line++) {
        const frl_cpu_rows rows = {x.columns, 1, .a = x.data + line * x.line_stride,
                                   .a_stride = x.column_stride};
        most = larger(most, kernels->largest_magnitude(&rows));
    }
    return most;
}

/* Of the keys or the values, from position `first` on. */
static float largest_from(const attention_step *self, const frl_cpu_task *task, size_t operand,
                          size_t group, size_t first)
{
    const head_strides strides = self->strides[operand];
    return largest_in(
        task->kernels,
        (strided_matrix){head_of(self, task, operand, group) + first * strides.position,
                         self->keys.units - first,
                         operand == KEYS ? self->job.depth : self->job.width, strides.position,
                         strides.step});
}

static float largest_query(const attention_step *self, const frl_cpu_task *task,
                           const frl_cpu_attending *job)
{
    const size_t first =
        frl_cpu_span_of(self->rows, task->index % frl_cpu_span_count(self->rows)).first;
    const head_strides strides = self->strides[QUERIES];
    float most = 0;
    for (size_t row = 0, count = 0; row < job->rows; row += count) {
        count = FRL_MIN(job->rows - row, self->positions - (first + row) % self->positions);
        const strided_matrix head = {job->queries[row].query, count, job->depth, strides.position,
                                     strides.step};
        most = larger(most, largest_in(task->kernels, head));
    }
    return most;
}

static bool confirm_skipping(const attention_step *self, const frl_cpu_task *task, size_t group,
                             const frl_cpu_attending *job, const skipping *skip)
{
    /* No score is larger. The 2 leaves room for rounding. */
    const float bound = largest_query(self, task, job) * largest_from(self, task, KEYS, group, 0) *
                        (2 * (float)job->depth) * fabsf(job->scale);
    return (skip->lowest_shown - bound) - (skip->highest_hidden + bound) > VANISHING_GAP &&
           isfinite(largest_from(self, task, VALUES, group, skip->nearest));
}

/* Returns how many keys any query needs. Confirming costs about as much as one query does. */
static size_t skip_hidden_keys(const attention_step *self, const frl_cpu_task *task, size_t group,
                               const frl_cpu_attending *job)
{
    const size_t length = self->keys.units;
    /* Keys are scored a panel at a time, so padding within the first saves next to nothing. */
    if (self->first_later >= (int64_t)length &&
        (!self->has[MASK] || length <= task->kernels->head_panel))
        return length;
    const skipping skip = propose_skipping(job, length);
    if (self->step.cpu->fast_math
            ? skip.lowest_shown - skip.highest_hidden > VANISHING_GAP
            : skip.pairs >= length && confirm_skipping(self, task, group, job, &skip))
        return skip.furthest;
    for (size_t row = 0; row < job->rows; row++)
        job->queries[row].reach = length;
    return length;
}

/* ---- Running --------------------------------------------------------------------------------- */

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
    find_queries(self, task, group, job.queries);
    const size_t reach = skip_hidden_keys(self, task, group, &job);
    for (; job.first < reach && !frl_call_is_cancelled(task->call); job.first += job.count) {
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
    return (size_t)frl_tensor_strides(tensor)[frl_tensor_rank(tensor) + axis] *
           frl_type_size(frl_tensor_type(tensor));
}

/* Only a mask broadcasts. */
static head_strides strides_of(const frl_tensor *tensor, bool is_mask)
{
    const size_t if_single = is_mask ? 0 : sizeof(float);
    return (head_strides){stride_along(tensor, -4, 0), stride_along(tensor, -3, 0),
                          stride_along(tensor, -2, if_single), stride_along(tensor, -1, if_single)};
}

static void plan_tasks(frl_cpu_build *build, attention_step *self, size_t problems)
{
    const frl_cpu_kernels *kernels = &build->cpu->kernels;
    const size_t rows = self->group_heads * self->positions;
    const size_t length = frl_cpu_dim(frl_layer_input(build->layer, KEYS), 2);
    const size_t key_floats = self->job.depth + self->job.width;
    const double vectors = (double)problems * (double)length / (double)kernels->lanes;
    const size_t tasks = frl_cpu_plan_long_tasks(build, vectors * ((double)rows + 4) *
                                                            (0.6 * (double)key_floats + 8));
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
    for (size_t i = QUERIES; i <= LATER_REPLACES; i++) {
        self->has[i] = frl_layer_input(layer, i) != NULL;
        if (self->has[i])
            self->strides[i] = strides_of(frl_layer_input(layer, i), i >= MASK);
    }
    self->strides[RESULT] = strides_of(y, false);
    self->groups = frl_cpu_dim(frl_layer_input(layer, KEYS), 1);
    self->group_heads = frl_cpu_dim(queries, 1) / self->groups;
    self->positions = frl_cpu_dim(queries, 2);
    self->first_later = (int64_t)frl_cpu_dim(frl_layer_input(layer, KEYS), 2);
    if (frl_layer_int(layer, FRL_ATTR_CAUSAL))
        self->first_later += frl_layer_int(layer, FRL_ATTR_DIAGONAL) + 1 - (int64_t)self->positions;
    self->job = (frl_cpu_attending){
        .depth = frl_cpu_dim(queries, 3),
        .width = frl_cpu_dim(y, 3),
        .query_step = self->strides[QUERIES].step,
        .y_step = self->strides[RESULT].step,
        .scale = (float)frl_layer_float(layer, FRL_ATTR_ALPHA),
        .least_score = (float)frl_layer_float(layer, FRL_ATTR_LEAST_SCORE),
        .is_safe = frl_layer_int(layer, FRL_ATTR_SAFE_SOFTMAX),
        .drops_nan = frl_layer_int(layer, FRL_ATTR_DROP_NAN),
    };
    plan_tasks(build, self, frl_cpu_dim(queries, 0) * self->groups);
    reserve_scratch(build, self);
    self->step.run = run;
    return NULL;
}

static bool supports(const frl_cpu *cpu, const frl_layer *layer, frl_reason *reason)
{
    return frl_cpu_is_f32(frl_layer_output(layer, 0)) ||
           frl_refuse(reason, "it attends only in float32");
}

static void needs(const frl_layer *layer, frl_needs *needs)
{
    for (size_t i = QUERIES; i <= VALUES; i++)
        frl_needs_layout(needs, frl_layer_input(layer, i), FRL_LAYOUT_STRIDED);
    for (size_t i = MASK; i <= LATER_REPLACES; i++)
        frl_needs_layout(needs, frl_layer_input(layer, i), FRL_LAYOUT_ROWS);
    frl_needs_layout(needs, frl_layer_output(layer, 0), FRL_LAYOUT_STRIDED);
}

const frl_cpu_op frl_cpu_attention_op = {supports, needs, create, sizeof(attention_step),
                                         false,    true};
