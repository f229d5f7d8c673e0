/* Convolution and transposed convolution, as products. */
#include "backends/cpu/product/product.h"
#include "backends/cpu/product/winograd.h"

enum {
    /* More outputs for each channel fill enough of a product's vectors. */
    MOST_MULTIPLIER = 8
};

bool frl_cpu_conv_supports(const frl_cpu *cpu, const frl_layer *layer, frl_reason *reason)
{
    const frl_tensor *filter = frl_layer_input(layer, 1);
    if (!frl_tensor_is_constant(filter) && !frl_cpu_is_f32(filter))
        return frl_refuse(reason, "a filter that is not a constant must be float32");
    return frl_cpu_check_window(layer, reason) && frl_cpu_check_weighted(layer, 0, reason);
}

void frl_cpu_conv_needs(const frl_layer *whole, frl_needs *needs)
{
    const frl_tensor *filter = frl_layer_input(frl_cpu_member(whole, 0), 1);
    frl_cpu_weighted_needs(whole, needs);
    if (!frl_tensor_is_constant(filter))
        frl_needs_layout(needs, filter, FRL_LAYOUT_DENSE);
}

bool frl_cpu_prefers_depthwise(const frl_layer *layer)
{
    const frl_tensor *filter = frl_layer_input(layer, 1);
    if (frl_layer_op(layer) != FRL_OP_CONV || frl_tensor_rank(filter) != 4 ||
        frl_cpu_dim(filter, 3) != 1 || !frl_tensor_count(frl_layer_input(layer, 0)))
        return false;
    const size_t channels = frl_cpu_dim(frl_layer_input(layer, 0), 3);
    const size_t multiplier = frl_cpu_dim(filter, 0) / channels;
    return multiplier > 1 && multiplier <= (channels > 1 ? MOST_MULTIPLIER : MOST_MULTIPLIER / 2) &&
           frl_cpu_extent(filter, 1, 3) > 1 &&
           (frl_cpu_is_f32(filter) || frl_cpu_extent(filter, 1, 3) <= UINT8_MAX);
}

static bool supports_conv(const frl_cpu *cpu, const frl_layer *layer, frl_reason *reason)
{
    if (frl_cpu_prefers_depthwise(layer))
        return frl_refuse(reason, "a channel multiplier is quicker in parts");
    return frl_cpu_conv_supports(cpu, layer, reason);
}

/* Every image has the same filter, which the tasks pack. */
static frl_error *pack_in_tasks(frl_cpu_build *build, frl_cpu_product *product)
{
    frl_cpu_space *space = frl_cpu_allocate(build, 1, sizeof *space);
    if (!space)
        return frl_out_of_memory();
    *space = (frl_cpu_space){3, 2, {1, 1, product->images}};
    space->strides[0][2] = (ptrdiff_t)product->image_stride;
    product->batches = space;
    return NULL;
}

static frl_error *create_conv(frl_cpu_build *build, const char **kernel)
{
    const frl_cpu_winograd kind = frl_cpu_choose_winograd(
        build->cpu, build->layer, frl_workload_shapes_vary(build->workload));
    if (kind != FRL_CPU_WINOGRADS && !build->is_pipelined)
        FRL_TRY(frl_cpu_tiling_plan(build, kind, kernel));
    if (build->step->run)
        return NULL;
    frl_cpu_product *product = (frl_cpu_product *)build->step;
    const frl_tensor *x = frl_layer_input(build->layer, 0);
    const frl_tensor *filter = frl_layer_input(build->layer, 1);
    product->channels = frl_cpu_dim(filter, 3);
    product->groups = frl_cpu_dim(x, 3) / product->channels;
    product->columns = frl_cpu_dim(filter, 0) / product->groups;
    product->down = frl_cpu_axis_of(build->layer, 0, frl_cpu_dim(filter, 1));
    product->across = frl_cpu_axis_of(build->layer, 1, frl_cpu_dim(filter, 2));
    product->matrix =
        (frl_cpu_matrix){.column_step = frl_cpu_extent(filter, 1, 4), .depth_step = 1};
    frl_cpu_product_take_images(build, product);
    *kernel = frl_cpu_extent(filter, 1, 3) == 1 ? "pointwise" : "conv";
    if (frl_cpu_scope_of(build->cpu, build->layer))
        *kernel = "dynamic int8 conv";
    if (!frl_tensor_is_constant(filter))
        FRL_TRY(pack_in_tasks(build, product));
    return frl_cpu_product_plan(build, product);
}

