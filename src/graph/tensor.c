#include <math.h>

#include "base/checksum.h"
#include "base/limits.h"
#include "graph/graph.h"

frl_tensor *frl_tensor_new(frl_graph *graph, frl_type type)
{
    frl_tensor *tensor =
        frl_graph_failed(graph) ? NULL : frl_graph_allocate(graph, 1, sizeof *tensor);
    if (!tensor)
        return NULL;
    tensor->graph = graph;
    tensor->id = graph->tensor_count++;
    tensor->name = "";
    tensor->type = type;
    tensor->rank = FRL_OPEN;
    tensor->buffer_kind = FRL_SOURCE_HOST;
    return tensor;
}

frl_tensor *frl_tensor_like(frl_graph *graph, const frl_tensor *like)
{
    frl_tensor *tensor = frl_tensor_new(graph, like->type);
    if (!tensor)
        return NULL;
    tensor->name = like->name;
    tensor->quantisation = like->quantisation;
    tensor->exactness = like->exactness;
    tensor->rank = like->rank;
    memcpy(tensor->dims, like->dims, sizeof tensor->dims);
    frl_dense_strides(tensor, 1, tensor->strides);
    return tensor;
}

static bool can_change(const frl_tensor *tensor)
{
    return tensor && !frl_graph_failed(tensor->graph);
}

void frl_tensor_set_name(frl_tensor *tensor, const char *name)
{
    if (can_change(tensor))
        tensor->name = frl_graph_string(tensor->graph, name);
}

void frl_tensor_set_type(frl_tensor *tensor, frl_type type)
{
    if (!can_change(tensor))
        return;
    if (!frl_type_size(type) && type != FRL_TYPE_UNKNOWN)
        frl_graph_fail(tensor->graph, FRL_ERROR_ARGUMENT, "%d is not a type", type);
    else if (tensor->is_constant && type != tensor->type)
        frl_graph_fail(tensor->graph, FRL_ERROR_ARGUMENT, "a constant's type cannot be changed");
    else
        tensor->type = type;
}

frl_error *frl_shape_bytes(frl_type type, int rank, const int64_t *dims, size_t *bytes)
{
    if (rank > FRL_MAX_RANK)
        return frl_error_create(FRL_ERROR_UNSUPPORTED, "a tensor has %d axes, and the limit is %d",
                                rank, FRL_MAX_RANK);
    if (rank < FRL_OPEN || (rank > 0 && !dims))
        return frl_error_create(FRL_ERROR_ARGUMENT, "a shape of rank %d has no dimensions", rank);
    uint64_t size = FRL_MAX(frl_type_size(type), 1);
    bool empty = rank == FRL_OPEN;
    for (int axis = 0; axis < rank; axis++) {
        if (dims[axis] < FRL_OPEN)
            return frl_error_create(FRL_ERROR_MODEL, "the shape %s has a negative dimension",
                                    frl_shape_text_of(rank, dims).text);
        empty |= dims[axis] <= 0;
        if (!frl_checked_mul(size, FRL_MAX(dims[axis], 1), &size) || size > FRL_MAX_TENSOR_BYTES)
            return frl_error_create(FRL_ERROR_LIMIT,
                                    "a tensor of %s %s is over the limit of %d GiB",
                                    frl_type_name(type), frl_shape_text_of(rank, dims).text,
                                    (int)(FRL_MAX_TENSOR_BYTES >> 30));
    }
    *bytes = empty ? 0 : (size_t)size;
    return NULL;
}

void frl_dense_strides(const frl_tensor *tensor, size_t row_alignment, int64_t *strides)
{
    size_t element = FRL_MAX(frl_type_size(tensor->type), 1);
    int64_t stride = 1;
    for (int axis = tensor->rank - 1; axis >= 0; axis--) {
        strides[axis] = stride;
        stride *= FRL_MAX(tensor->dims[axis], 1);
        if (axis == tensor->rank - 1 && row_alignment > element)
            stride = (int64_t)frl_round_up((size_t)stride, row_alignment / element);
    }
}

