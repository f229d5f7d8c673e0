/* A causal mask that was exported as a square of queries by keys.
 *
 * Such a square comes from a triangle, which has one value up to some diagonal and another beyond
 * it, through elementwise layers that may mix in a padding mask. Running those layers once on each
 * of the triangle's two values gives two small masks, for a query's earlier and later keys. The
 * square is a layer or a constant's recipe that nothing has computed yet, and now nothing will. */
#include <math.h>

#include "passes/rewrite.h"

enum {
    EARLIER,
    LATER,
    SIDES,
};

enum {
    /* Bounds the work, and the depth of the recursion. */
    MOST_VISITS = 128,
    /* Sums of a few such positions are exact in every type that is followed. */
    LAST_POSITION = 1 << 20,
};

typedef struct splitter {
    frl_graph *graph;
    int64_t queries, keys;
    bool builds; /* a first run only looks */
    int visits;
    bool has_diagonal;
    int64_t diagonal; /* key k is later than query q if k - q is greater */
} splitter;

/* A tensor, and the place in its last two axes of the first query and key. */
typedef struct region {
    frl_tensor *tensor;
    int64_t row, column;
} region;

static int64_t dim_from_end(const frl_tensor *x, int back)
{
    return x->rank >= back ? x->dims[x->rank - back] : 1;
}

static bool is_square(const frl_tensor *x)
{
    return dim_from_end(x, 1) > 1 && dim_from_end(x, 2) > 1;
}

static bool is_one_matrix(const frl_tensor *x)
{
    return (int64_t)frl_tensor_count(x) == dim_from_end(x, 1) * dim_from_end(x, 2);
}

static const frl_layer *definition_of(const frl_tensor *x)
{
    return x->is_constant ? x->recipe : frl_feeder(x, 0);
}

static region operand_of(region at, const frl_layer *layer, size_t index)
{
    return (region){frl_input(layer, index), at.row, at.column};
}

static bool crops_matrices(const frl_layer *slice)
{
    const frl_tensor *x = frl_input(slice, 0);
    const int64_t *steps = frl_layer_ints(slice, FRL_ATTR_STEPS, NULL);
    for (int axis = 0; axis < x->rank; axis++) {
        if (steps[axis] != 1 ||
            (axis < x->rank - 2 && slice->outputs[0]->dims[axis] != x->dims[axis]))
            return false;
    }
    return true;
}

/* If the layer only repeats, crops or regroups matrices, moves `at` to its input. */
static bool follow_move(const frl_layer *layer, region *at)
{
    const frl_tensor *x = frl_input(layer, 0);
    if (layer->op == FRL_OP_SLICE && crops_matrices(layer)) {
        const int64_t *starts = frl_layer_ints(layer, FRL_ATTR_STARTS, NULL);
        *at = (region){frl_input(layer, 0), at->row + starts[x->rank - 2],
                       at->column + starts[x->rank - 1]};
        return true;
    }
    const bool regroups = layer->op == FRL_OP_RESHAPE &&
                          dim_from_end(x, 1) == dim_from_end(at->tensor, 1) &&
                          dim_from_end(x, 2) == dim_from_end(at->tensor, 2);
    if (!regroups && layer->op != FRL_OP_BROADCAST && layer->op != FRL_OP_COPY)
        return false;
    *at = operand_of(*at, layer, 0);
    return true;
}

/* ---- Triangles ---- */

typedef struct triangle {
    int64_t diagonal;
    double values[SIDES];
} triangle;

/* query * by_query + key * by_key + first */
typedef struct ramp {
    double by_query, by_key, first;
} ramp;

