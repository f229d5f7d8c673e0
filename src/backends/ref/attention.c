#include <math.h>
#include <string.h>

#include "backends/ref/kernels.h"
#include "numerics/cached_keys.h"

typedef struct attention {
    const frl_layer *layer;
    frl_array queries, keys, values;
    frl_array masks[2], replaces[2]; /* the second of each is for later keys */
    frl_array past_keys, past_values;
    frl_cached_keys span;   /* of the sequence at hand */
    frl_value *query, *row; /* `row` is one key's, or one value's */
    frl_value *sums;
} attention;

/* Where one query is. */
typedef struct place {
    int64_t batch, head, position;
} place;

size_t frl_ref_attention_scratch(const frl_layer *layer)
{
    const int64_t *keys = frl_tensor_dims(frl_layer_input(layer, 1));
    int64_t widest = FRL_MAX(keys[3], frl_tensor_dims(frl_layer_input(layer, 2))[3]);
    return frl_scratch_for(widest, 3 * sizeof(frl_value));
}

/* Rounding is part of a mask's meaning: a low one swallows the score that it is added to. */
static double rounded(const attention *self, double value)
{
    return frl_tensor_type(self->queries.tensor) == FRL_FLOAT64 ? value : (float)value;
}

static frl_value element_at(const attention *self, const frl_array *mask, place at, int64_t key)
{
    const int64_t indices[] = {at.batch, at.head, at.position, key};
    int64_t index = 0;
    for (int axis = 0; axis < mask->rank; axis++) {
        const bool is_keys = axis == mask->rank - 1 && mask->dims[axis] != 1;
        const int64_t size = is_keys ? self->span.mask_width : mask->dims[axis];
        index = index * size + indices[4 - mask->rank + axis] % size;
    }
    return frl_array_get(mask, index);
}

static double masked(const attention *self, place at, int64_t key, double score)
{
    const int64_t lead = self->span.first + frl_layer_int(self->layer, FRL_ATTR_DIAGONAL);
    const bool is_later = frl_layer_int(self->layer, FRL_ATTR_CAUSAL) && key > at.position + lead;
    const frl_array *replaces = &self->replaces[is_later];
    double mask = is_later ? -INFINITY : 0;
    if (self->masks[is_later].tensor)
        mask = element_at(self, &self->masks[is_later], at, key).real;
    if (replaces->tensor && element_at(self, replaces, at, key).whole)
        score = 0;
    const double least = frl_layer_float(self->layer, FRL_ATTR_LEAST_SCORE);
    return rounded(self, score + mask < least ? least : score + mask);
}

/* Loads one position of the head of the keys, or of the values, that the query's head shares. */
static void load_row(const attention *self, const frl_array *added, const frl_array *past, place at,
                     int64_t position)
{
    const int64_t *dims = added->dims;
    const int64_t head = at.batch * dims[1] + at.head / (self->queries.dims[1] / dims[1]);
    const bool is_past = position < self->span.past;
    const int64_t row =
        is_past ? head * self->span.pitch + position : head * dims[2] + position - self->span.past;
    frl_array_load(is_past ? past : added, row * dims[3], 1, dims[3], self->row);
}

static int64_t window_start(const attention *self, int64_t position)
{
    return frl_window_start(frl_layer_int(self->layer, FRL_ATTR_WINDOW),
                            self->span.first + position, self->span.total);
}

static double score_of(const attention *self, place at, int64_t key)
{
    if (key < window_start(self, at.position))
        return -INFINITY;
    load_row(self, &self->keys, &self->past_keys, at, key);
    double score = 0;
    for (int64_t i = 0; i < self->keys.dims[3]; i++)
        score += self->query[i].real * self->row[i].real;
    score = rounded(self, frl_layer_float(self->layer, FRL_ATTR_ALPHA) * score);
    const double cap = frl_layer_float(self->layer, FRL_ATTR_SOFT_CAP);
    return masked(self, at, key, cap > 0 ? rounded(self, cap * tanh(score / cap)) : score);
}