const frl_cpu_op frl_cpu_conv_op = {supports_conv, frl_cpu_conv_needs, create_conv,
                                    FRL_MAX(sizeof(frl_cpu_product), sizeof(frl_cpu_tiling)), true};

/* A transposed convolution with stride s is a plain one with s times the output channels for each
 * axis, whose results are then spread over s neighbours. */

static bool supports_transposed(const frl_cpu *cpu, const frl_layer *layer, frl_reason *reason)
{
    if (!frl_cpu_conv_supports(cpu, layer, reason))
        return false;
    const frl_tensor *filter = frl_layer_input(layer, 1);
    if (!frl_tensor_is_constant(filter))
        return frl_refuse(reason, "the filter is not a constant");
    if (frl_cpu_dim(filter, 3) != frl_cpu_dim(frl_layer_input(layer, 0), 3))
        return frl_refuse(reason, "it has no transposed convolution in groups");
    for (size_t i = 0; i < 2; i++) {
        const frl_cpu_axis axis = frl_cpu_axis_of(layer, i, frl_cpu_dim(filter, (int)i + 1));
        if (axis.dilation > 1)
            return frl_refuse(reason, "it has no transposed convolution with dilation");
        if (axis.stride > 4 * axis.kernel)
            return frl_refuse(reason, "a stride of %zu is too far beyond the kernel's size, %zu",
                              axis.stride, axis.kernel);
    }
    return true;
}

static frl_cpu_axis plain_axis(frl_cpu_axis axis, frl_cpu_spread *spread)
{
    const size_t taps = frl_divide_up(axis.kernel, axis.stride);
    *spread = (frl_cpu_spread){axis.stride, axis.pad % axis.stride, axis.output, axis.kernel};
    return (frl_cpu_axis){
        .input = axis.input,
        .output = frl_divide_up(axis.output + spread->crop, axis.stride),
        .kernel = taps,
        .stride = 1,
        .dilation = 1,
        .pad = taps - 1 - axis.pad / axis.stride, /* may wrap, for a crop */
    };
}

static void rearrange(const frl_cpu_build *build, const frl_cpu_columns *columns, const void *from,
                      void *to)
{
    const frl_cpu_product *product = (const frl_cpu_product *)build->step;
    const frl_tensor *filter = frl_layer_input(build->layer, 1);
    const size_t outputs = frl_cpu_dim(filter, 0);
    const size_t height = frl_cpu_dim(filter, 1);
    const size_t width = frl_cpu_dim(filter, 2);
    const size_t bytes = product->channels * frl_cpu_element_bytes(filter);
    const size_t down = product->spread_down.places;
    const size_t across = product->spread_across.places;
    char *next = to;
    for (size_t column = 0; column < product->columns; column++) {
        const size_t place = column / outputs;
        for (size_t ty = product->down.kernel; ty--;) {
            for (size_t tx = product->across.kernel; tx--; next += bytes) {
                const size_t y = place / across + ty * down;
                const size_t x = place % across + tx * across;
                const size_t tap = (column % outputs * height + y) * width + x;
                if (y < height && x < width)
                    memcpy(next, (const char *)from + tap * bytes, bytes);
                else
                    memset(next, columns->zeros[column], bytes);
            }
        }
    }
}

static frl_error *create_transposed(frl_cpu_build *build, const char **kernel)
{
    frl_cpu_product *product = (frl_cpu_product *)build->step;
    const frl_tensor *filter = frl_layer_input(build->layer, 1);
    product->down =
        plain_axis(frl_cpu_axis_of(build->layer, 0, frl_cpu_dim(filter, 1)), &product->spread_down);
    product->across = plain_axis(frl_cpu_axis_of(build->layer, 1, frl_cpu_dim(filter, 2)),
                                 &product->spread_across);
    product->spreads = true;
    product->rearrange = rearrange;
    product->groups = 1;
    product->channels = frl_cpu_dim(filter, 3);
    product->columns =
        product->spread_down.places * product->spread_across.places * frl_cpu_dim(filter, 0);
    product->matrix = (frl_cpu_matrix){.column_step = product->down.kernel *
                                                      product->across.kernel * product->channels,
                                       .depth_step = 1};
    frl_cpu_product_take_images(build, product);
    *kernel = "transposed conv";
    return frl_cpu_product_plan(build, product);
}

const frl_cpu_op frl_cpu_transpose_conv_op = {supports_transposed, frl_cpu_weighted_needs,
                                              create_transposed, sizeof(frl_cpu_product), true};