/* A constant row or column that counts up or down by ones, or has one value. */
static bool read_ramp(const splitter *self, region at, ramp *found)
{
    frl_tensor *x = at.tensor->is_constant ? frl_graph_adopt(self->graph, at.tensor) : NULL;
    const void *values = x && is_one_matrix(x) ? frl_constant_values(x) : NULL;
    if (!values)
        return false;
    const double first = frl_load_float(values, x->type, 0);
    const double step = frl_tensor_count(x) > 1 ? frl_load_float(values, x->type, 1) - first : 0;
    for (size_t i = 0; i < frl_tensor_count(x); i++) {
        const double value = frl_load_float(values, x->type, i);
        if (value != first + step * (double)i || value != floor(value) ||
            fabs(value) > LAST_POSITION)
            return false;
    }
    *found = dim_from_end(x, 1) > 1 ? (ramp){0, step, first + step * (double)at.column}
                                    : (ramp){step, 0, first + step * (double)at.row};
    return true;
}

static bool find_ramp(splitter *self, region at, ramp *found);

/* The first operand plus `sign` times the second. */
static bool combine_ramps(splitter *self, region at, const frl_layer *layer, double sign,
                          ramp *found)
{
    ramp a;
    ramp b;
    if (!find_ramp(self, operand_of(at, layer, 0), &a) ||
        !find_ramp(self, operand_of(at, layer, 1), &b))
        return false;
    *found = (ramp){a.by_query + sign * b.by_query, a.by_key + sign * b.by_key,
                    a.first + sign * b.first};
    return fabs(found->first) <= LAST_POSITION && fabs(found->by_query) <= 1 &&
           fabs(found->by_key) <= 1;
}

static bool find_ramp(splitter *self, region at, ramp *found)
{
    const frl_type type = at.tensor->type;
    if (++self->visits > MOST_VISITS || frl_is_quantised(at.tensor) ||
        (type != FRL_INT64 && type != FRL_INT32 && type != FRL_FLOAT32))
        return false;
    const frl_layer *layer = definition_of(at.tensor);
    if (layer && layer->op == FRL_OP_BROADCAST)
        return find_ramp(self, operand_of(at, layer, 0), found);
    if (!is_square(at.tensor))
        return read_ramp(self, at, found);
    if (layer && follow_move(layer, &at))
        return find_ramp(self, at, found);
    if (!layer || layer->op != FRL_OP_BINARY || frl_is_clamped(layer))
        return false;
    const frl_function function = frl_function_of(layer);
    return (function == FRL_FN_ADD || function == FRL_FN_SUB) &&
           combine_ramps(self, at, layer, function == FRL_FN_ADD ? 1 : -1, found);
}

/* A comparison of the keys' positions with the queries'. */
static bool find_compared_triangle(splitter *self, region at, const frl_layer *layer,
                                   triangle *found)
{
    const frl_function function = layer->op == FRL_OP_BINARY ? frl_function_of(layer) : 0;
    const bool is_less = function == FRL_FN_LESS || function == FRL_FN_LESS_EQUAL;
    const bool holds_if_equal = function == FRL_FN_LESS_EQUAL || function == FRL_FN_GREATER_EQUAL;
    ramp difference;
    if ((!is_less && !holds_if_equal && function != FRL_FN_GREATER) ||
        !combine_ramps(self, at, layer, -1, &difference) || fabs(difference.by_key) != 1 ||
        difference.by_query != -difference.by_key)
        return false;
    const bool holds_earlier = is_less == (difference.by_key > 0);
    const int64_t equal = (int64_t)(-difference.first * difference.by_key);
    *found = (triangle){equal - (holds_if_equal != holds_earlier), {holds_earlier, !holds_earlier}};
    return true;
}