/* How many keys there are may be known only now, so their scores are computed again, not kept. */
static void attend(const attention *self, place at)
{
    double largest = -INFINITY;
    double sum = 0;
    bool sees_none = true;
    for (int64_t key = window_start(self, 0); key < self->span.total; key++) {
        const double score = score_of(self, at, key);
        if (score > largest) {
            sum *= exp(largest - score);
            largest = score;
        }
        sum += score == -INFINITY ? 0 : exp(score - largest);
        sees_none &= score == -INFINITY;
    }
    const bool is_dropped =
        ((isnan(sum) || sees_none) && frl_layer_int(self->layer, FRL_ATTR_DROP_NAN)) ||
        (sees_none && frl_layer_int(self->layer, FRL_ATTR_SAFE_SOFTMAX));
    for (int64_t i = 0; i < self->values.dims[3]; i++)
        self->sums[i].real = sees_none && !is_dropped ? NAN : 0;
    for (int64_t key = window_start(self, 0); key < self->span.total; key++) {
        const double weight =
            is_dropped ? 0 : rounded(self, exp(score_of(self, at, key) - largest) / sum);
        load_row(self, &self->values, &self->past_values, at, key);
        for (int64_t i = 0; i < self->values.dims[3]; i++)
            self->sums[i].real += weight * self->row[i].real;
    }
}

frl_error *frl_ref_attention(const frl_call *call)
{
    attention self = {
        .layer = call->layer,
        .queries = frl_call_input(call, FRL_ATTENTION_QUERIES),
        .keys = frl_call_input(call, FRL_ATTENTION_KEYS),
        .values = frl_call_input(call, FRL_ATTENTION_VALUES),
        .masks = {frl_call_input(call, FRL_ATTENTION_MASK),
                  frl_call_input(call, FRL_ATTENTION_LATER_MASK)},
        .replaces = {frl_call_input(call, FRL_ATTENTION_REPLACES),
                     frl_call_input(call, FRL_ATTENTION_LATER_REPLACES)},
        .past_keys = frl_call_input(call, FRL_ATTENTION_PAST_KEYS),
        .past_values = frl_call_input(call, FRL_ATTENTION_PAST_VALUES),
    };
    const size_t third = frl_ref_attention_scratch(call->layer) / (3 * sizeof(frl_value));
    const int64_t length = self.keys.dims[2];
    self.span = (frl_cached_keys){0, length, 0, length, length - self.queries.dims[2]};
    self.query = call->scratch;
    self.row = self.query + third;
    self.sums = self.row + third;

    frl_array y = frl_call_output(call, 0);
    const int64_t *dims = self.queries.dims;
    for (int64_t row = 0; row < frl_array_span(&y, 0, 3) && !frl_call_is_cancelled(call); row++) {
        place at = {row / dims[2] / dims[1], row / dims[2] % dims[1], row % dims[2]};
        frl_array_load(&self.queries, row * dims[3], 1, dims[3], self.query);
        if (self.past_keys.tensor)
            self.span = frl_cached_keys_of(call, (size_t)at.batch);
        attend(&self, at);
        frl_array_store(&y, row * y.dims[3], 1, y.dims[3], self.sums);
    }
    return NULL;
}

frl_error *frl_ref_append(const frl_call *call)
{
    const frl_array past = frl_call_input(call, 0);
    const frl_array added = frl_call_input(call, 1);
    const frl_array starts = frl_call_input(call, 2);
    const frl_array y = frl_call_output(call, 0);
    const int64_t count = y.dims[2];
    const int64_t row = y.dims[3] * y.size;
    for (int64_t head = 0; head < y.dims[0] * y.dims[1] && !frl_call_is_cancelled(call); head++) {
        const int64_t start = frl_clamp(frl_array_get(&starts, head / y.dims[1]).whole, 0,
                                        FRL_MIN(past.dims[2], count));
        const int64_t end = FRL_MIN(start + added.dims[2], count);
        char *to = y.data + head * count * row;
        if (start)
            memcpy(to, past.data + head * past.dims[2] * row, (size_t)(start * row));
        if (end > start)
            memcpy(to + start * row, added.data + head * added.dims[2] * row,
                   (size_t)((end - start) * row));
        memset(to + end * row, 0, (size_t)((count - end) * row));
    }
    return NULL;
}
