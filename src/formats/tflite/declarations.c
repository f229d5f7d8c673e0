/* What the file says of its subgraphs, tensors and signatures, for metadata.h. */
#include "graph/declarations.h"
#include "formats/tflite/decode.h"
#include "formats/tflite/schema.h"

static void *allocate(frl_lite_decoder *decoder, size_t count, size_t size)
{
    return frl_lite_allocate(decoder, decoder->lasting, count, size);
}

/* The decoded ones serve, unless they are not used or may have been altered. */
static void read_scales(frl_lite_decoder *decoder, frl_flat_table table,
                        const frl_quantisation *decoded, frl_declared_tensor *tensor)
{
    frl_flat_vector stored = frl_flat_list(table, QUANTISATION_SCALES, 4);
    if (!stored.count)
        return;
    tensor->scale_count = stored.count;
    tensor->scale_axis = (int)frl_flat_int(table, QUANTISATION_AXIS, 4, 0);
    tensor->scales = decoded->scales;
    tensor->zero_points = decoded->zero_points;
    if (decoded->count == stored.count &&
        !memcmp(decoded->scales, stored.bytes, stored.count * sizeof(float)))
        return;
    frl_flat_vector stored_zeros = frl_flat_list(table, QUANTISATION_ZERO_POINTS, 8);
    float *scales = allocate(decoder, stored.count, sizeof *scales);
    int32_t *zeros = allocate(decoder, stored.count, sizeof *zeros);
    for (size_t i = 0; scales && zeros && i < stored.count; i++) {
        scales[i] = frl_flat_float_at(stored, i);
        if (stored_zeros.count)
            zeros[i] = (int32_t)frl_flat_int_at(stored_zeros, FRL_MIN(i, stored_zeros.count - 1));
    }
    tensor->scales = scales;
    tensor->zero_points = zeros;
}

static frl_declared_tensor read_tensor(frl_lite_decoder *decoder, frl_flat_table table,
                                       const frl_lite_tensor *decoded)
{
    size_t rank = (size_t)decoded->declared.rank - decoded->is_complex;
    int64_t *example = allocate(decoder, decoded->open_axes ? 2 * rank : rank, sizeof *example);
    int64_t *dims = example && decoded->open_axes ? example + rank : example;
    for (size_t i = 0; example && i < rank; i++) {
        example[i] = decoded->declared.dims[i];
        dims[i] = decoded->open_axes >> i & 1 ? FRL_OPEN : example[i];
    }
    frl_declared_tensor tensor = {
        .size = sizeof tensor,
        .name = decoded->declared.name,
        .type_code = (int)frl_flat_unsigned(table, TENSOR_TYPE, 1),
        .rank = (int)rank,
        .dims = dims,
        .example_dims = example,
        .is_variable = decoded->is_variable,
    };
    read_scales(decoder, frl_flat_child(table, TENSOR_QUANTISATION),
                &decoded->declared.quantisation, &tensor);
    return tensor;
}

static const size_t *indices_of(frl_lite_decoder *decoder, frl_lite_ints list)
{
    size_t *indices = allocate(decoder, list.count, sizeof *indices);
    for (size_t i = 0; indices && i < list.count; i++)
        indices[i] = (size_t)list.values[i];
    return indices;
}

static frl_graph_declaration read_subgraph(frl_lite_decoder *decoder, frl_flat_table table,
                                           const frl_lite_subgraph *decoded)
{
    frl_flat_vector tables = frl_flat_list(table, SUBGRAPH_TENSORS, 4);
    frl_declared_tensor *tensors = allocate(decoder, decoded->tensor_count, sizeof *tensors);
    for (size_t i = 0; tensors && i < decoded->tensor_count; i++)
        tensors[i] = read_tensor(decoder, frl_flat_table_at(tables, i), &decoded->tensors[i]);
    frl_declared_graph graph = {
        .size = sizeof graph,
        .name = frl_flat_string(table, SUBGRAPH_NAME),
        .description = "",
        .tensor_count = decoded->tensor_count,
        .input_count = decoded->inputs.count,
        .inputs = indices_of(decoder, decoded->inputs),
        .output_count = decoded->outputs.count,
        .outputs = indices_of(decoder, decoded->outputs),
    };
    return (frl_graph_declaration){graph, tensors};
}

/* Returns how many name a tensor of the subgraph. */
static size_t read_ports(frl_lite_decoder *decoder, frl_flat_vector ports, size_t tensor_count,
                         const char *const **all_names, const size_t **all_tensors)
{
    const char **names = allocate(decoder, ports.count, sizeof *names);
    size_t *tensors = allocate(decoder, ports.count, sizeof *tensors);
    size_t count = 0;
    for (size_t i = 0; names && tensors && i < ports.count; i++) {
        frl_flat_table port = frl_flat_table_at(ports, i);
        names[count] = frl_flat_string(port, PORT_NAME);
        tensors[count] = (size_t)frl_flat_unsigned(port, PORT_TENSOR, 4);
        count += tensors[count] < tensor_count;
    }
    *all_names = names;
    *all_tensors = tensors;
    return count;
}

static frl_declared_signature read_signature(frl_lite_decoder *decoder, frl_flat_table table,
                                             const frl_lite_model *records, size_t index)
{
    const frl_lite_signature *decoded = &records->signatures[index];
    size_t tensor_count = records->subgraphs[decoded->subgraph].tensor_count;
    frl_declared_signature signature = {sizeof signature, decoded->name, decoded->subgraph};
    signature.input_count = read_ports(decoder, frl_flat_list(table, SIGNATURE_INPUTS, 4),
                                       tensor_count, &signature.input_names, &signature.inputs);
    signature.output_count = read_ports(decoder, frl_flat_list(table, SIGNATURE_OUTPUTS, 4),
                                        tensor_count, &signature.output_names, &signature.outputs);
    return signature;
}

frl_error *frl_lite_keep_declarations(frl_lite_decoder *decoder, const frl_lite_model *records,
                                      frl_model *model)
{
    frl_flat_table root = frl_flat_root(&decoder->file);
    frl_flat_vector subgraphs = frl_flat_list(root, MODEL_SUBGRAPHS, 4);
    frl_flat_vector defined = frl_flat_list(root, MODEL_SIGNATURES, 4);
    frl_declarations *all = allocate(decoder, 1, sizeof *all);
    frl_graph_declaration *graphs = allocate(decoder, subgraphs.count, sizeof *graphs);
    frl_declared_signature *signatures = allocate(decoder, defined.count, sizeof *signatures);
    if (!all || !graphs || !signatures)
        return decoder->error;
    for (size_t i = 0; i < subgraphs.count; i++)
        graphs[i] = read_subgraph(decoder, frl_flat_table_at(subgraphs, i), &records->subgraphs[i]);
    for (size_t i = 0; i < defined.count; i++)
        signatures[i] = read_signature(decoder, frl_flat_table_at(defined, i), records, i);
    *all = (frl_declarations){FRL_NO_METADATA, subgraphs.count, graphs, defined.count, signatures};
    all->metadata.description = frl_flat_string(root, MODEL_DESCRIPTION);
    model->declarations = all;
    return decoder->error;
}