/* A triangle that the file holds, as a model's buffer or as what its exporter folded. */
static bool find_stored_triangle(const splitter *self, region at, triangle *found)
{
    const frl_tensor *x = at.tensor;
    const char *corner = x->is_constant && is_one_matrix(x) ? frl_constant_stored(x) : NULL;
    if (!corner || x->type == FRL_INT64 || x->type == FRL_UINT64)
        return false;
    const int64_t size = (int64_t)frl_type_size(x->type);
    const int64_t pitch = dim_from_end(x, 1) * size;
    corner += at.row * pitch + at.column * size;
    uint64_t bits[SIDES] = {0};
    memcpy(&bits[EARLIER], corner + (self->queries - 1) * pitch, (size_t)size);
    memcpy(&bits[LATER], corner + (self->keys - 1) * size, (size_t)size);

    /* The first column and row start every diagonal, and each later row repeats the one above. */
    *found = (triangle){
        -self->queries,
        {frl_load_float(&bits[EARLIER], x->type, 0), frl_load_float(&bits[LATER], x->type, 0)}};
    for (int64_t diagonal = 1 - self->queries; diagonal < self->keys; diagonal++) {
        const char *start = corner + (diagonal < 0 ? -diagonal * pitch : diagonal * size);
        if (found->diagonal == diagonal - 1 && !memcmp(start, &bits[EARLIER], (size_t)size))
            found->diagonal = diagonal;
        else if (memcmp(start, &bits[LATER], (size_t)size) != 0)
            return false;
    }
    for (int64_t row = 1; row < self->queries; row++, corner += pitch) {
        if (memcmp(corner + pitch + size, corner, (size_t)((self->keys - 1) * size)) != 0)
            return false;
    }
    return true;
}

/* ---- Splitting: each function gives the tensor's values at earlier keys, and at later ones ----
 */

static bool split(splitter *self, region at, frl_tensor **sides);

/* All the triangles that cross the scores must do so at one diagonal. */
static bool split_triangle(splitter *self, triangle found, frl_type type, frl_tensor **sides)
{
    if (found.diagonal >= self->keys - 1) {
        found.values[LATER] = found.values[EARLIER];
    } else if (found.diagonal <= -self->queries) {
        found.values[EARLIER] = found.values[LATER];
    } else {
        if (self->has_diagonal && self->diagonal != found.diagonal)
            return false;
        self->has_diagonal = true;
        self->diagonal = found.diagonal;
    }
    for (int side = 0; self->builds && side < SIDES; side++)
        sides[side] = frl_make_scalar(self->graph, type, found.values[side]);
    return true;
}

/* For a tensor that does not vary along both axes. */
static frl_tensor *crop(const splitter *self, region at)
{
    frl_tensor *x = frl_graph_adopt(self->graph, at.tensor);
    if (dim_from_end(at.tensor, 1) > 1)
        return frl_make_slice(x, -1, at.column, at.column + self->keys);
    if (dim_from_end(at.tensor, 2) > 1)
        return frl_make_slice(x, -2, at.row, at.row + self->queries);
    return x;
}

/* Gives `side` the leading axes of `like`. */
static frl_dims with_leading_axes(const frl_tensor *side, const frl_tensor *like)
{
    frl_dims shape = frl_dims_of(like);
    shape.dims[shape.rank - 2] = dim_from_end(side, 2);
    shape.dims[shape.rank - 1] = dim_from_end(side, 1);
    return shape;
}

static frl_tensor *regroup(frl_tensor *side, const frl_layer *reshape)
{
    if (!side)
        return NULL;
    if (is_one_matrix(side))
        return frl_make_reshape(side, FRL_INTS(dim_from_end(side, 2), dim_from_end(side, 1)));
    const frl_dims from = with_leading_axes(side, frl_input(reshape, 0));
    const frl_dims to = with_leading_axes(side, reshape->outputs[0]);
    return frl_reshape_to(
        frl_make_with(FRL_OP_BROADCAST, side, FRL_ATTR_SHAPE, (size_t)from.rank, from.dims), &to);
}

