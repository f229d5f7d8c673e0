/* The builder: names, operands and launches. */
#include "kernel.h"

#include <inttypes.h>
#include <stdarg.h>
#include <stdio.h>

#include "support/hash.h"

static const frl_cl_type types[] = {
    [FRL_FLOAT32] = {"float", "", "(float)"},
    [FRL_FLOAT16] = {"ushort", "from_half", "to_half"},
    [FRL_BFLOAT16] = {"ushort", "from_bfloat", "to_bfloat"},
    [FRL_INT8] = {"char", "", "(char)"},
    [FRL_UINT8] = {"uchar", "", "(uchar)"},
    [FRL_INT16] = {"short", "", "(short)"},
    [FRL_UINT16] = {"ushort", "", "(ushort)"},
    [FRL_INT32] = {"int", "", "(int)"},
    [FRL_UINT32] = {"uint", "", "(uint)"},
    [FRL_INT64] = {"long", "", "(long)"},
    [FRL_BOOL] = {"uchar", "", "to_bool"},
};

const frl_cl_type *frl_cl_type_of(frl_type type)
{
    return (size_t)type < FRL_COUNT_OF(types) && types[type].name ? &types[type] : NULL;
}

frl_type frl_cl_bits_of(const frl_tensor *tensor)
{
    static const frl_type by_size[] = {
        [1] = FRL_UINT8, [2] = FRL_UINT16, [4] = FRL_UINT32, [8] = FRL_INT64};
    return by_size[frl_cl_element_size(tensor)];
}

/* ---- Tensors ---- */

int64_t frl_cl_span(const frl_tensor *tensor, int first, int end)
{
    int64_t span = 1;
    for (int axis = first; axis < end; axis++)
        span *= frl_tensor_dims(tensor)[axis];
    return span;
}

static size_t alignment_of(const frl_tensor *tensor, size_t elements)
{
    const size_t size = frl_cl_element_size(tensor);
    const size_t bytes = elements * size | FRL_CL_ALIGNMENT;
    return (bytes & -bytes) >= 4 * size ? bytes & -bytes : 0;
}

size_t frl_cl_wanted_alignment(const frl_cl *cl, const frl_tensor *tensor)
{
    return cl->specialises ? alignment_of(tensor, (size_t)frl_cl_last_dim(tensor)) : 0;
}

size_t frl_cl_row_alignment(const frl_cl *cl, const frl_tensor *tensor)
{
    size_t alignment = frl_cl_wanted_alignment(cl, tensor);
    const int64_t *strides = frl_tensor_strides(tensor);
    const int last = frl_tensor_rank(tensor) - 1;
    for (int axis = 0; axis < last; axis++) {
        if (frl_tensor_dims(tensor)[axis] > 1)
            alignment = FRL_MIN(alignment, alignment_of(tensor, (size_t)strides[axis]));
    }
    return alignment && strides[last] == 1 ? alignment : 0;
}

void frl_cl_add_axis(frl_cl_pattern *pattern, int64_t size, int64_t stride)
{
    if (size == 1)
        return;
    if (pattern->rank && pattern->strides[pattern->rank - 1] == size * stride)
        size *= pattern->dims[--pattern->rank];
    pattern->dims[pattern->rank] = size;
    pattern->strides[pattern->rank++] = stride;
}

frl_cl_pattern frl_cl_broadcast(const frl_tensor *tensor, const frl_tensor *shape, int skipped)
{
    frl_cl_pattern pattern = {0};
    const int lead = frl_tensor_rank(shape) - frl_tensor_rank(tensor);
    for (int axis = 0; axis < frl_tensor_rank(shape) - skipped; axis++) {
        const bool moves = axis >= lead && frl_tensor_dims(tensor)[axis - lead] > 1;
        frl_cl_add_axis(&pattern, frl_tensor_dims(shape)[axis],
                        moves ? frl_tensor_strides(tensor)[axis - lead] : 0);
    }
    return pattern;
}

/* ---- Names ---- */

void frl_cl_fail(frl_cl_builder *builder, frl_error *error)
{
    if (builder->error)
        frl_error_free(error);
    else
        builder->error = error;
}

void frl_cl_define(frl_cl_builder *builder, const char *format, ...)
{
    char line[256];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(line, sizeof line, format, arguments);
    va_end(arguments);
    frl_text_print(&builder->definitions, "#define %s\n", line);
}

static void add_argument(frl_cl_builder *builder, const char *name, frl_cl_argument argument)
{
    snprintf(argument.name, sizeof argument.name, "%s", name);
    if (builder->argument_count == FRL_CL_MOST_ARGUMENTS)
        frl_cl_fail(builder, frl_error_create(FRL_ERROR_LIMIT, "a kernel has too many arguments"));
    else
        builder->arguments[builder->argument_count++] = argument;
}

