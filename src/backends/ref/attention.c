#include <math.h>

#include "backends/ref/kernels.h"

typedef struct attention {
    const frl_layer *layer;
    frl_array queries, keys, values;
    frl_array masks[2], replaces[2];  /* the second of each is for later keys */
    int64_t length;                   /* of the keys */
    frl_value *query, *row, *weights; /* `row` is one key's, or one value's */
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
    return frl_scratch_for(FRL_MAX(widest, keys[2]), 4 * sizeof(frl_value));
}

/* Rounding is part of a mask's meaning: a low one swallows the score that it is added to. */
static double rounded(const attention *self, double value)
{
    return frl_tensor_type(self->queries.tensor) == FRL_FLOAT64 ? value : (float)value;
}

static frl_value element_at(const frl_array *mask, place at, int64_t key)
{
    const int64_t indices[] = {at.batch, at.head, at.position, key};
    int64_t index = 0;
    for (int axis = 0; axis < mask->rank; axis++)
        index = index * mask->dims[axis] + indices[4 - mask->rank + axis] % mask->dims[axis];
    return frl_array_get(mask, index);
}

static double masked(const attention *self, place at, int64_t key, double score)
{
    const int64_t lead =
        self->length - self->queries.dims[2] + frl_layer_int(self->layer, FRL_ATTR_DIAGONAL);
    const bool is_later = frl_layer_int(self->layer, FRL_ATTR_CAUSAL) && key > at.position + lead;
    const frl_array *replaces = &self->replaces[is_later];
    double mask = is_later ? -INFINITY : 0;
    if (self->masks[is_later].tensor)
        mask = element_at(&self->masks[is_later], at, key).real;
    if (replaces->tensor && element_at(replaces, at, key).whole)
        score = 0;
    const double least = frl_layer_float(self->layer, FRL_ATTR_LEAST_SCORE);
    return rounded(self, score + mask < least ? least : score + mask);
}

/* Loads one position of the head of the keys, or of the values, that the query's head shares. */
static void load_row(const attention *self, const frl_array *array, place at, int64_t position)
{
    int64_t group = at.head / (self->queries.dims[1] / array->dims[1]);
    int64_t row = (at.batch * array->dims[1] + group) * self->length + position;
    frl_array_load(array, row * array->dims[3], 1, array->dims[3], self->row);
}

static void weigh_keys(const attention *self, place at)
{
    double scale = frl_layer_float(self->layer, FRL_ATTR_ALPHA);
    frl_value *weights = self->weights;
    double largest = -INFINITY;
    bool sees_none = true;
    for (int64_t key = 0; key < self->length; key++) {
        load_row(self, &self->keys, at, key);
        double score = 0;
        for (int64_t i = 0; i < self->keys.dims[3]; i++)
            score += self->query[i].real * self->row[i].real;
        weights[key].real = masked(self, at, key, rounded(self, scale * score));
        largest = fmax(largest, weights[key].real);
        sees_none &= weights[key].real == -INFINITY;
    }
    double sum = 0;
    for (int64_t key = 0; key < self->length; key++) {
        weights[key].real = exp(weights[key].real - largest);
        sum += weights[key].real;
    }
    bool is_dropped = (isnan(sum) && frl_layer_int(self->layer, FRL_ATTR_DROP_NAN)) ||
                      (sees_none && frl_layer_int(self->layer, FRL_ATTR_SAFE_SOFTMAX));
    for (int64_t key = 0; key < self->length; key++)
        weights[key].real = is_dropped ? 0 : rounded(self, weights[key].real / sum);
}

static void sum_values(const attention *self, place at)
{
    for (int64_t i = 0; i < self->values.dims[3]; i++)
        self->sums[i].real = 0;
    for (int64_t key = 0; key < self->length; key++) {
        load_row(self, &self->values, at, key);
        for (int64_t i = 0; i < self->values.dims[3]; i++)
            self->sums[i].real += self->weights[key].real * self->row[i].real;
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
    };
    size_t quarter = frl_ref_attention_scratch(call->layer) / (4 * sizeof(frl_value));
    self.length = self.keys.dims[2];
    self.query = call->scratch;
    self.row = self.query + quarter;
    self.weights = self.row + quarter;
    self.sums = self.weights + quarter;

    frl_array y = frl_call_output(call, 0);
    const int64_t *dims = self.queries.dims;
    for (int64_t row = 0; row < frl_array_span(&y, 0, 3) && !frl_call_is_cancelled(call); row++) {
        place at = {row / dims[2] / dims[1], row / dims[2] % dims[1], row % dims[2]};
        frl_array_load(&self.queries, row * dims[3], 1, dims[3], self.query);
        weigh_keys(&self, at);
        sum_values(&self, at);
        frl_array_store(&y, row * y.dims[3], 1, y.dims[3], self.sums);
    }
    return NULL;
}