void frl_tensor_set_shape(frl_tensor *tensor, int rank, const int64_t *dims)
{
    if (!can_change(tensor))
        return;
    size_t bytes = 0;
    frl_error *error = frl_shape_bytes(tensor->type, rank, dims, &bytes);
    if (!error && tensor->is_constant && bytes != frl_tensor_bytes(tensor))
        error = frl_error_create(FRL_ERROR_ARGUMENT, "a constant's size cannot be changed");
    if (error) {
        frl_graph_fail_with(tensor->graph, error);
        return;
    }
    tensor->rank = rank;
    for (int axis = 0; axis < rank; axis++)
        tensor->dims[axis] = dims[axis];
    frl_dense_strides(tensor, 1, tensor->strides);
}

static bool check_scales(const frl_tensor *tensor, const frl_quantisation *scales)
{
    frl_graph *graph = tensor->graph;
    if (frl_type_size(tensor->type) && !frl_type_is_integer(tensor->type))
        return frl_graph_fail(graph, FRL_ERROR_MODEL, "tensor '%s' has a scale but is %s",
                              tensor->name, frl_type_name(tensor->type));
    int axis = scales->axis;
    bool misfit = axis < 0 || axis >= FRL_MAX_RANK ||
                  (frl_tensor_has_shape(tensor) &&
                   (axis >= tensor->rank || (size_t)tensor->dims[axis] != scales->count));
    if (scales->count > 1 && misfit)
        return frl_graph_fail(graph, FRL_ERROR_MODEL,
                              "tensor '%s' has %zu scales along axis %d but its shape is %s",
                              tensor->name, scales->count, axis, FRL_SHAPE_OF(tensor));
    bool is_typed = frl_type_size(tensor->type);
    int64_t least = is_typed ? frl_type_min(tensor->type) : INT32_MIN;
    int64_t most = is_typed ? frl_type_max(tensor->type) : INT32_MAX;
    for (size_t i = 0; i < scales->count; i++) {
        int32_t zero = scales->zero_points ? scales->zero_points[i] : 0;
        if (!isfinite(scales->scales[i]) || scales->scales[i] < 0)
            return frl_graph_fail(graph, FRL_ERROR_MODEL, "tensor '%s' has the scale %g",
                                  tensor->name, scales->scales[i]);
        if (zero < least || zero > most)
            return frl_graph_fail(graph, FRL_ERROR_MODEL,
                                  "tensor '%s' is %s but its zero point is %d", tensor->name,
                                  frl_type_name(tensor->type), zero);
    }
    return true;
}

void frl_tensor_set_scales(frl_tensor *tensor, int axis, size_t count, const float *scales,
                           const int32_t *zero_points)
{
    if (!can_change(tensor))
        return;
    if (count <= 1)
        axis = 0;
    else if (axis < 0 && tensor->rank > 0)
        axis += tensor->rank;
    if (count && !check_scales(tensor, &(frl_quantisation){count, axis, scales, zero_points}))
        return;
    frl_graph *graph = tensor->graph;
    frl_quantisation copy = {count, axis,
                             frl_graph_copy_bytes(graph, scales, count * sizeof *scales)};
    copy.zero_points = zero_points
                           ? frl_graph_copy_bytes(graph, zero_points, count * sizeof *zero_points)
                           : frl_graph_allocate(graph, count, sizeof *zero_points);
    if (copy.scales && copy.zero_points)
        tensor->quantisation = copy;
}

void frl_tensor_set_scale(frl_tensor *tensor, float scale, int32_t zero_point)
{
    frl_tensor_set_scales(tensor, 0, 1, &scale, &zero_point);
}

void frl_tensor_encode_like(frl_tensor *tensor, const frl_tensor *like)
{
    if (!tensor || !like)
        return;
    tensor->type = like->type;
    tensor->quantisation = like->quantisation;
}

bool frl_tensor_has_shape(const frl_tensor *tensor)
{
    for (int axis = 0; axis < tensor->rank; axis++) {
        if (tensor->dims[axis] < 0)
            return false;
    }
    return tensor->rank >= 0;
}

bool frl_same_shape(const frl_tensor *a, const frl_tensor *b)
{
    return a->rank == b->rank &&
           (a->rank <= 0 || !memcmp(a->dims, b->dims, (size_t)a->rank * sizeof *a->dims));
}

