/* Convolutions and matrix products. Sums are doubles, or exact 64-bit integers. */
#include <math.h>

#include "backends/ref/epilogue.h"
#include "backends/ref/kernels.h"
#include "backends/ref/walk.h"
#include "backends/ref/window.h"

/* Loads values less the zero point of that channel. */
static void load_centred(const frl_array *array, int64_t at, int64_t step, int64_t count,
                         int64_t channel, frl_value *values)
{
    frl_array_load(array, at, step, count, values);
    int64_t zero_point = frl_tensor_zero_point(array->tensor, (size_t)channel);
    for (int64_t i = 0; zero_point && i < count; i++)
        values[i].whole = frl_wrapping_add(values[i].whole, -zero_point);
}

static inline frl_value add_products(frl_value sum, const frl_value *a, const frl_value *b,
                                     int64_t count, bool is_float)
{
    if (is_float) {
        double total = sum.real;
        for (int64_t i = 0; i < count; i++)
            total += a[i].real * b[i].real;
        return (frl_value){total};
    }
    int64_t total = sum.whole;
    for (int64_t i = 0; i < count; i++)
        total = frl_wrapping_add(total, frl_wrapping_mul(a[i].whole, b[i].whole));
    return (frl_value){.whole = total};
}

static frl_value bias_of(const frl_array *bias, int64_t channel)
{
    return bias->tensor ? frl_array_get(bias, channel) : (frl_value){.whole = 0};
}

/* ---- Convolutions ---- */

typedef struct convolution {
    frl_array x;
    int64_t groups;
    int64_t depth;   /* input channels in a group */
    int64_t filters; /* in a group */
    int64_t filter_size;
    frl_value *weights;
    frl_value *pixel;
    frl_value *sums;
    /* For each output, its weights that are not finite and that the window has yet to meet. NULL if
     * there are none. */
    frl_value *unmet;
} convolution;

size_t frl_ref_conv_scratch(const frl_layer *layer)
{
    frl_array x = frl_array_of(frl_layer_input(layer, 0), NULL);
    frl_array filter = frl_array_of(frl_layer_input(layer, 1), NULL);
    return frl_scratch_for(filter.count + x.dims[x.rank - 1] + 2 * filter.dims[0],
                           sizeof(frl_value));
}

static int64_t count_not_finite(const frl_value *values, int64_t count)
{
    int64_t found = 0;
    for (int64_t i = 0; i < count; i++)
        found += !isfinite(values[i].real);
    return found;
}

static void add_tap(void *context, uint64_t tap, int64_t source)
{
    const convolution conv = *(const convolution *)context;
    int64_t channels = conv.groups * conv.depth;
    load_centred(&conv.x, source * channels, 1, channels, 0, conv.pixel);
    const frl_value *weights = conv.weights + (int64_t)tap * conv.depth;
    for (int64_t group = 0, output = 0; group < conv.groups; group++)
        for (int64_t i = 0; i < conv.filters; i++, output++)
            conv.sums[output] =
                add_products(conv.sums[output], conv.pixel + group * conv.depth,
                             weights + output * conv.filter_size, conv.depth, conv.x.is_float);
    for (int64_t i = 0; conv.unmet && i < conv.groups * conv.filters; i++)
        conv.unmet[i].whole -= count_not_finite(weights + i * conv.filter_size, conv.depth);
}

/* Taps on the padding are skipped, but its zeros make a NaN of a weight that is not finite. */
static void add_window(convolution *conv, const frl_ref_window *window, int64_t pixel)
{
    int64_t outputs = conv->unmet ? conv->groups * conv->filters : 0;
    for (int64_t i = 0; i < outputs; i++)
        conv->unmet[i].whole =
            count_not_finite(conv->weights + i * conv->filter_size, conv->filter_size);
    frl_visit_taps(window, pixel, add_tap, conv);
    for (int64_t i = 0; i < outputs; i++)
        if (conv->unmet[i].whole)
            conv->sums[i].real = NAN;
}