static bool split_elementwise(splitter *self, region at, const frl_layer *layer, frl_tensor **sides)
{
    frl_tensor *inputs[SIDES][3];
    if (layer->op != FRL_OP_UNARY && layer->op != FRL_OP_BINARY && layer->op != FRL_OP_CLAMP &&
        layer->op != FRL_OP_SELECT && layer->op != FRL_OP_CAST)
        return false;
    for (size_t i = 0; i < layer->input_count; i++) {
        if (!split(self, operand_of(at, layer, i), sides))
            return false;
        inputs[EARLIER][i] = sides[EARLIER];
        inputs[LATER][i] = sides[LATER];
    }
    /* A recipe may be of another graph. */
    for (int side = 0; self->builds && side < SIDES; side++) {
        frl_layer *copy = frl_layer_begin(self->graph, layer->op, layer->input_count, inputs[side]);
        frl_layer_copy_attributes(copy, layer);
        sides[side] = frl_end_like(copy, at.tensor);
    }
    return true;
}

static bool split(splitter *self, region at, frl_tensor **sides)
{
    if (++self->visits > MOST_VISITS || frl_is_quantised(at.tensor))
        return false;
    if (!is_square(at.tensor)) {
        sides[EARLIER] = sides[LATER] = self->builds ? crop(self, at) : NULL;
        return true;
    }
    const frl_layer *layer = definition_of(at.tensor);
    triangle found;
    if (find_stored_triangle(self, at, &found) ||
        (layer && find_compared_triangle(self, at, layer, &found)))
        return split_triangle(self, found, at.tensor->type, sides);
    if (!layer)
        return false;
    if (!follow_move(layer, &at))
        return split_elementwise(self, at, layer, sides);
    if (!split(self, at, sides))
        return false;
    for (int side = 0; layer->op == FRL_OP_RESHAPE && side < SIDES; side++)
        sides[side] = regroup(sides[side], layer);
    return true;
}

/* ---- The layer ---- */

static bool split_masks(splitter *self, const frl_layer *layer, frl_tensor **inputs)
{
    self->visits = 0;
    for (size_t i = FRL_ATTENTION_MASK; i < layer->input_count; i++) {
        frl_tensor *sides[SIDES] = {0};
        if (frl_input(layer, i) && !split(self, (region){frl_input(layer, i)}, sides))
            return false;
        inputs[i] = sides[EARLIER];
        inputs[i - FRL_ATTENTION_MASK + FRL_ATTENTION_LATER_MASK] = sides[LATER];
    }
    return self->has_diagonal;
}

bool frl_recognise_causal_mask(frl_layer *layer)
{
    frl_tensor *inputs[FRL_ATTENTION_LATER_REPLACES + 1] = {frl_input(layer, FRL_ATTENTION_QUERIES),
                                                            frl_input(layer, FRL_ATTENTION_KEYS),
                                                            frl_input(layer, FRL_ATTENTION_VALUES)};
    splitter self = {layer->graph, dim_from_end(inputs[FRL_ATTENTION_QUERIES], 2),
                     dim_from_end(inputs[FRL_ATTENTION_KEYS], 2)};
    if (frl_layer_int(layer, FRL_ATTR_CAUSAL) || !frl_input(layer, FRL_ATTENTION_MASK) ||
        FRL_MAX(self.queries, self.keys) > LAST_POSITION || !split_masks(&self, layer, inputs))
        return false;
    self.builds = true;
    split_masks(&self, layer, inputs);

    for (size_t i = FRL_ATTENTION_MASK; i < FRL_COUNT_OF(inputs); i++) {
        const double fallback = i == FRL_ATTENTION_LATER_MASK ? -INFINITY : 0;
        double value;
        if (frl_constant_scalar(inputs[i], &value) && value == fallback)
            inputs[i] = NULL;
    }
    frl_layer *causal = frl_layer_begin_like(layer, FRL_COUNT_OF(inputs), inputs);
    frl_layer_set_int(causal, FRL_ATTR_CAUSAL, true);
    frl_layer_set_int(causal, FRL_ATTR_DIAGONAL, self.diagonal - (self.keys - self.queries));
    return frl_replace(layer, frl_layer_end(causal));
}
