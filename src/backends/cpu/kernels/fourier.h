/* Fourier transforms, with a signal in each lane: Stockham's passes, which need no reordering. */
#ifndef FRL_CPU_KERNELS_FOURIER_H
#define FRL_CPU_KERNELS_FOURIER_H

#include "attention.h"

typedef struct vpair {
    vf32 real, imaginary;
} vpair;

INLINE vpair pair_sum(vpair a, vpair b)
{
    return (vpair){a.real + b.real, a.imaginary + b.imaginary};
}

INLINE vpair pair_difference(vpair a, vpair b)
{
    return (vpair){a.real - b.real, a.imaginary - b.imaginary};
}

/* Times -i. */
INLINE vpair quarter_turn(vpair a)
{
    return (vpair){a.imaginary, -a.real};
}

INLINE vpair turned(vpair a, frl_cpu_root by)
{
    return (vpair){multiply_add(a.real, splat_f32(by.real), a.imaginary * -by.imaginary),
                   multiply_add(a.real, splat_f32(by.imaginary), a.imaginary * by.real)};
}

/* ---- Between rows and lanes. Lanes past the last signal repeat one. ---- */

INLINE bool moves_in_squares(const frl_cpu_transform *job)
{
    return job->step == 2 && job->signals > 1;
}

static void load_signals(const frl_cpu_transform *job, vf32 *to)
{
    const size_t *starts = job->x_starts;
    const size_t last = job->signals - 1;
    size_t at = 0;
    for (; moves_in_squares(job) && at + LANES <= job->given; at += LANES) {
        vi32 square[LANES];
        UNROLL
        for (size_t i = 0; i < LANES; i++)
            square[i] = load_i32(job->x + starts[FRL_MIN(i, last)] + at, LANES);
        transpose_square(square);
        memcpy(to + at, square, sizeof square);
    }
    const size_t step = job->step;
    const size_t given = job->given;
    for (const float *first = job->x + starts[0]; at < given; at++) {
        const size_t place = at / 2 * step + at % 2;
        to[at] = splat_f32(first[place]);
        for (size_t i = 1; i <= last; i++)
            memcpy((float *)(to + at) + i, job->x + starts[i] + place, sizeof(float));
    }
    memset(to + at, 0, (2 * job->length - at) * sizeof *to);
}

static void store_signals(const frl_cpu_transform *job, const vpair *from)
{
    const size_t *starts = job->y_starts;
    const size_t signals = job->signals;
    size_t at = 0;
    for (; moves_in_squares(job) && at + LANES <= 2 * job->kept; at += LANES) {
        vi32 square[LANES];
        memcpy(square, from + at / 2, sizeof square);
        transpose_square(square);
        UNROLL
        for (size_t i = 0; i < LANES; i++)
            if (i < signals)
                store_i32(job->y + starts[i] + at, square[i], LANES);
    }
    for (size_t i = 0; i < signals; i++) {
        float *y = job->y + starts[i];
        for (size_t pair = at / 2, step = job->step; pair < job->kept; pair++) {
            y[pair * step] = from[pair].real[i];
            y[pair * step + 1] = from[pair].imaginary[i];
        }
    }
}

/* ---- Passes ---- */

/* Splits each of `run` interleaved transforms into `radix` shorter ones. */
typedef struct fourier_pass {
    const vpair *x;
    vpair *y;
    size_t radix, run;
    size_t apart; /* the length over the radix */
    const frl_cpu_root *roots;
    size_t root_step;
} fourier_pass;

static void pass_of_four(fourier_pass pass)
{
    for (size_t first = 0; first < pass.apart; first += pass.run) {
        const size_t turn = first * pass.root_step;
        const frl_cpu_root by[] = {pass.roots[turn], pass.roots[2 * turn], pass.roots[3 * turn]};
        const vpair *x = pass.x + first;
        vpair *y = pass.y + 4 * first;
        for (const vpair *end = x + pass.run; x < end; x++, y++) {
            const vpair even = pair_sum(x[0], x[2 * pass.apart]);
            const vpair odd = pair_sum(x[pass.apart], x[3 * pass.apart]);
            const vpair straight = pair_difference(x[0], x[2 * pass.apart]);
            const vpair across = quarter_turn(pair_difference(x[pass.apart], x[3 * pass.apart]));
            y[0] = pair_sum(even, odd);
            y[pass.run] = turned(pair_sum(straight, across), by[0]);
            y[2 * pass.run] = turned(pair_difference(even, odd), by[1]);
            y[3 * pass.run] = turned(pair_difference(straight, across), by[2]);
        }
    }
}

