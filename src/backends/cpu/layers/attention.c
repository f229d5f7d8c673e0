/* ATTENTION and CACHED_ATTENTION, on operands of any strides. The queries of all the heads that
 * share their keys are the rows of one problem. A task takes some of those rows through the keys, a
 * block at a time.
 *
 * Where that leaves threads idle, as in decoding, the keys are split into parts too. Each task then
 * leaves its partial softmax in scratch, and a second round merges them. */
#include "attention.h"

#include <float.h>
#include <math.h>

#include "backends/cpu/jobs/ufunc.h"
#include "numerics/cached_keys.h"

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
    /* In place, they go through the first cache. */
    IN_PLACE_BLOCK_BYTES = 16 * 1024,
    /* A plan that serves a cache of any length is made for at least this many keys. */
    LEAST_TYPICAL_KEYS = 256,
    LEAST_PART_KEYS = 32,
};

/* In bytes. */
typedef struct head_strides {
    size_t batch, head, position, step;
} head_strides;

typedef struct attention_step {
    frl_cpu_step step;
    head_strides strides[OPERANDS];
    bool has[OPERANDS];
    bool is_cached, is_causal, is_in_place;
    size_t groups, group_heads, positions;
    size_t added;      /* the lines of KEYS */
    size_t mask_width; /* that the strides are for */
    int64_t diagonal, window;
    frl_cpu_split rows;
    size_t block_keys, parts;
    frl_cpu_attending job;
    const frl_cpu_ufunc *widen;                                        /* if the past is float16 */
    size_t packed_keys, packed_values, scores, wide_keys, wide_values; /* in scratch */
    /* The queries and then the sums. With parts, thread 0's scratch has those of every task. */
    size_t states, query_bytes, state_bytes;
} attention_step;

/* ---- Finding a task's operands --------------------------------------------------------------- */

typedef struct problem {
    const frl_call *call;
    size_t batch, group;
    frl_cpu_span rows;
    frl_cached_keys keys;
    head_strides strides[OPERANDS];
} problem;

static void set_mask_width(head_strides *strides, size_t planned, size_t width)
{
    if (strides->step)
        *strides = (head_strides){strides->batch / planned * width, strides->head / planned * width,
                                  strides->position / planned * width, strides->step};
}

static void find_problem(const attention_step *self, const frl_cpu_task *task, problem *p)
{
    const size_t blocks = frl_cpu_span_count(self->rows);
    const size_t index = task->index / self->parts;
    const int64_t added = (int64_t)self->added;
    p->call = task->call;
    p->batch = index / blocks / self->groups;
    p->group = index / blocks % self->groups;
    p->rows = frl_cpu_span_of(self->rows, index % blocks);
    p->keys = self->is_cached
                  ? frl_cached_keys_of(task->call, p->batch)
                  : (frl_cached_keys){.total = added, .first = added - (int64_t)self->positions};
    memcpy(p->strides, self->strides, sizeof p->strides);
    for (size_t i = MASK; i <= LATER_REPLACES && self->mask_width; i++)
        set_mask_width(&p->strides[i], self->mask_width, (size_t)p->keys.mask_width);
}

static const char *head_of(const problem *p, size_t operand, size_t head)
{
    const char *base = operand == RESULT ? p->call->outputs[0] : p->call->inputs[operand];
    return base + p->batch * p->strides[operand].batch + head * p->strides[operand].head;
}

/* `operand` is KEYS or VALUES. */
static frl_cpu_head find_head(const attention_step *self, const problem *p, size_t operand)
{
    const size_t columns = operand == KEYS ? self->job.depth : self->job.width;
    const size_t bytes = self->widen ? sizeof(uint16_t) : sizeof(float);
    const size_t line_bytes = columns * bytes;
    const bool goes_on = self->parts == 1 && p->group + 1 < self->groups;
    const head_strides *strides = &p->strides[operand];
    frl_cpu_head head = {.added = {head_of(p, operand, p->group), self->added, columns,
                                   strides->position, strides->step, goes_on ? strides->head : 0}};
    if (!p->keys.past)
        return head;
    const size_t head_bytes = (size_t)p->keys.pitch * line_bytes;
    const char *past = p->call->inputs[FRL_ATTENTION_PAST_KEYS + operand - KEYS];
    past += (p->batch * self->groups + p->group) * head_bytes;
    head.past = (frl_cpu_matrix){past,
                                 (size_t)p->keys.past,
                                 columns,
                                 line_bytes,
                                 bytes,
                                 goes_on ? head_bytes : 0,
                                 self->widen != NULL};
    return head;
}