bool frl_same_quantisation(const frl_tensor *a, const frl_tensor *b)
{
    const frl_quantisation *p = &a->quantisation;
    const frl_quantisation *q = &b->quantisation;
    if (p->count != q->count || (p->count > 1 && p->axis != q->axis))
        return false;
    for (size_t i = 0; i < p->count; i++) {
        if (p->scales[i] != q->scales[i] || p->zero_points[i] != q->zero_points[i])
            return false;
    }
    return true;
}

const frl_tensor *frl_tensor_quantised_source(const frl_tensor *constant)
{
    const frl_layer *recipe = constant->is_constant ? constant->recipe : NULL;
    if (!recipe || recipe->op != FRL_OP_DEQUANTISE || constant->type != FRL_FLOAT32)
        return NULL;
    const frl_tensor *source = frl_input(recipe, 0);
    return frl_is_quantised(source) ? source : NULL;
}

bool frl_tensor_allows_int8_input(const frl_tensor *constant)
{
    return frl_tensor_quantised_source(constant) &&
           frl_layer_int(constant->recipe, FRL_ATTR_INT8_INPUT);
}

const frl_tensor *frl_tensor_narrow_source(const frl_tensor *constant)
{
    const frl_layer *recipe = constant->is_constant ? constant->recipe : NULL;
    if (!recipe || recipe->op != FRL_OP_CAST || constant->type != FRL_FLOAT32)
        return NULL;
    const frl_tensor *source = frl_input(recipe, 0);
    return source->type == FRL_FLOAT16 || source->type == FRL_BFLOAT16 ? source : NULL;
}

uint64_t frl_hash_encoding(uint64_t hash, const frl_tensor *tensor)
{
    const frl_quantisation *scales = &tensor->quantisation;
    hash = frl_hash_word(hash, (uint64_t)tensor->type << 8 | (uint64_t)scales->axis);
    if (!scales->count)
        return hash;
    hash = frl_hash_list(hash, scales->scales, scales->count * sizeof(float));
    return frl_hash_list(hash, scales->zero_points, scales->count * sizeof(int32_t));
}

const char *frl_tensor_name(const frl_tensor *tensor)
{
    return tensor->name;
}

frl_type frl_tensor_type(const frl_tensor *tensor)
{
    return tensor->type;
}

int frl_tensor_rank(const frl_tensor *tensor)
{
    return tensor->rank;
}

const int64_t *frl_tensor_dims(const frl_tensor *tensor)
{
    return tensor->dims;
}

const int64_t *frl_tensor_strides(const frl_tensor *tensor)
{
    return tensor->strides;
}

const char *frl_tensor_buffer_kind(const frl_tensor *tensor)
{
    return tensor->buffer_kind;
}

size_t frl_tensor_count(const frl_tensor *tensor)
{
    size_t count = tensor->rank >= 0;
    for (int axis = 0; axis < tensor->rank; axis++)
        count *= (size_t)FRL_MAX(tensor->dims[axis], 0);
    return count;
}

size_t frl_tensor_bytes(const frl_tensor *tensor)
{
    return frl_tensor_count(tensor) * frl_type_size(tensor->type);
}

size_t frl_tensor_scale_count(const frl_tensor *tensor)
{
    return tensor->quantisation.count;
}

int frl_tensor_scale_axis(const frl_tensor *tensor)
{
    return tensor->quantisation.axis;
}

float frl_tensor_scale(const frl_tensor *tensor, size_t index)
{
    size_t count = tensor->quantisation.count;
    index = count == 1 ? 0 : index;
    return index < count ? tensor->quantisation.scales[index] : 0;
}

int32_t frl_tensor_zero_point(const frl_tensor *tensor, size_t index)
{
    size_t count = tensor->quantisation.count;
    index = count == 1 ? 0 : index;
    return index < count ? tensor->quantisation.zero_points[index] : 0;
}

bool frl_tensor_is_constant(const frl_tensor *tensor)
{
    return tensor->is_constant;
}

const frl_layer *frl_tensor_producer(const frl_tensor *tensor)
{
    return tensor->producer;
}

size_t frl_tensor_use_count(const frl_tensor *tensor)
{
    return tensor->use_count;
}

const frl_layer *frl_tensor_user(const frl_tensor *tensor, size_t index)
{
    FRL_EACH_USE (use, tensor) {
        if (index-- == 0)
            return use->layer;
    }
    return NULL;
}