static void pass_of_two(fourier_pass pass)
{
    for (size_t first = 0; first < pass.apart; first += pass.run) {
        const frl_cpu_root by = pass.roots[first * pass.root_step];
        for (size_t at = first; at < first + pass.run; at++) {
            const vpair a = pass.x[at];
            const vpair b = pass.x[at + pass.apart];
            pass.y[at + first] = pair_sum(a, b);
            pass.y[at + first + pass.run] = turned(pair_difference(a, b), by);
        }
    }
}

/* Outputs t and radix - t share their cosines, and have opposite sines. */
INLINE void odd_butterfly(fourier_pass pass, const vpair *x, size_t turn, vpair *y)
{
    vpair total = x[0];
    for (size_t r = 1; r < pass.radix; r++)
        total = pair_sum(total, x[r * pass.apart]);
    y[0] = total;
    for (size_t t = 1; 2 * t < pass.radix; t++) {
        vpair straight = x[0];
        vpair across = {splat_f32(0), splat_f32(0)};
        for (size_t r = 1, angle = t; 2 * r < pass.radix; r++) {
            const frl_cpu_root root = pass.roots[angle * pass.apart * pass.root_step];
            const vpair sum = pair_sum(x[r * pass.apart], x[(pass.radix - r) * pass.apart]);
            const vpair gap = pair_difference(x[r * pass.apart], x[(pass.radix - r) * pass.apart]);
            straight.real = multiply_add(sum.real, splat_f32(root.real), straight.real);
            straight.imaginary =
                multiply_add(sum.imaginary, splat_f32(root.real), straight.imaginary);
            across.real = multiply_add(gap.imaginary, splat_f32(-root.imaginary), across.real);
            across.imaginary = multiply_add(gap.real, splat_f32(root.imaginary), across.imaginary);
            angle += t - (angle + t >= pass.radix ? pass.radix : 0);
        }
        y[t * pass.run] = turned(pair_sum(straight, across), pass.roots[t * turn]);
        y[(pass.radix - t) * pass.run] =
            turned(pair_difference(straight, across), pass.roots[(pass.radix - t) * turn]);
    }
}

static void pass_of_odd(fourier_pass pass)
{
    for (size_t first = 0; first < pass.apart; first += pass.run)
        for (size_t i = 0; i < pass.run; i++)
            odd_butterfly(pass, pass.x + first + i, first * pass.root_step,
                          pass.y + pass.radix * first + i);
}

/* With the odd factors first, the highest frequency of a real signal comes out exactly real. */
static size_t radix_for(size_t length)
{
    const size_t odd = length / (length & -length);
    if (odd == 1)
        return length % 4 ? 2 : 4;
    for (size_t factor = 3; factor * factor <= odd; factor += 2)
        if (odd % factor == 0)
            return factor;
    return odd;
}

/* ---- Last steps ---- */

/* The even samples went in as real parts, and the odd ones as imaginary parts. */
static void untangle(const frl_cpu_transform *job, const vpair *x, vpair *y)
{
    for (size_t k = 0; k < job->kept; k++) {
        const vpair own = x[k == job->length ? 0 : k];
        const vpair other = x[k ? job->length - k : 0];
        const vpair mirrored = {other.real, -other.imaginary};
        const vpair odd = turned(quarter_turn(pair_difference(own, mirrored)), job->roots[k]);
        const vpair twice = pair_sum(pair_sum(own, mirrored), odd);
        y[k] = (vpair){0.5F * twice.real, 0.5F * twice.imaginary};
    }
}

static void invert(const frl_cpu_transform *job, const vpair *x, vpair *y)
{
    const float length = (float)job->length;
    for (size_t k = 0; k < job->kept; k++) {
        const vpair other = x[k ? job->length - k : 0];
        y[k] = (vpair){other.real / length, other.imaginary / length};
    }
}

static void transform_signals(const frl_cpu_transform *job)
{
    vpair *const buffers[] = {job->work, (vpair *)job->work + job->length + 1};
    size_t done = 0;
    load_signals(job, job->work);
    for (size_t run = 1; run < job->length; done++) {
        const size_t radix = radix_for(job->length / run);
        const fourier_pass pass = {
            buffers[done % 2], buffers[1 - done % 2], radix, run, job->length / radix,
            job->roots,        1 + job->is_real};
        (radix == 4 ? pass_of_four : radix == 2 ? pass_of_two : pass_of_odd)(pass);
        run *= radix;
    }
    if (job->is_real || job->is_inverse) {
        (job->is_real ? untangle : invert)(job, buffers[done % 2], buffers[1 - done % 2]);
        done++;
    }
    store_signals(job, buffers[done % 2]);
}

static void fill_fourier(frl_cpu_kernels *kernels)
{
    kernels->transform = transform_signals;
}

#endif
