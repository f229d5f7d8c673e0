/* The discrete Fourier transform, split by each prime factor of its length in turn. A length with a
 * large factor becomes a convolution with a chirp instead, at a power of two (Bluestein's method).
 */
#include <math.h>

#include "backends/ref/kernels.h"

enum {
    MOST_SUMMED_FACTORS = 256
};

typedef struct pair {
    double real;
    double imaginary;
} pair;

typedef struct transform {
    int64_t length, padded; /* the same, unless there is a chirp */
    pair *roots;            /* of unity, `padded` of them */
    pair *signal, *spectrum;
    pair *terms; /* room for as many as the largest factor */
    pair *chirp, *chirp_spectrum;
    const frl_call *call;
} transform;

static pair times(pair a, pair b)
{
    return (pair){a.real * b.real - a.imaginary * b.imaginary,
                  a.real * b.imaginary + a.imaginary * b.real};
}

static pair conjugate(pair a)
{
    return (pair){a.real, -a.imaginary};
}

static pair root_at(double turns)
{
    return (pair){cos(2 * M_PI * turns), sin(2 * M_PI * turns)};
}

static int64_t least_factor(int64_t n)
{
    for (int64_t factor = 2; factor * factor <= n; factor++)
        if (n % factor == 0)
            return factor;
    return n;
}

/* Transforms `length` values that are `step` apart, where length * step is the padded length. */
static void transform_part(const transform *job, const pair *from, int64_t step, int64_t length,
                           pair *to)
{
    if (length == 1) {
        *to = *from;
        return;
    }
    if (length >= FRL_ELEMENTS_PER_POLL && frl_call_is_cancelled(job->call))
        return;
    int64_t parts = least_factor(length);
    int64_t part_length = length / parts;
    for (int64_t part = 0; part < parts; part++)
        transform_part(job, from + part * step, step * parts, part_length, to + part * part_length);
    for (int64_t first = 0; first < part_length && frl_goes_on(job->call, first); first++) {
        for (int64_t part = 0; part < parts; part++)
            job->terms[part] = to[part * part_length + first];
        for (int64_t frequency = first; frequency < length; frequency += part_length) {
            pair sum = job->terms[0];
            for (int64_t part = 1, turn = 0; part < parts; part++) {
                turn += frequency - (turn + frequency >= length ? length : 0);
                pair term = times(job->terms[part], job->roots[turn * step]);
                sum.real += term.real;
                sum.imaginary += term.imaginary;
            }
            to[frequency] = sum;
        }
    }
}

/* A length costs itself times the sum of its prime factors. */
static int64_t padded_length(int64_t length)
{
    int64_t factors = 0;
    for (int64_t rest = length; rest > 1; rest /= least_factor(rest))
        factors += least_factor(rest);
    if (factors <= MOST_SUMMED_FACTORS)
        return length;
    int64_t padded = 1;
    while (padded < 2 * length - 1)
        padded *= 2;
    return padded;
}

size_t frl_ref_fourier_scratch(const frl_layer *layer)
{
    int64_t length = frl_lanes_of(layer, frl_layer_input(layer, 0)).length;
    int64_t padded = padded_length(length);
    int64_t count = 3 * padded + MOST_SUMMED_FACTORS + (padded > length ? padded + length : 0);
    return frl_scratch_for(count, sizeof(pair));
}

static void make_chirp(transform *job, double direction)
{
    job->chirp = job->terms + MOST_SUMMED_FACTORS;
    job->chirp_spectrum = job->chirp + job->length;
    for (int64_t i = 0; i < job->padded; i++)
        job->signal[i] = (pair){0};
    int64_t period = 2 * job->length;
    for (int64_t i = 0, square = 0; i < job->length; square = (square + 2 * i + 1) % period, i++) {
        job->chirp[i] = root_at(direction * (double)square / (double)period);
        job->signal[i] = job->signal[i ? job->padded - i : 0] = conjugate(job->chirp[i]);
    }
    transform_part(job, job->signal, 1, job->padded, job->chirp_spectrum);
}

static transform prepare(const frl_call *call, int64_t length, double direction)
{
    pair *scratch = call->scratch;
    int64_t padded = padded_length(length);
    transform job = {
        length,      padded, scratch, scratch + padded, scratch + 2 * padded, scratch + 3 * padded,
        .call = call};
    for (int64_t i = 0; i < padded && frl_goes_on(call, i); i++)
        job.roots[i] = root_at(direction * (double)i / (double)padded);
    if (padded > length)
        make_chirp(&job, direction);
    return job;
}

/* The way back from a spectrum is the conjugate of its conjugate's transform. */
static void convolve_with_chirp(const transform *job)
{
    for (int64_t i = 0; i < job->padded; i++)
        job->signal[i] = i < job->length ? times(job->signal[i], job->chirp[i]) : (pair){0};
    transform_part(job, job->signal, 1, job->padded, job->spectrum);
    for (int64_t i = 0; i < job->padded; i++)
        job->signal[i] = conjugate(times(job->spectrum[i], job->chirp_spectrum[i]));
    transform_part(job, job->signal, 1, job->padded, job->spectrum);
    pair scale = {1 / (double)job->padded};
    for (int64_t i = 0; i < job->length; i++)
        job->spectrum[i] = times(times(conjugate(job->spectrum[i]), scale), job->chirp[i]);
}

/* The lowest and highest frequencies are plain sums. They are then exactly real for a real signal,
 * so that their phases are not left to rounding. */
static void transform_signal(const transform *job)
{
    pair sums[2] = {{0}};
    for (int64_t i = 0; i < job->length; i++) {
        sums[i % 2].real += job->signal[i].real;
        sums[i % 2].imaginary += job->signal[i].imaginary;
    }
    if (job->chirp)
        convolve_with_chirp(job);
    else
        transform_part(job, job->signal, 1, job->length, job->spectrum);
    job->spectrum[0] = (pair){sums[0].real + sums[1].real, sums[0].imaginary + sums[1].imaginary};
    if (job->length % 2 == 0)
        job->spectrum[job->length / 2] =
            (pair){sums[0].real - sums[1].real, sums[0].imaginary - sums[1].imaginary};
}

frl_error *frl_ref_fourier(const frl_call *call)
{
    frl_array x = frl_call_input(call, 0);
    frl_array y = frl_call_output(call, 0);
    frl_lanes lanes = frl_lanes_of(call->layer, x.tensor);
    bool inverse = frl_layer_int(call->layer, FRL_ATTR_REVERSE);
    double divisor = inverse ? (double)lanes.length : 1;
    transform job = prepare(call, lanes.length, inverse ? 1 : -1);
    pair *signal = job.signal;
    const pair *spectrum = job.spectrum;
    /* A lane of real parts has its imaginary parts in the next. */
    for (int64_t lane = 0; lane < lanes.count && !frl_call_is_cancelled(call); lane += 2) {
        int64_t start = frl_lane_start(lanes, lane);
        for (int64_t i = 0, at = start; i < lanes.length; i++, at += lanes.step)
            signal[i] = (pair){frl_array_get(&x, at).real, frl_array_get(&x, at + 1).real};
        transform_signal(&job);
        for (int64_t i = 0, at = start; i < lanes.length; i++, at += lanes.step) {
            frl_value parts[] = {{spectrum[i].real / divisor}, {spectrum[i].imaginary / divisor}};
            frl_array_store(&y, at, 1, 2, parts);
        }
    }
    return NULL;
}
