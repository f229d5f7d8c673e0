/* A runner's inputs and outputs, as the caller sets, binds and reads them. */
#include <inttypes.h>

#include "runtime/frames/frames.h"
#include "runtime/running/runner.h"

typedef struct given {
    frl_type type;
    int rank;
    const int64_t *dims;
} given;

static bool fits(const frl_tensor *declared, int rank, const int64_t *dims)
{
    if (declared->rank == FRL_OPEN)
        return true;
    for (int axis = 0; rank == declared->rank && axis < rank; axis++) {
        if (declared->dims[axis] != FRL_OPEN && declared->dims[axis] != dims[axis])
            return false;
    }
    return rank == declared->rank;
}

/* The usual mistakes with pictures. */
static const char *hint_for(const frl_tensor *declared, given input)
{
    if (input.rank != 3 && input.rank != 4)
        return "";
    const int64_t batch = input.rank == 4 ? input.dims[0] : 1;
    const int64_t *d = input.dims + input.rank - 3;
    if (fits(declared, 4, (int64_t[]){batch, d[0], d[1], d[2]}))
        return input.rank == 3 ? "; it lacks the batch axis" : "";
    if (fits(declared, 4, (int64_t[]){batch, d[1], d[2], d[0]}))
        return "; the model takes channels last, and this has them first";
    if (fits(declared, 4, (int64_t[]){batch, d[2], d[0], d[1]}))
        return "; the model takes channels first, and this has them last";
    return "";
}

static frl_error *check_input(const frl_tensor *declared, given input, size_t *bytes)
{
    if (input.type != declared->type)
        return frl_error_create(FRL_ERROR_INPUT, "it must be %s but is %s",
                                frl_type_name(declared->type), frl_type_name(input.type));
    FRL_TRY(frl_error_recode(frl_shape_bytes(input.type, input.rank, input.dims, bytes),
                             FRL_ERROR_MODEL, FRL_ERROR_INPUT));
    bool open = input.rank == FRL_OPEN;
    for (int axis = 0; axis < input.rank; axis++)
        open |= input.dims[axis] == FRL_OPEN;
    if (open || !fits(declared, input.rank, input.dims))
        return frl_error_create(
            FRL_ERROR_INPUT, "its shape must be %s but is %s%s", FRL_SHAPE_OF(declared),
            frl_shape_text_of(input.rank, input.dims).text, hint_for(declared, input));
    return NULL;
}

static frl_error *about_input(const frl_runner *runner, size_t index, frl_error *error)
{
    const frl_tensor *input = frl_network_input(runner->network, index);
    if (error && input)
        error = frl_error_wrap(error, "input '%s'", input->name);
    return frl_model_wrap_error(runner->network->model, error);
}

static frl_error *no_such_port(const char *what, size_t index, size_t count)
{
    return frl_error_create(FRL_ERROR_ARGUMENT, "there is no %s %zu: the model has %zu", what,
                            index, count);
}

/* Checks an input and gives it its shape. It is left with no values, also if that fails, so that a
 * run cannot take the old ones for the new. */
static frl_error *reshape_input(frl_runner *runner, size_t index, given input, frl_value **value)
{
    const frl_network *network = runner->network;
    if (index >= network->input_count)
        return no_such_port("input", index, network->input_count);
    frl_runner_recover(runner);
    *value = &runner->values[network->program->inputs[index]];
    if ((*value)->buffer || (*value)->tensor.data != (*value)->own.handle)
        frl_runner_unbind(runner, true);
    (*value)->has_values = false;
    (*value)->tensor.data = (*value)->scattered = (*value)->buffer = NULL;

    size_t bytes = 0;
    FRL_TRY(check_input(frl_network_input(network, index), input, &bytes));
    frl_value_set_shape(*value, input.rank, input.dims);
    return NULL;
}

/* A mask that grows with a carried cache gets room for all its capacity at once. */
static frl_error *reserve_for_growth(frl_runner *runner, size_t index, frl_value *value)
{
    const frl_tensor *declared = frl_network_input(runner->network, index);
    const size_t bytes = frl_tensor_bytes(&value->tensor);
    if (bytes <= value->own.bytes || declared->rank < 2 ||
        declared->dims[declared->rank - 1] != FRL_OPEN || !frl_runner_cache_capacity(runner))
        return NULL;
    const int64_t width = value->tensor.dims[declared->rank - 1];
    if (width <= (int64_t)frl_runner_cache_length(runner))
        return NULL;
    return frl_runner_grow_sparse(
        runner, &value->own, bytes / (size_t)width * (size_t)frl_cache_capacity_for(runner, width));
}

