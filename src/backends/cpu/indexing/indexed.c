/* Gathers and scatters whose indices come with the run. Each pairs the entries of a dense list with
 * items of a table. A block of entries at a time, the indices become offsets, and then items move.
 */
#include <math.h>

#include "backends/cpu/cpu.h"

enum {
    TABLE,
    INDICES,
    UPDATES,
    BLOCK = 256,
    WORD = 4,
    COPIED_AT_ONCE = 1 << 20,
};

/* An axis of the list, with the items and the indices that a step along it passes. */
typedef struct list_axis {
    size_t length, items, indices;
} list_axis;

/* An axis of the table that an index chooses along. */
typedef struct chosen_axis {
    size_t length, items;
} chosen_axis;

typedef struct moving {
    char *table, *list;
    const size_t *offsets;
    size_t count, item_bytes;
} moving;

typedef struct indexed_step {
    frl_cpu_step step;
    list_axis axes[FRL_MAX_RANK];
    chosen_axis chosen[FRL_MAX_RANK];
    size_t rank, depth, item_bytes, table_bytes;
    frl_cpu_split entries;
    bool is_wide, is_scatter, gathers_words;
    void (*move)(moving job);
} indexed_step;

/* ---- Moving items ---------------------------------------------------------------------------- */

static inline __attribute__((always_inline)) void copy_sized(moving job, size_t bytes,
                                                             bool scatters)
{
#pragma GCC unroll 2
    for (size_t i = 0; i < job.count; i++) {
        char *item = job.table + job.offsets[i] * bytes;
        char *entry = job.list + i * bytes;
        memcpy(scatters ? item : entry, scatters ? entry : item, bytes);
    }
}

static inline __attribute__((always_inline)) void copy_items(moving job, bool scatters)
{
    switch (job.item_bytes) {
    case 1:
        copy_sized(job, 1, scatters);
        break;
    case 4:
        copy_sized(job, 4, scatters);
        break;
    case 8:
        copy_sized(job, 8, scatters);
        break;
    case 16:
        copy_sized(job, 16, scatters);
        break;
    default:
        copy_sized(job, job.item_bytes, scatters);
    }
}

static void gather(moving job)
{
    copy_items(job, false);
}

static void replace(moving job)
{
    copy_items(job, true);
}

/* An item of several elements goes in fours, which the compiler vectorises. */
#define DEFINE_COMBINE(name, type, value)                                \
    static inline type name##_one(type a, type b)                        \
    {                                                                    \
        return (value);                                                  \
    }                                                                    \
    static void name(moving job)                                         \
    {                                                                    \
        typedef type element;                                            \
        const size_t width = job.item_bytes / sizeof(element);           \
        const element *from = (const element *)job.list;                 \
        for (size_t i = 0; i < job.count; i++, from += width) {          \
            element *to = (element *)job.table + job.offsets[i] * width; \
            size_t at = 0;                                               \
            for (; at + 4 <= width; at += 4) {                           \
                UFUNC_INDEPENDENT                                        \
                for (size_t j = 0; j < 4; j++)                           \
                    to[at + j] = name##_one(to[at + j], from[at + j]);   \
            }                                                            \
            for (; at < width; at++)                                     \
                to[at] = name##_one(to[at], from[at]);                   \
        }                                                                \
    }

DEFINE_COMBINE(add_f32, float, a + b)
DEFINE_COMBINE(multiply_f32, float, (a * b))
DEFINE_COMBINE(least_f32, float, a < b || isnan(a) ? a : b)
DEFINE_COMBINE(most_f32, float, a > b || isnan(a) ? a : b)
DEFINE_COMBINE(add_i32, uint32_t, a + b)
DEFINE_COMBINE(add_i64, uint64_t, a + b)

