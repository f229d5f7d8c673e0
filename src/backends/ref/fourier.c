/* The discrete Fourier transform, split by each prime factor of its length in turn. */
#include <math.h>

#include "backends/ref/kernels.h"

typedef struct pair {
    double real;
    double imaginary;
} pair;

typedef struct transform {
    const pair *roots; /* of unity, as many as the signal is long */
    pair *terms;       /* room for as many as its largest factor */
} transform;

static int64_t least_factor(int64_t n)
{
    for (int64_t factor = 2; factor * factor <= n; factor++)
        if (n % factor == 0)
            return factor;
    return n;
}

/* Transforms `length` values that are `step` apart, where length * step is the signal's length. */
static void transform_part(const transform *job, const pair *from, int64_t step, int64_t length,
                           pair *to)
{
    if (length == 1) {
        *to = *from;
        return;
    }
    int64_t parts = least_factor(length);
    int64_t part_length = length / parts;
    for (int64_t part = 0; part < parts; part++)
        transform_part(job, from + part * step, step * parts, part_length, to + part * part_length);
    for (int64_t first = 0; first < part_length; first++) {
        for (int64_t part = 0; part < parts; part++)
            job->terms[part] = to[part * part_length + first];
        for (int64_t frequency = first; frequency < length; frequency += part_length) {
            pair sum = job->terms[0];
            for (int64_t part = 1, turn = 0; part < parts; part++) {
                turn += frequency - (turn + frequency >= length ? length : 0);
                pair root = job->roots[turn * step];
                pair term = job->terms[part];
                sum.real += term.real * root.real - term.imaginary * root.imaginary;
                sum.imaginary += term.real * root.imaginary + term.imaginary * root.real;
            }
            to[frequency] = sum;
        }
    }
}

size_t frl_ref_fourier_scratch(const frl_layer *layer)
{
    return frl_scratch_for(frl_lanes_of(layer, frl_layer_input(layer, 0)).length, 4 * sizeof(pair));
}

frl_error *frl_ref_fourier(const frl_call *call)
{
    frl_array x = frl_call_input(call, 0);
    frl_array y = frl_call_output(call, 0);
    frl_lanes lanes = frl_lanes_of(call->layer, x.tensor);
    bool inverse = frl_layer_int(call->layer, FRL_ATTR_REVERSE);
    double divisor = inverse ? (double)lanes.length : 1;
    pair *roots = call->scratch;
    pair *signal = roots + lanes.length;
    pair *spectrum = signal + lanes.length;
    transform job = {roots, spectrum + lanes.length};
    for (int64_t i = 0; i < lanes.length; i++) {
        double angle = (inverse ? 2 : -2) * M_PI * (double)i / (double)lanes.length;
        roots[i] = (pair){cos(angle), sin(angle)};
    }
    /* A lane of real parts has its imaginary parts in the next. */
    for (int64_t lane = 0; lane < lanes.count; lane += 2) {
        int64_t start = frl_lane_start(lanes, lane);
        for (int64_t i = 0, at = start; i < lanes.length; i++, at += lanes.step)
            signal[i] = (pair){frl_array_get(&x, at).real, frl_array_get(&x, at + 1).real};
        transform_part(&job, signal, 1, lanes.length, spectrum);
        for (int64_t i = 0, at = start; i < lanes.length; i++, at += lanes.step) {
            frl_value parts[] = {{spectrum[i].real / divisor}, {spectrum[i].imaginary / divisor}};
            frl_array_store(&y, at, 1, 2, parts);
        }
    }
    return NULL;
}