/* The head's first query. Its pointers are NULL for inputs that the layer lacks. */
static frl_cpu_query first_query(const attention_step *self, const problem *p, size_t head)
{
    static const float hiding = -INFINITY;
    const void *at[OPERANDS] = {[LATER_MASK] = &hiding};
    for (size_t i = MASK; i <= LATER_REPLACES; i++)
        if (self->has[i])
            at[i] = head_of(p, i, head);
    const head_strides *strides = p->strides;
    return (frl_cpu_query){
        .query = head_of(p, QUERIES, head),
        .mask = {at[MASK], at[REPLACES], at[MASK] && !strides[MASK].step, !strides[REPLACES].step},
        .later_mask = {at[LATER_MASK], at[LATER_REPLACES], !strides[LATER_MASK].step,
                       !strides[LATER_REPLACES].step},
        .y = (char *)head_of(p, RESULT, head),
        .first_later = (size_t)p->keys.total,
        .reach = (size_t)p->keys.total,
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

static void find_queries(const attention_step *self, const problem *p, frl_cpu_query *queries)
{
    for (size_t done = 0; done < p->rows.count;) {
        const size_t row = p->rows.first + done;
        const frl_cpu_query first =
            first_query(self, p, p->group * self->group_heads + row / self->positions);
        for (size_t at = row % self->positions; at < self->positions && done < p->rows.count;
             at++, done++) {
            frl_cpu_query *next = &queries[done];
            *next = first;
            next->query += at * p->strides[QUERIES].position;
            next->y += at * p->strides[RESULT].position;
            move_mask(&next->mask, &p->strides[MASK], at);
            move_mask(&next->later_mask, &p->strides[LATER_MASK], at);
            const int64_t place = p->keys.first + (int64_t)at;
            next->first_seen = (size_t)frl_window_start(self->window, place, p->keys.total);
            if (self->is_causal)
                next->first_later = (size_t)frl_clamp(place + self->diagonal + 1, 0, p->keys.total);
        }
    }
}

/* ---- Running --------------------------------------------------------------------------------- */

static void pack_panels(const frl_cpu_kernels *kernels, frl_cpu_matrix from, float *to)
{
    if (from.line_stride == sizeof *to) {
        kernels->pack_keys(&(frl_cpu_rows){from.columns, from.lines, .a = from.data, .y = to,
                                           .a_stride = from.column_stride});
        return;
    }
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

static void attend_packed(const attention_step *self, const frl_cpu_task *task, frl_cpu_matrix keys,
                          frl_cpu_matrix values, frl_cpu_attending *job)
{
    float *packed_keys = (float *)(task->scratch + self->packed_keys);
    float *packed_values = (float *)(task->scratch + self->packed_values);
    pack_panels(
        task->kernels,
        (frl_cpu_matrix){keys.data, keys.columns, keys.lines, keys.column_stride, keys.line_stride},
        packed_keys);
    pack_panels(task->kernels, values, packed_values);
    job->keys = (const char *)packed_keys;
    job->values = (const char *)packed_values;
    task->kernels->attend(job);
}

static frl_cpu_matrix widened(const attention_step *self, frl_cpu_matrix from, char *to)
{
    self->widen->run(
        &(frl_cpu_ufunc_job){{from.data}, {FRL_CPU_UFUNC_CHUNK}, to, from.lines * from.columns});
    return (frl_cpu_matrix){to, from.lines, from.columns, from.columns * sizeof(float),
                            sizeof(float)};
}

/* The next block of the head, or else the first of the next head. `done` lines lie before `left`.
 */
static frl_cpu_prefetch block_after(frl_cpu_matrix left, size_t done, size_t count)
{
    const size_t line = left.line_stride;
    if (line != left.columns * left.column_stride)
        return (frl_cpu_prefetch){left.data};
    if (count < left.lines)
        return (frl_cpu_prefetch){left.data + count * line,
                                  FRL_MIN(left.lines - count, count) * line};
    return (frl_cpu_prefetch){left.data - done * line + left.head_stride,
                              left.head_stride ? count * line : 0};
}

static void attend_to_span(const attention_step *self, const frl_cpu_task *task,
                           const frl_cpu_sequence *sequence, frl_cpu_span span,
                           frl_cpu_attending *job)
{
    const size_t end = span.first + span.count;
    for (job->first = span.first; job->first < end; job->first += job->count) {
        frl_cpu_matrix keys = frl_cpu_head_lines(&sequence->keys, job->first, end);
        frl_cpu_matrix values = frl_cpu_head_lines(&sequence->values, job->first, end);
        const size_t past = sequence->keys.past.lines;
        const size_t done = job->first < past ? job->first : job->first - past;
        job->count = FRL_MIN(keys.lines, self->block_keys);
        job->next_keys = block_after(keys, done, job->count);
        job->next_values = block_after(values, done, job->count);
        keys.lines = values.lines = job->count;
        if (frl_call_is_cancelled(task->call))
            return;
        if (keys.is_float16) {
            keys = widened(self, keys, task->scratch + self->wide_keys);
            values = widened(self, values, task->scratch + self->wide_values);
        }
        if (self->is_in_place) {
            job->keys = keys.data;
            job->values = values.data;
            job->key_stride = keys.line_stride;
            job->value_stride = values.line_stride;
            task->kernels->attend_in_place(job);
        } else {
            attend_packed(self, task, keys, values, job);
        }
        job->resumes = true;
    }
}

static frl_cpu_attending job_of(const attention_step *self, const frl_cpu_task *task, size_t index)
{
    char *state =
        self->parts > 1 ? (char *)task->call->scratch + index * self->state_bytes : task->scratch;
    frl_cpu_attending job = self->job;
    job.rows =
        frl_cpu_span_of(self->rows, index / self->parts % frl_cpu_span_count(self->rows)).count;
    job.queries = (frl_cpu_query *)(state + self->states);
    job.sums = (float *)(state + self->states + self->query_bytes);
    job.scores = (float *)(task->scratch + self->scores);
    return job;
}

static void attend(const attention_step *self, const frl_cpu_task *task, frl_cpu_attending *job)
{
    problem p;
    find_problem(self, task, &p);
    find_queries(self, &p, job->queries);
    const frl_cpu_sequence sequence = {
        .keys = find_head(self, &p, KEYS),
        .values = find_head(self, &p, VALUES),
        .start = (size_t)frl_window_start(self->window, p.keys.first, p.keys.total),
        .end = (size_t)p.keys.total,
        .part = task->index % self->parts,
        .parts = self->parts,
    };
    frl_cpu_span spans[FRL_CPU_KEY_SPANS] = {{0}};
    frl_cpu_find_needed_keys(self->step.cpu, &sequence, job, spans);
    for (size_t i = 0; i < FRL_CPU_KEY_SPANS; i++)
        attend_to_span(self, task, &sequence, spans[i], job);
    if (!job->resumes)
        memset(job->sums, 0, self->state_bytes - self->query_bytes);
}

static void run(const void *step, const frl_cpu_task *task)
{
    const attention_step *self = step;
    if (task->round && task->index % self->parts)
        return;
    frl_cpu_attending job = job_of(self, task, task->index);
    if (!task->round)
        attend(self, task, &job);
    for (size_t part = 1; task->round && part < self->parts; part++) {
        const frl_cpu_attending other = job_of(self, task, task->index + part);
        task->kernels->merge_attention(&job, other.queries, other.sums);
    }
    if (task->round + 1 == self->step.rounds)
        task->kernels->store_attention(&job);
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

static size_t typical_length(const attention_step *self, const frl_layer *layer)
{
    if (!self->is_cached)
        return self->added;
    size_t held = frl_cpu_dim(frl_layer_input(layer, FRL_ATTENTION_PAST_KEYS), 2);
    if (frl_layer_input(layer, FRL_ATTENTION_SIZES))
        held = FRL_MAX(held, (size_t)LEAST_TYPICAL_KEYS);
    return self->added + (self->window ? FRL_MIN(held, (size_t)self->window) : held);
}

/* The fewest that keep the threads equally busy, to within an eighth. */
static size_t count_parts(size_t tasks, size_t threads, size_t length)
{
    size_t parts = 1;
    while (8 * frl_round_up(tasks * parts, threads) > 9 * tasks * parts &&
           (parts + 1) * LEAST_PART_KEYS <= length)
        parts++;
    return parts;
}

static void plan_tasks(frl_cpu_build *build, attention_step *self, size_t problems)
{
    const frl_cpu_kernels *kernels = &build->cpu->kernels;
    const size_t threads = build->cpu->threads;
    const size_t rows = self->group_heads * self->positions;
    const size_t length = typical_length(self, build->layer);
    const size_t key_floats = self->job.depth + self->job.width;
    const double vectors = (double)problems * (double)length / (double)kernels->lanes;
    const size_t tasks = frl_cpu_plan_long_tasks(build, vectors * ((double)rows + 4) *
                                                            (0.6 * (double)key_floats + 8));
    /* Each task reads the keys again, so rows are divided only to give every thread some. */
    const size_t blocks =
        rows <= 2 * FRL_CPU_FEW_QUERIES ? 1 : frl_divide_up(FRL_MIN(tasks, 2 * threads), problems);
    self->rows = (frl_cpu_split){
        rows, frl_cpu_block_size(build, rows, blocks, MOST_TASK_ROWS, kernels->query_tile)};
    const size_t row_tasks = problems * frl_cpu_span_count(self->rows);
    const bool splits_keys = self->step.is_shared && rows <= 2 * FRL_CPU_FEW_QUERIES;
    self->parts = splits_keys ? count_parts(row_tasks, threads, length) : 1;
    self->step.tasks = row_tasks * self->parts;
    self->step.rounds = self->parts > 1 ? 2 : 1;

    self->is_in_place = self->rows.size <= FRL_CPU_FEW_QUERIES;
    for (size_t i = QUERIES; i <= VALUES; i++)
        self->is_in_place &= self->strides[i].step == sizeof(float);
    const size_t bytes = self->is_in_place ? IN_PLACE_BLOCK_BYTES : BLOCK_BYTES;
    const size_t most = FRL_MIN(bytes / sizeof(float) / key_floats, (size_t)MOST_BLOCK_KEYS);
    const size_t even = frl_divide_up(length, frl_divide_up(length, FRL_MAX(most, 1)));
    self->block_keys = frl_round_up(even, kernels->head_panel);
}

static void reserve_scratch(frl_cpu_build *build, attention_step *self)
{
    const frl_cpu_kernels *kernels = &build->cpu->kernels;
    const size_t key_bytes = self->block_keys * sizeof(float);
    const size_t packed_bytes = self->is_in_place ? 0 : key_bytes;
    const size_t width = frl_round_up(self->job.width, kernels->head_panel);
    const size_t rows = self->rows.size + (self->is_in_place ? 0 : kernels->query_tile);
    self->packed_keys = frl_cpu_reserve(build, self->job.depth * packed_bytes);
    self->packed_values = frl_cpu_reserve(build, width * packed_bytes);
    self->wide_keys = frl_cpu_reserve(build, self->widen ? self->job.depth * key_bytes : 0);
    self->wide_values = frl_cpu_reserve(build, self->widen ? self->job.width * key_bytes : 0);
    self->scores = frl_cpu_reserve(build, kernels->query_tile * key_bytes);
    self->query_bytes = frl_round_up(self->rows.size * sizeof(frl_cpu_query), FRL_CACHE_LINE);
    self->state_bytes =
        self->query_bytes + frl_round_up(rows * width * sizeof(float), FRL_CACHE_LINE);
    self->states =
        frl_cpu_reserve(build, self->state_bytes * (self->parts > 1 ? self->step.tasks : 1));
}

static const frl_cpu_ufunc *find_widening(const frl_cpu *cpu, const frl_tensor *past)
{
    if (!past || frl_cpu_is_f32(past))
        return NULL;
    const frl_cpu_ufunc *ufunc = cpu->kernels.ufuncs;
    while (ufunc->op != FRL_OP_CAST || ufunc->from != FRL_FLOAT16)
        ufunc++;
    return ufunc;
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
    self->added = frl_cpu_dim(frl_layer_input(layer, KEYS), 2);
    self->is_cached = frl_layer_op(layer) == FRL_OP_CACHED_ATTENTION;
    self->mask_width = self->is_cached ? (size_t)frl_planned_mask_width(layer) : 0;
    self->widen = find_widening(build->cpu, frl_layer_input(layer, FRL_ATTENTION_PAST_KEYS));
    self->is_causal = frl_layer_int(layer, FRL_ATTR_CAUSAL);
    self->diagonal = frl_layer_int(layer, FRL_ATTR_DIAGONAL);
    self->window = frl_layer_int(layer, FRL_ATTR_WINDOW);
    self->job = (frl_cpu_attending){
        .depth = frl_cpu_dim(queries, 3),
        .width = frl_cpu_dim(y, 3),
        .query_step = self->strides[QUERIES].step,
        .y_step = self->strides[RESULT].step,
        .scale = (float)frl_layer_float(layer, FRL_ATTR_ALPHA),
        .soft_cap = (float)frl_layer_float(layer, FRL_ATTR_SOFT_CAP),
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
    /* A cache, and masks whose width comes with each run, are dense. */
    for (size_t i = MASK; i <= LATER_REPLACES && frl_layer_op(layer) == FRL_OP_ATTENTION; i++)
        frl_needs_layout(needs, frl_layer_input(layer, i), FRL_LAYOUT_ROWS);
    frl_needs_layout(needs, frl_layer_output(layer, 0), FRL_LAYOUT_STRIDED);
}

const frl_cpu_op frl_cpu_attention_op = {supports, needs, create, sizeof(attention_step),
                                         false,    true};
