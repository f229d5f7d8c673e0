/* Matrices of a few bits, with a scale for each block of a row, and quantising what such
 * weights multiply. */
#include <math.h>

#include "graph/edit.h"
#include "graph/rules/operands.h"
#include "numerics/blocks.h"

bool frl_compressed_types(frl_layer *layer)
{
    const frl_tensor *values = frl_input(layer, 0);
    const frl_tensor *scales = frl_input(layer, 1);
    const frl_tensor *zero_points = frl_input(layer, 2);
    frl_tensor *y = layer->outputs[0];
    if (y->type == FRL_TYPE_UNKNOWN)
        y->type = scales->type;
    if (values->type != FRL_UINT8)
        return frl_layer_fail(layer, "the packed values are %s but must be uint8",
                              frl_type_name(values->type));
    if (zero_points && zero_points->type != FRL_UINT8 && !frl_type_is_float(zero_points->type))
        return frl_layer_fail(layer, "the zero points are %s but must be uint8 or floats",
                              frl_type_name(zero_points->type));
    return frl_check_domain(layer, scales, "the scale", FRL_ON_FLOATS) &&
           frl_check_domain(layer, y, "the output", FRL_ON_FLOATS);
}

static bool check_part(const frl_layer *layer, size_t index, const char *role, int64_t width)
{
    const frl_tensor *part = frl_input(layer, index);
    const int64_t rows = frl_input(layer, 0)->dims[0];
    if (part->rank == 2 && part->dims[0] == rows && part->dims[1] == width)
        return true;
    return frl_layer_fail(layer,
                          "the %s are %s, but rows of %" PRId64 " values of %" PRId64
                          " bits in blocks of %" PRId64 " need %" PRId64 "x%" PRId64,
                          role, FRL_SHAPE_OF(part), frl_layer_int(layer, FRL_ATTR_COUNT),
                          frl_layer_int(layer, FRL_ATTR_BITS), frl_layer_int(layer, FRL_ATTR_BLOCK),
                          rows, width);
}

static bool check_parts(const frl_layer *layer)
{
    const int bits = (int)frl_layer_int(layer, FRL_ATTR_BITS);
    const size_t block = (size_t)frl_layer_int(layer, FRL_ATTR_BLOCK);
    const size_t blocks = frl_divide_up((size_t)frl_layer_int(layer, FRL_ATTR_COUNT), block);
    const frl_tensor *zero_points = frl_input(layer, 2);
    const bool packs_zero_points = zero_points && zero_points->type == FRL_UINT8;
    const size_t zero_width = packs_zero_points ? frl_field_bytes(blocks, bits) : blocks;
    return frl_check_rank(layer, frl_input(layer, 0), "the packed values", 2, 2) &&
           check_part(layer, 0, "packed values", (int64_t)frl_field_bytes(blocks * block, bits)) &&
           check_part(layer, 1, "scales", (int64_t)blocks) &&
           (!zero_points || check_part(layer, 2, "zero points", (int64_t)zero_width));
}

static void resolve_int8_input(frl_layer *layer)
{
    const frl_quantise_inputs option = layer->graph->builder->resolver->quantise_inputs;
    const bool is_asked = frl_layer_int(layer, FRL_ATTR_INT8_INPUT);
    if (option == FRL_QUANTISE_ALWAYS || (option == FRL_QUANTISE_AS_ASKED && is_asked))
        frl_layer_set_int(layer, FRL_ATTR_INT8_INPUT, 1);
    else
        frl_layer_unset(layer, FRL_ATTR_INT8_INPUT);
}

bool frl_compressed_resolve(frl_layer *layer)
{
    const int64_t bits = frl_layer_int(layer, FRL_ATTR_BITS);
    const int64_t block = frl_layer_int(layer, FRL_ATTR_BLOCK);
    const int64_t depth = frl_layer_int(layer, FRL_ATTR_COUNT);
    if (bits != 2 && bits != 4 && bits != 8)
        return frl_layer_fail(layer, "bits is %" PRId64 " but must be 2, 4 or 8", bits);
    if (block < 1 || block > INT32_MAX || depth < 1 || depth > INT32_MAX)
        return frl_layer_fail(layer,
                              "rows have %" PRId64 " values in blocks of %" PRId64
                              ", but both must be from 1 to %d",
                              depth, block, INT32_MAX);
    if (!check_parts(layer))
        return false;
    resolve_int8_input(layer);
    return frl_give_shape(layer, 0, &(frl_dims){2, {frl_input(layer, 0)->dims[0], depth}});
}