static frl_error *give_input(frl_runner *runner, size_t index, given input, const void *data,
                             bool copy)
{
    frl_value *value = NULL;
    FRL_TRY(reshape_input(runner, index, input, &value));
    size_t bytes = frl_tensor_bytes(&value->tensor);
    if (!data && bytes)
        return frl_error_create(FRL_ERROR_ARGUMENT, "its data is NULL");
    value->tensor.data = data;
    if (copy || !bytes) {
        frl_tensor from = value->tensor;
        FRL_TRY(reserve_for_growth(runner, index, value));
        FRL_TRY(frl_value_assign(runner, value, &from));
        runner->set_bytes += bytes;
    }
    value->has_values = true;
    return NULL;
}

frl_error *frl_runner_set_input(frl_runner *runner, size_t index, frl_type type, int rank,
                                const int64_t *dims, const void *data)
{
    return about_input(runner, index,
                       give_input(runner, index, (given){type, rank, dims}, data, true));
}

frl_error *frl_runner_bind_input(frl_runner *runner, size_t index, frl_type type, int rank,
                                 const int64_t *dims, const void *data)
{
    return about_input(runner, index,
                       give_input(runner, index, (given){type, rank, dims}, data, false));
}

/* Values that are bound with strides. */
typedef struct scatter {
    const int64_t *strides;
    const void *data;
    size_t bytes;
} scatter;

static frl_error *check_scatter(const frl_tensor *tensor, scatter from, bool *is_packed)
{
    if (!from.data || !from.strides)
        return frl_error_create(FRL_ERROR_ARGUMENT, "its data or its strides are NULL");
    uint64_t reach = frl_type_size(tensor->type);
    bool is_countable = true;
    *is_packed = true;
    for (int axis = tensor->rank - 1; axis >= 0; axis--) {
        const int64_t stride = from.strides[axis];
        uint64_t step = 0;
        if (tensor->dims[axis] == 1)
            continue;
        if (stride <= 0)
            return frl_error_create(FRL_ERROR_INPUT, "axis %d has the stride %" PRId64, axis,
                                    stride);
        for (int other = 0; other < tensor->rank; other++) {
            const int64_t inner = from.strides[other];
            if (other != axis && tensor->dims[other] > 1 && inner > 0 && inner <= stride &&
                inner > (stride - 1) / (tensor->dims[other] - 1))
                return frl_error_create(FRL_ERROR_INPUT,
                                        "the stride of axis %d is %" PRId64
                                        ", which is too small for the %" PRId64
                                        " values of axis %d",
                                        axis, stride, tensor->dims[other], other);
        }
        *is_packed &= stride == tensor->strides[axis];
        is_countable &= frl_checked_mul(stride, tensor->dims[axis] - 1, &step) &&
                        frl_checked_mul(step, frl_type_size(tensor->type), &step) &&
                        frl_checked_add(reach, step, &reach);
    }
    if (!is_countable || reach > from.bytes)
        return frl_error_create(FRL_ERROR_INPUT,
                                "its strides reach over %" PRIu64 " bytes, but there are %zu",
                                is_countable ? reach : UINT64_MAX, from.bytes);
    return NULL;
}

static frl_error *give_scattered(frl_runner *runner, size_t index, given input, scatter from)
{
    frl_value *value = NULL;
    FRL_TRY(reshape_input(runner, index, input, &value));
    const size_t bytes = frl_tensor_bytes(&value->tensor);
    bool is_packed = true;
    if (bytes)
        FRL_TRY(check_scatter(&value->tensor, from, &is_packed));
    if (is_packed)
        return give_input(runner, index, input, from.data, false);
    FRL_TRY(frl_value_reserve(runner, value, bytes, 0));
    for (int axis = 0; axis < input.rank; axis++)
        value->scattered_strides[axis] = input.dims[axis] > 1 ? from.strides[axis] : 0;
    value->scattered = from.data;
    value->tensor.data = value->own.handle;
    value->has_values = true;
    return NULL;
}