void frl_cl_value(frl_cl_builder *builder, const char *name, const char *type, const void *value,
                  size_t bytes)
{
    frl_text_print(&builder->parameters, ", %s %s", type, name);
    frl_cl_argument argument = {FRL_CL_VALUE, .bytes = bytes, .type = type};
    memcpy(argument.value, value, bytes);
    add_argument(builder, name, argument);
}

void frl_cl_float(frl_cl_builder *builder, const char *name, double value)
{
    frl_cl_value(builder, name, "float", &(float){(float)value}, sizeof(float));
}

void frl_cl_sizes(frl_cl_builder *builder, const char *name, size_t count, const int64_t *values)
{
    const char *type = count == 1 ? "int" : count == 2 ? "int2" : "int8";
    int32_t narrow[8] = {0};
    for (size_t i = 0; i < count; i++)
        narrow[i] = (int32_t)values[i];
    if (!builder->specialises) {
        frl_cl_value(builder, name, type, narrow, count * sizeof *narrow);
        return;
    }
    frl_text_print(&builder->definitions, "#define %s ((%s)(%d", name, type, narrow[0]);
    for (size_t i = 1; i < count; i++)
        frl_text_print(&builder->definitions, ", %d", narrow[i]);
    frl_text_print(&builder->definitions, "))\n");
}

void frl_cl_size(frl_cl_builder *builder, const char *name, int64_t value)
{
    frl_cl_sizes(builder, name, 1, &value);
}

void frl_cl_steady_size(frl_cl_builder *builder, const char *name, int64_t value)
{
    if (builder->cl->specialises)
        frl_cl_define(builder, "%s %" PRId64, name, value);
    else
        frl_cl_size(builder, name, value);
}

void frl_cl_set_pattern(frl_cl_builder *builder, const char *name, frl_cl_pattern pattern)
{
    int64_t dims[8] = {0};
    int64_t strides[8] = {0};
    for (int axis = 0; axis < pattern.rank; axis++) {
        dims[8 - pattern.rank + axis] = axis ? pattern.dims[axis] : 0;
        strides[8 - pattern.rank + axis] = pattern.strides[axis];
    }
    char full_name[32];
    snprintf(full_name, sizeof full_name, "%s_DIMS", name);
    frl_cl_sizes(builder, full_name, 8, dims);
    snprintf(full_name, sizeof full_name, "%s_STRIDES", name);
    frl_cl_sizes(builder, full_name, 8, strides);
}

void frl_cl_value_type(frl_cl_builder *builder, const frl_tensor *like, const char *integer)
{
    frl_cl_define(builder, "IS_FLOAT %d", frl_cl_is_float(like));
    frl_cl_define(builder, "VALUE %s", frl_cl_is_float(like) ? "float" : integer);
}

/* ---- Operands ---- */

static void add_operand(frl_cl_builder *builder, const char *name, frl_type type,
                        frl_cl_argument argument)
{
    static const char *const pointers[2][2] = {{"const char *restrict ", "const char *"},
                                               {"char *restrict ", "char *"}};
    const frl_cl_type *stored = frl_cl_type_of(type);
    const bool writes = argument.source != FRL_CL_INPUT && argument.source != FRL_CL_CONSTANT;
    const char *qualifier = writes ? "" : "const ";
    argument.type = pointers[writes][builder->aliases];
    add_argument(builder, name, argument);
    frl_text_print(&builder->parameters, ", global %s%s_BUFFER, ulong %s_OFFSET", argument.type,
                   name, name);
    frl_cl_define(builder, "%s_DATA ((global %s%s *)(%s_BUFFER + %s_OFFSET))", name, qualifier,
                  stored->name, name, name);
    frl_cl_define(builder, "%s_TYPE %s", name, stored->name);
    frl_cl_define(builder, "%s_READ %s", name, stored->read);
    if (writes)
        frl_cl_define(builder, "%s_WRITE %s", name, stored->write);
}

void frl_cl_memory(frl_cl_builder *builder, const char *name, const frl_cl_buffer *constant,
                   frl_type type)
{
    add_operand(builder, name, type, (frl_cl_argument){FRL_CL_CONSTANT, .constant = constant});
}

void frl_cl_scratch(frl_cl_builder *builder, const char *name, frl_type type, size_t count)
{
    add_operand(builder, name, type, (frl_cl_argument){FRL_CL_SCRATCH});
    builder->job->scratch_bytes = FRL_MAX(builder->job->scratch_bytes, count * frl_type_size(type));
}

void frl_cl_fault(frl_cl_builder *builder)
{
    add_operand(builder, "FAULT", FRL_INT32, (frl_cl_argument){FRL_CL_FAULT});
    frl_cl_job *job = builder->job;
    if (!job->fault_mark)
        job->fault_mark = (int32_t)(builder->cl->fault_marks++ % INT32_MAX) + 1;
    frl_cl_value(builder, "FAULT_MARK", "int", &job->fault_mark, sizeof job->fault_mark);
}