/* ---- Products whose input is quantised at run time ---- */

static frl_tensor *bound_of(frl_function function, frl_tensor *x, double least, double most)
{
    return frl_make_clamp(frl_make_reduce(function, x, 0, NULL, false), least, most);
}

static frl_tensor *rounded_quotient(frl_tensor *x, frl_tensor *scale)
{
    return frl_make_unary(FRL_FN_ROUND, frl_make_binary(FRL_FN_DIV, x, scale));
}

frl_dynamic_bytes frl_make_dynamic_bytes(frl_tensor *x)
{
    frl_tensor *least = bound_of(FRL_FN_MIN, x, -INFINITY, 0);
    frl_tensor *width = frl_make_binary(FRL_FN_SUB, bound_of(FRL_FN_MAX, x, 0, INFINITY), least);
    frl_tensor *scale = frl_make_binary_by(FRL_FN_DIV, width, UINT8_MAX);
    if (!scale)
        return (frl_dynamic_bytes){0};
    scale = frl_make_select(frl_make_binary_by(FRL_FN_EQUAL, scale, 0),
                            frl_make_scalar(scale->graph, scale->type, 1), scale);
    frl_tensor *zero =
        frl_make_cast(rounded_quotient(frl_make_unary(FRL_FN_NEG, least), scale), FRL_UINT8);
    frl_tensor *values =
        frl_make_binary(FRL_FN_ADD, rounded_quotient(x, scale), frl_make_cast(zero, FRL_FLOAT32));
    return (frl_dynamic_bytes){frl_make_cast(values, FRL_UINT8), scale, zero};
}

bool frl_check_dynamic(const frl_layer *layer)
{
    const frl_type type = frl_input(layer, 0)->type;
    return !frl_layer_int(layer, FRL_ATTR_DYNAMIC_INPUT) || type == FRL_FLOAT32 ||
           frl_layer_fail(layer, "the input is %s but dynamic_input takes float32",
                          frl_type_name(type));
}

bool frl_dynamic_decompose(frl_layer *layer, frl_tensor **results)
{
    if (!frl_layer_int(layer, FRL_ATTR_DYNAMIC_INPUT))
        return false;
    const frl_dynamic_bytes bytes = frl_make_dynamic_bytes(frl_input(layer, 0));
    frl_tensor *steps = frl_make_binary(FRL_FN_SUB, frl_make_cast(bytes.values, FRL_FLOAT32),
                                        frl_make_cast(bytes.zero, FRL_FLOAT32));
    frl_tensor *inputs[] = {frl_make_binary(FRL_FN_MUL, steps, bytes.scale), frl_input(layer, 1),
                            frl_input(layer, 2)};
    frl_layer *plain = frl_begin_again(layer, inputs);
    if (!plain)
        return false;
    frl_layer_unset(plain, FRL_ATTR_DYNAMIC_INPUT);
    return frl_expand_to(results, frl_end_like(plain, layer->outputs[0]));
}

bool frl_dynamic_expand(frl_layer *layer, frl_tensor **results)
{
    if (!frl_layer_int(layer, FRL_ATTR_DYNAMIC_INPUT) ||
        layer->graph->builder->resolver->quantise_inputs == FRL_QUANTISE_NEVER)
        frl_layer_unset(layer, FRL_ATTR_DYNAMIC_INPUT);
    /* Constants are folded by kernels that know only the parts. */
    return frl_input(layer, 0)->is_constant && frl_dynamic_decompose(layer, results);
}

bool frl_dequantise_resolve(frl_layer *layer)
{
    const frl_tensor *x = frl_input(layer, 0);
    if (x->is_constant && frl_type_size(x->type) == 1)
        resolve_int8_input(layer);
    else
        frl_layer_unset(layer, FRL_ATTR_INT8_INPUT);
    return frl_convert_resolve(layer);
}
