/* Fourier transforms, in a pass for each few prime factors of the length. */
#include <math.h>

#include "backends/opencl/kernel.h"

enum {
    USUAL_RADIX = 16,
    MOST_RADIX = 1024, /* a pass costs so many terms for each result */
    MOST_PASSES = 32,
};

static int64_t length_of(const frl_layer *layer)
{
    return frl_tensor_dims(frl_layer_input(layer, 0))[frl_layer_int(layer, FRL_ATTR_AXIS)];
}

/* Returns how many there are, or 0 if one would be too large. */
static size_t find_radices(int64_t length, int64_t radices[MOST_PASSES])
{
    size_t count = 1;
    radices[0] = 1;
    for (int64_t factor = 2; factor <= MOST_RADIX && length > 1; factor++) {
        for (; length % factor == 0; length /= factor) {
            if (radices[count - 1] > 1 && radices[count - 1] * factor > USUAL_RADIX)
                radices[count++] = 1;
            radices[count - 1] *= factor;
        }
    }
    return length == 1 ? count : 0;
}

static bool supports_fourier(const frl_layer *layer, frl_reason *reason)
{
    int64_t radices[MOST_PASSES];
    return !length_of(layer) || find_radices(length_of(layer), radices) ||
           frl_refuse(reason, "its length has a prime factor over %d", MOST_RADIX);
}

/* Those on the axes are exact, so that a real signal's lowest and highest frequencies are real. */
static void describe_roots(frl_cl_builder *builder, int64_t length, double direction)
{
    const size_t bytes = (size_t)length * 2 * sizeof(float);
    float *roots = frl_cl_new_table(builder, bytes);
    for (int64_t i = 0; roots && i < length; i++) {
        const double angle = direction * 2 * M_PI * (double)i / (double)length;
        const bool is_on_axis = 4 * i % length == 0;
        roots[2 * i] = (float)(is_on_axis ? round(cos(angle)) : cos(angle));
        roots[2 * i + 1] = (float)(is_on_axis ? round(sin(angle)) : sin(angle));
    }
    frl_cl_table(builder, "ROOTS", FRL_FLOAT32, roots, bytes);
}

static void describe_fourier(frl_cl_builder *builder)
{
    const frl_layer *layer = builder->layer;
    const frl_tensor *x = frl_layer_input(layer, 0);
    const int axis = (int)frl_layer_int(layer, FRL_ATTR_AXIS);
    const bool is_inverse = frl_layer_int(layer, FRL_ATTR_REVERSE);
    const int64_t length = length_of(layer);
    int64_t radices[MOST_PASSES];
    const size_t passes = find_radices(length, radices);
    int64_t known = 1;
    for (size_t i = 0; i < passes; known *= radices[i++]) {
        describe_roots(builder, length, is_inverse ? 1 : -1);
        frl_cl_size(builder, "LENGTH", length);
        frl_cl_size(builder, "APART", frl_cl_span(x, axis + 1, frl_tensor_rank(x) - 1));
        frl_cl_size(builder, "KNOWN", known);
        frl_cl_size(builder, "RADIX", radices[i]);
        frl_cl_size(builder, "DIVISOR", is_inverse && i + 1 == passes ? length : 1);
        frl_cl_pass(builder, i, passes, frl_tensor_count(x));
        frl_cl_launch_over(builder, "fourier", frl_cl_fourier_source, frl_tensor_count(x) / 2, 1);
    }
}

const frl_cl_op frl_cl_fourier_op = {describe_fourier, supports_fourier, .finishes = true};