void frl_cl_operand_as(frl_cl_builder *builder, const char *name, const frl_tensor *tensor,
                       frl_type type)
{
    if (frl_tensor_is_constant(tensor)) {
        frl_cl_memory(builder, name, frl_cl_upload(builder, tensor, NULL), type);
        return;
    }
    frl_cl_argument argument = {FRL_CL_INPUT};
    for (size_t i = 0; i < frl_layer_output_count(builder->whole); i++) {
        if (frl_layer_output(builder->whole, i) == tensor)
            argument = (frl_cl_argument){FRL_CL_OUTPUT, i};
    }
    while (argument.source == FRL_CL_INPUT &&
           argument.index + 1 < frl_layer_input_count(builder->whole) &&
           frl_layer_input(builder->whole, argument.index) != tensor)
        argument.index++;
    add_operand(builder, name, type, argument);
}

void frl_cl_operand(frl_cl_builder *builder, const char *name, const frl_tensor *tensor)
{
    frl_cl_operand_as(builder, name, tensor, frl_tensor_type(tensor));
}

void frl_cl_pass(frl_cl_builder *builder, size_t index, size_t count, size_t most)
{
    if (count > 1)
        frl_cl_scratch(builder, "BETWEEN", FRL_FLOAT32, FRL_MIN(count - 1, 2) * most);
    if (index) {
        frl_cl_size(builder, "FROM", (int64_t)((index - 1) % 2 * most));
        frl_cl_define(builder, "LOAD(at) BETWEEN_DATA[FROM + (at)]");
    } else {
        frl_cl_operand(builder, "X", frl_layer_input(builder->layer, 0));
        frl_cl_define(builder, "LOAD(at) GET(X, at)");
    }
    if (index + 1 == count) {
        frl_cl_finish(builder, 1);
        return;
    }
    frl_cl_size(builder, "TO", (int64_t)(index % 2 * most));
    frl_cl_define(builder, "FINISH(index, results) BETWEEN_DATA[TO + (index)] = *(results)");
}

/* ---- Launches ---- */

static void *keep(frl_cl_builder *builder, const void *bytes, size_t size)
{
    void *copy = builder->error ? NULL : frl_workload_allocate(builder->workload, size);
    if (!copy)
        frl_cl_fail(builder, frl_out_of_memory());
    return copy ? memcpy(copy, bytes, size) : NULL;
}

static void append_launch(frl_cl_builder *builder, const char *name, frl_cl_launch launch)
{
    const frl_text *text = &builder->definitions;
    launch.hash = frl_hash_bytes(0, launch.body, strlen(launch.body));
    launch.hash = frl_hash_bytes(launch.hash, text->characters, text->length);
    snprintf(launch.name, sizeof launch.name, "%s_%016" PRIx64, name, launch.hash);
    launch.definitions = keep(builder, text->characters, text->length + 1);
    launch.arguments =
        keep(builder, builder->arguments, launch.argument_count * sizeof(frl_cl_argument));
    frl_cl_launch **end = &builder->job->launches;
    while (*end)
        end = &(*end)->next;
    *end = keep(builder, &launch, sizeof launch);
    builder->job->launch_count += *end != NULL;
}

size_t frl_cl_group_size(const frl_cl_builder *builder, size_t on_nvidia)
{
    return FRL_MIN(FRL_CL_GROUP * (builder->cl->device.has_ptx ? on_nvidia : 1),
                   builder->job->most_items);
}

void frl_cl_add_launch(frl_cl_builder *builder, const char *name, const char *body, size_t items,
                       size_t group_size)
{
    if (!builder->parameters.failed)
        frl_text_print(&builder->definitions,
                       "#define KERNEL __attribute__((reqd_work_group_size(%zu, 1, 1))) "
                       "kernel void KERNEL_NAME(%s)\n",
                       group_size, builder->parameters.characters + strlen(", "));
    if (builder->parameters.failed || builder->definitions.failed)
        frl_cl_fail(builder, frl_out_of_memory());
    if (!builder->error && items)
        append_launch(builder, name,
                      (frl_cl_launch){.body = body,
                                      .groups = frl_divide_up(items, group_size),
                                      .group_size = group_size,
                                      .argument_count = builder->argument_count,
                                      .runs_alone = builder->runs_alone});
    builder->runs_alone = false;
    builder->definitions.length = builder->parameters.length = builder->argument_count = 0;
}

void frl_cl_launch_over(frl_cl_builder *builder, const char *name, const char *body, size_t count,
                        size_t lanes)
{
    /* So few work-items leave a large GPU waiting for its next group. */
    const size_t group_size = frl_cl_group_size(builder, 4);
    frl_cl_size(builder, "COUNT", (int64_t)count);
    frl_cl_add_launch(builder, name, body, count / lanes, group_size);
}