static const struct {
    frl_type type;
    frl_function function;
    void (*move)(moving job);
} combiners[] = {
    {FRL_FLOAT32, FRL_FN_ADD, add_f32},   {FRL_FLOAT32, FRL_FN_MUL, multiply_f32},
    {FRL_FLOAT32, FRL_FN_MIN, least_f32}, {FRL_FLOAT32, FRL_FN_MAX, most_f32},
    {FRL_INT32, FRL_FN_ADD, add_i32},     {FRL_INT64, FRL_FN_ADD, add_i64},
};

static void (*mover_of(const frl_layer *layer))(moving)
{
    const int64_t function = frl_layer_int(layer, FRL_ATTR_FUNCTION);
    if (!function)
        return frl_layer_input(layer, UPDATES) ? replace : gather;
    for (size_t i = 0; i < FRL_COUNT_OF(combiners); i++)
        if (combiners[i].type == frl_tensor_type(frl_layer_input(layer, TABLE)) &&
            combiners[i].function == function)
            return combiners[i].move;
    return NULL;
}

/* ---- From indices to offsets ----------------------------------------------------------------- */

/* The next entry of the list: its coordinates, and what they have passed. */
typedef struct cursor {
    size_t at[FRL_MAX_RANK];
    size_t items, indices;
} cursor;

static cursor cursor_at(const indexed_step *self, size_t entry)
{
    cursor here = {0};
    for (size_t i = self->rank; i--; entry /= self->axes[i].length) {
        here.at[i] = entry % self->axes[i].length;
        here.items += here.at[i] * self->axes[i].items;
        here.indices += here.at[i] * self->axes[i].indices;
    }
    return here;
}

/* No further than the end of the last axis. */
static void advance(const indexed_step *self, cursor *here, size_t by)
{
    for (size_t i = self->rank; i--; by = 1) {
        const list_axis axis = self->axes[i];
        here->at[i] += by;
        here->items += by * axis.items;
        here->indices += by * axis.indices;
        if (here->at[i] < axis.length)
            return;
        here->at[i] = 0;
        here->items -= axis.length * axis.items;
        here->indices -= axis.length * axis.indices;
    }
}

typedef struct fault {
    int64_t index;
    size_t choices; /* 0 if there is no fault */
} fault;

static inline __attribute__((always_inline)) fault
locate_run(const indexed_step *self, const void *indices, const cursor *here, size_t count,
           size_t depth, bool is_wide, size_t *restrict offsets)
{
    const list_axis along = self->axes[self->rank - 1];
    size_t base = here->items;
    size_t place = here->indices;
    for (size_t i = 0; i < count; i++, base += along.items, place += along.indices) {
        size_t offset = base;
        for (size_t j = 0; j < depth; j++) {
            const chosen_axis axis = self->chosen[j];
            const int64_t index = is_wide ? ((const int64_t *)indices)[place + j]
                                          : ((const int32_t *)indices)[place + j];
            uint64_t choice = (uint64_t)index;
            if (__builtin_expect(choice >= axis.length, 0)) {
                choice += axis.length;
                if (index >= 0 || choice >= axis.length)
                    return (fault){index, axis.length};
            }
            offset += (size_t)choice * axis.items;
        }
        offsets[i] = offset;
    }
    return (fault){0};
}

/* The commonest gather, of words by int64 indices in order, in one pass. It stops before an index
 * that is negative or out of range, and returns how many it gathered. */
static size_t gather_words(const indexed_step *self, const frl_call *call, const cursor *here,
                           size_t entry, size_t count)
{
    const size_t along = self->axes[self->rank - 1].items * WORD;
    const size_t choices = self->chosen[0].length;
    const size_t stride = self->chosen[0].items * WORD;
    const uint64_t *indices = (const uint64_t *)call->inputs[INDICES] + here->indices;
    const char *table = (const char *)call->inputs[TABLE] + here->items * WORD;
    char *list = (char *)call->outputs[0] + entry * WORD;
    size_t i = 0;
    if (stride == WORD && !along) {
#pragma GCC unroll 4
        for (; i < count; i++) {
            if (indices[i] >= choices)
                return i;
            memcpy(list + i * WORD, table + (size_t)indices[i] * WORD, WORD);
        }
    }
    for (; i < count && indices[i] < choices; i++)
        memcpy(list + i * WORD, table + i * along + (size_t)indices[i] * stride, WORD);
    return i;
}