frl_error *frl_ref_conv(const frl_call *call)
{
    frl_array filter = frl_call_input(call, 1);
    frl_array bias = frl_call_input(call, 2);
    frl_epilogue epilogue = frl_epilogue_of(call);
    frl_ref_window window = frl_ref_window_of(call->layer, filter.dims + 1);
    int64_t outputs = filter.dims[0];
    convolution conv = {
        .x = frl_call_input(call, 0),
        .groups = frl_layer_int(call->layer, FRL_ATTR_GROUPS),
        .depth = filter.dims[filter.rank - 1],
        .filter_size = frl_array_span(&filter, 1, filter.rank),
        .weights = call->scratch,
    };
    conv.filters = outputs / conv.groups;
    conv.sums = conv.weights + filter.count;
    conv.pixel = conv.sums + outputs;
    for (int64_t i = 0; i < outputs && !frl_call_is_cancelled(call); i++)
        load_centred(&filter, i * conv.filter_size, 1, conv.filter_size, i,
                     conv.weights + i * conv.filter_size);
    if (conv.x.is_float && !window.transposed && count_not_finite(conv.weights, filter.count))
        conv.unmet = conv.pixel + conv.groups * conv.depth;

    for (int64_t pixel = 0; pixel < window.pixels && !frl_call_is_cancelled(call); pixel++) {
        for (int64_t i = 0; i < outputs; i++)
            conv.sums[i] = bias_of(&bias, i);
        if (conv.depth)
            add_window(&conv, &window, pixel);
        for (int64_t i = 0; i < outputs; i++)
            conv.sums[i] = frl_epilogue_apply(&epilogue, conv.sums[i], i);
        frl_array_store(&epilogue.output, pixel * outputs, 1, outputs, conv.sums);
    }
    return NULL;
}

/* ---- Matrix products ---- */

/* One side of the product, as lines of `depth` values. */
typedef struct matrix {
    frl_array array;
    int64_t lines;
    int64_t depth;
    int64_t line_step;
    int64_t depth_step;
} matrix;

static matrix matrix_of(const frl_layer *layer, size_t index, void *data)
{
    frl_array array = frl_array_of(frl_layer_input(layer, index), data);
    int64_t rows = array.dims[array.rank - 2];
    int64_t columns = array.dims[array.rank - 1];
    bool lines_are_rows = index == 0 ? !frl_layer_int(layer, FRL_ATTR_TRANSPOSE_A)
                                     : frl_layer_int(layer, FRL_ATTR_TRANSPOSE_B) != 0;
    return lines_are_rows ? (matrix){array, rows, columns, columns, 1}
                          : (matrix){array, columns, rows, 1, columns};
}

static void load_line(const matrix *side, int64_t batch, int64_t line, frl_value *values)
{
    load_centred(&side->array, batch * side->lines * side->depth + line * side->line_step,
                 side->depth_step, side->depth, line, values);
}

enum {
    ROWS_AT_ONCE = 32 /* share the cost of loading a column */
};

size_t frl_ref_matmul_scratch(const frl_layer *layer)
{
    matrix a = matrix_of(layer, 0, NULL);
    return frl_scratch_for((FRL_MIN(a.lines, ROWS_AT_ONCE) + 1) * a.depth + 1, sizeof(frl_value));
}

/* `batches` gives the matrix of each operand, and then that of the output. */
static void multiply(const frl_call *call, const matrix *a, const matrix *b, const int64_t *batches)
{
    frl_array bias = frl_call_input(call, 2);
    frl_epilogue epilogue = frl_epilogue_of(call);
    frl_value *column = call->scratch;
    frl_value *rows = column + a->depth;
    for (int64_t first = 0; first < a->lines && !frl_call_is_cancelled(call);
         first += ROWS_AT_ONCE) {
        int64_t count = FRL_MIN(a->lines - first, ROWS_AT_ONCE);
        for (int64_t i = 0; i < count; i++)
            load_line(a, batches[0], first + i, rows + i * a->depth);
        for (int64_t j = 0; j < b->lines && !frl_call_is_cancelled(call); j++) {
            frl_value sums[ROWS_AT_ONCE];
            load_line(b, batches[1], j, column);
            for (int64_t i = 0; i < count; i++) {
                frl_value sum = add_products(bias_of(&bias, j), rows + i * a->depth, column,
                                             a->depth, a->array.is_float);
                sums[i] = frl_epilogue_apply(&epilogue, sum, j);
            }
            int64_t at = (batches[2] * a->lines + first) * b->lines + j;
            frl_array_store(&epilogue.output, at, b->lines, count, sums);
        }
    }
}

static frl_array batch_axes(frl_array array)
{
    array.rank -= 2;
    return array;
}

frl_error *frl_ref_matmul(const frl_call *call)
{
    matrix a = matrix_of(call->layer, 0, call->inputs[0]);
    matrix b = matrix_of(call->layer, 1, call->inputs[1]);
    frl_array shapes[] = {batch_axes(a.array), batch_axes(b.array),
                          batch_axes(frl_call_output(call, 0))};
    frl_walk walk = frl_walk_over(&shapes[2]);
    frl_walk_broadcast(&walk, &shapes[0]);
    frl_walk_broadcast(&walk, &shapes[1]);
    for (frl_walk_begin(&walk); walk.length; frl_walk_next(&walk))
        for (int64_t i = 0; i < walk.length; i++)
            multiply(call, &a, &b,
                     (int64_t[]){walk.at[0] + i * walk.step[0], walk.at[1] + i * walk.step[1],
                                 walk.done + i});
    return NULL;
}