frl_error *frl_runner_bind_input_strided(frl_runner *runner, size_t index, frl_type type, int rank,
                                         const int64_t *dims, const int64_t *strides,
                                         const void *data, size_t bytes)
{
    return about_input(
        runner, index,
        give_scattered(runner, index, (given){type, rank, dims}, (scatter){strides, data, bytes}));
}

frl_error *frl_gather_inputs(frl_runner *runner)
{
    const frl_network *network = runner->network;
    const frl_kind *host = network->kinds.items;
    for (size_t i = 0; i < network->input_count; i++) {
        const frl_value *value = &runner->values[network->program->inputs[i]];
        if (!value->scattered)
            continue;
        FRL_TRY(
            frl_transfer(&value->tensor,
                         (frl_operand){host, (void *)value->scattered, 0, value->scattered_strides},
                         (frl_operand){host, value->own.handle, 0, value->tensor.strides}));
        runner->io_copied_bytes += frl_tensor_bytes(&value->tensor);
    }
    return NULL;
}

frl_error *frl_runner_set_shape(frl_runner *runner, size_t index, int rank, const int64_t *dims)
{
    const frl_tensor *declared = frl_network_input(runner->network, index);
    given input = {declared ? declared->type : FRL_TYPE_UNKNOWN, rank, dims};
    frl_value *value = NULL;
    return about_input(runner, index, reshape_input(runner, index, input, &value));
}

static void *host_address(const frl_buffer *buffer)
{
    return frl_kind_is_host(buffer->memory.kind) ? buffer->memory.handle : NULL;
}

static frl_error *give_buffer(frl_runner *runner, size_t index, given input, frl_buffer *buffer)
{
    frl_value *value = NULL;
    FRL_TRY(reshape_input(runner, index, input, &value));
    const bool is_frame = frl_find_frame(runner->network, index, &(size_t){0});
    FRL_TRY(frl_buffer_in(buffer, runner->network, &value->tensor, is_frame, &buffer));
    size_t bytes = frl_kind_bytes(buffer->memory.kind, &value->tensor);
    if (bytes > buffer->memory.bytes)
        return frl_error_create(FRL_ERROR_INPUT, "it takes %zu bytes, but the buffer has %zu",
                                bytes, buffer->memory.bytes);
    value->buffer = buffer;
    value->tensor.data = host_address(buffer);
    value->has_values = true;
    return NULL;
}

frl_error *frl_runner_bind_input_buffer(frl_runner *runner, size_t index, frl_type type, int rank,
                                        const int64_t *dims, frl_buffer *buffer)
{
    return about_input(runner, index,
                       give_buffer(runner, index, (given){type, rank, dims}, buffer));
}

static frl_error *bind_output(frl_runner *runner, size_t index, void *data, size_t capacity,
                              frl_buffer *buffer)
{
    const frl_network *network = runner->network;
    if (index >= network->output_count)
        return no_such_port("output", index, network->output_count);
    frl_runner_recover(runner);
    frl_value *value = &runner->values[network->program->outputs[index]];
    if (value->bound || value->buffer)
        frl_runner_unbind(runner, true);
    value->bound = data;
    value->capacity = capacity;
    value->buffer = buffer;
    return NULL;
}

frl_error *frl_runner_bind_output(frl_runner *runner, size_t index, void *data, size_t capacity)
{
    return bind_output(runner, index, data, capacity, NULL);
}

frl_error *frl_runner_bind_output_buffer(frl_runner *runner, size_t index, frl_buffer *buffer)
{
    const frl_tensor *output = frl_network_output(runner->network, index);
    if (!output)
        return no_such_port("output", index, runner->network->output_count);
    FRL_TRY(frl_buffer_in(buffer, runner->network, output, false, &buffer));
    if (buffer->source.is_read_only)
        return frl_error_create(FRL_ERROR_ARGUMENT, "a read-only buffer cannot take an output");
    return bind_output(runner, index, host_address(buffer), buffer->memory.bytes, buffer);
}

const frl_tensor *frl_runner_output(const frl_runner *runner, size_t index)
{
    const frl_network *network = runner->network;
    return index < network->output_count ? &runner->values[network->program->outputs[index]].tensor
                                         : NULL;
}