static fault locate(const indexed_step *self, const void *indices, cursor *here, size_t count,
                    size_t *offsets)
{
    const size_t last = self->rank - 1;
    for (size_t done = 0, run = 0; done < count; done += run) {
        run = FRL_MIN(count - done, self->axes[last].length - here->at[last]);
        size_t *to = offsets + done;
        const fault found =
            self->depth != 1 ? locate_run(self, indices, here, run, self->depth, self->is_wide, to)
            : self->is_wide  ? locate_run(self, indices, here, run, 1, true, to)
                             : locate_run(self, indices, here, run, 1, false, to);
        if (found.choices)
            return found;
        advance(self, here, run);
    }
    return (fault){0};
}

/* Stops at the first index that is out of range. */
static fault visit(const indexed_step *self, const frl_call *call, frl_cpu_span entries, bool moves)
{
    char *table = self->is_scatter ? call->outputs[0] : call->inputs[TABLE];
    char *list = self->is_scatter ? call->inputs[UPDATES] : call->outputs[0];
    cursor here = cursor_at(self, entries.first);
    const size_t last = self->rank - 1;
    for (size_t done = 0, count = 0; done < entries.count; done += count) {
        if (moves && self->gathers_words) {
            const size_t run =
                FRL_MIN(entries.count - done, self->axes[last].length - here.at[last]);
            count = gather_words(self, call, &here, entries.first + done, run);
            advance(self, &here, count);
            if (count == run)
                continue;
            done += count;
        }
        size_t offsets[BLOCK];
        count = FRL_MIN(entries.count - done, BLOCK);
        const fault found = locate(self, call->inputs[INDICES], &here, count, offsets);
        if (found.choices)
            return found;
        if (moves)
            self->move((moving){table, list + (entries.first + done) * self->item_bytes, offsets,
                                count, self->item_bytes});
    }
    return (fault){0};
}

static frl_error *explain(const void *step, const frl_call *call)
{
    const indexed_step *self = step;
    const fault found = visit(self, call, (frl_cpu_span){0, self->entries.units}, false);
    return frl_cpu_index_error(found.index, found.choices);
}

static void run(const void *step, const frl_cpu_task *task)
{
    const indexed_step *self = step;
    const frl_call *call = task->call;
    if (self->is_scatter && !task->index && call->outputs[0] != call->inputs[TABLE]) {
        for (size_t at = 0; at < self->table_bytes && !frl_call_is_cancelled(call);
             at += COPIED_AT_ONCE)
            task->kernels->copy_rows(&(frl_cpu_rows){
                1, FRL_MIN(self->table_bytes - at, COPIED_AT_ONCE),
                (const char *)call->inputs[TABLE] + at, .y = (char *)call->outputs[0] + at});
    }
    if (visit(self, call, frl_cpu_span_of(self->entries, task->index), true).choices)
        atomic_store_explicit(task->has_failed, true, memory_order_relaxed);
}

/* ---- The layers ------------------------------------------------------------------------------ */

static bool supports(const frl_cpu *cpu, const frl_layer *layer, frl_reason *reason)
{
    const frl_type type = frl_tensor_type(frl_layer_input(layer, INDICES));
    if (type != FRL_INT32 && type != FRL_INT64)
        return frl_refuse(reason, "its indices must be int32 or int64");
    return mover_of(layer) || frl_cpu_refuse_function(layer, reason);
}

static void needs(const frl_layer *layer, frl_needs *needs)
{
    const frl_tensor *table = frl_layer_input(layer, TABLE);
    const frl_tensor *updates = frl_layer_input(layer, UPDATES);
    /* A gather only copies bytes, so a table of embeddings can stay in its file. */
    if (!updates && frl_tensor_is_constant(table))
        frl_needs_alignment(needs, table, 1);
    if (updates && updates != table && frl_layer_input(layer, INDICES) != table)
        frl_needs_in_place(needs, frl_layer_output(layer, 0), table);
}

/* It joins the axis before it where it can. */
static void add_axis(indexed_step *self, list_axis axis)
{
    list_axis *before = self->rank ? &self->axes[self->rank - 1] : NULL;
    if (before && axis.length == 1)
        return;
    if (before && (before->length == 1 || (before->items == axis.length * axis.items &&
                                           before->indices == axis.length * axis.indices)))
        *before = (list_axis){before->length * axis.length, axis.items, axis.indices};
    else
        self->axes[self->rank++] = axis;
}

/* Returns the table's first axis that lies within an item. */
static int describe(indexed_step *self, const frl_layer *layer)
{
    const frl_op op = frl_layer_op(layer);
    const frl_tensor *x = frl_layer_input(layer, TABLE);
    const frl_tensor *indices = frl_layer_input(layer, INDICES);
    const int rank = frl_tensor_rank(indices);
    const int batches = (int)frl_layer_int(layer, FRL_ATTR_BATCH_DIMS);
    const bool is_nd = op == FRL_OP_GATHER_ND || op == FRL_OP_SCATTER_ND;
    const int first = is_nd ? batches : (int)frl_layer_int(layer, FRL_ATTR_AXIS);
    self->depth = is_nd ? frl_cpu_dim(indices, -1) : 1;
    const int end = is_nd || op == FRL_OP_GATHER ? first + (int)self->depth : frl_tensor_rank(x);
    for (int i = 0; i < (int)self->depth; i++)
        self->chosen[i] =
            (chosen_axis){frl_cpu_dim(x, first + i), frl_cpu_extent(x, first + i + 1, end)};
    if (is_nd || op == FRL_OP_GATHER) {
        const size_t in_batch = frl_cpu_extent(indices, batches, rank);
        add_axis(self, (list_axis){frl_cpu_extent(x, 0, batches), frl_cpu_extent(x, batches, end),
                                   in_batch});
        add_axis(self,
                 (list_axis){frl_cpu_extent(x, batches, first), frl_cpu_extent(x, first, end), 0});
        add_axis(self, (list_axis){in_batch / self->depth, 0, self->depth});
        return end;
    }
    for (int i = 0; i < rank; i++)
        add_axis(self, (list_axis){frl_cpu_dim(indices, i),
                                   i == first ? 0 : frl_cpu_extent(x, i + 1, end),
                                   frl_cpu_extent(indices, i + 1, rank)});
    return end;
}

static frl_error *create(frl_cpu_build *build, const char **kernel)
{
    indexed_step *self = (indexed_step *)build->step;
    const frl_layer *layer = build->layer;
    const frl_tensor *x = frl_layer_input(layer, TABLE);
    self->item_bytes =
        frl_cpu_extent(x, describe(self, layer), frl_tensor_rank(x)) * frl_cpu_element_bytes(x);
    self->table_bytes = frl_tensor_bytes(x);
    self->is_wide = frl_tensor_type(frl_layer_input(layer, INDICES)) == FRL_INT64;
    self->is_scatter = frl_layer_input(layer, UPDATES) != NULL;
    self->move = mover_of(layer);
    self->gathers_words = !self->is_scatter && self->is_wide && self->item_bytes == WORD &&
                          self->depth == 1 && self->axes[self->rank - 1].indices == 1;
    size_t entries = 1;
    for (size_t i = 0; i < self->rank; i++)
        entries *= self->axes[i].length;
    self->entries = frl_cpu_split_evenly(build, entries, 3 + (double)self->item_bytes / 8, 0);
    /* Updates go in order, since two may meet at one item. */
    self->step.is_shared &= !self->is_scatter;
    self->step.explain = explain;
    self->step.run = run;
    return NULL;
}

const frl_cpu_op frl_cpu_indexed_op = {supports, needs, create, sizeof(indexed_step), false, true};
