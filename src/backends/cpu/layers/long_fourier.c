#include "long_fourier.h"

#include <math.h>

enum {
    CYCLES_PER_PAIR = 60, /* for a vector of signals, and a power of two */
    MOVING_CYCLES = 8,    /* for each pair of a matrix, between its transforms */
    PAIRS_BETWEEN_POLLS = 1 << 14,
};

/* Asks now and then, in a loop that makes a table. */
static bool stops_at(const frl_cpu_build *build, size_t index)
{
    return index % PAIRS_BETWEEN_POLLS == 0 && frl_workload_is_cancelled(build->workload);
}

static frl_cpu_root root_at(double turns)
{
    return (frl_cpu_root){(float)cos(2 * M_PI * turns), (float)-sin(2 * M_PI * turns)};
}

static frl_cpu_root times(frl_cpu_root a, frl_cpu_root b)
{
    return (frl_cpu_root){a.real * b.real - a.imaginary * b.imaginary,
                          a.real * b.imaginary + a.imaginary * b.real};
}

static frl_cpu_root conjugate(frl_cpu_root a)
{
    return (frl_cpu_root){a.real, -a.imaginary};
}

frl_cpu_root *frl_cpu_make_roots(frl_cpu_build *build, size_t length)
{
    frl_cpu_root *roots = frl_cpu_allocate(build, length, sizeof *roots);
    for (size_t i = 0; roots && i < length && !stops_at(build, i); i++)
        roots[i] =
            2 * i <= length ? root_at((double)i / (double)length) : conjugate(roots[length - i]);
    return roots;
}

/* ---- Choosing -------------------------------------------------------------------------------- */

double frl_cpu_transform_cycles(size_t length)
{
    size_t odd = length / (length & -length);
    size_t factors = 0;
    for (size_t factor = 3; factor * factor <= odd; factor += 2)
        for (; odd % factor == 0; odd /= factor)
            factors += factor;
    return (double)length * (double)(CYCLES_PER_PAIR + factors + odd);
}

size_t frl_cpu_transform_work_bytes(size_t length, size_t lanes)
{
    return 4 * (length + 1) * lanes * sizeof(float);
}

/* The squarest matrix of `count` pairs. */
static frl_cpu_long_fourier matrix_of(size_t count, size_t lanes)
{
    size_t rows = (size_t)sqrt((double)count);
    while (count % rows)
        rows--;
    const size_t columns = count / rows;
    const double cycles = (double)frl_divide_up(columns, lanes) * frl_cpu_transform_cycles(rows) +
                          (double)frl_divide_up(rows, lanes) * frl_cpu_transform_cycles(columns);
    return (frl_cpu_long_fourier){count, rows, columns, cycles + MOVING_CYCLES * (double)count};
}

frl_cpu_long_fourier frl_cpu_long_fourier_choose(size_t length, size_t lanes)
{
    frl_cpu_long_fourier best = matrix_of(length, lanes);
    for (size_t odd = 1; odd <= 9; odd += 2) {
        size_t count = odd;
        while (count < 2 * length - 1)
            count *= 2;
        const frl_cpu_long_fourier longer = matrix_of(count, lanes);
        if (2 * longer.cycles < best.cycles)
            best = (frl_cpu_long_fourier){length, longer.rows, longer.columns, 2 * longer.cycles};
    }
    return best;
}

/* ---- The matrix ------------------------------------------------------------------------------ */

/* Scratch: two matrices, and the kernel's own. */
typedef struct workspace {
    frl_cpu_root *first, *second;
    void *work;
    const frl_call *call;         /* in a run */
    const frl_workload *workload; /* or while planning */
} workspace;

static bool is_cancelled(workspace space)
{
    return space.call ? frl_call_is_cancelled(space.call)
                      : frl_workload_is_cancelled(space.workload);
}

static size_t matrix_bytes(const frl_cpu_long_fourier *plan)
{
    return frl_round_up(plan->rows * plan->columns * sizeof(frl_cpu_root), FRL_CACHE_LINE);
}

static workspace workspace_at(const frl_cpu_long_fourier *plan, char *memory)
{
    const size_t bytes = matrix_bytes(plan);
    return (workspace){(frl_cpu_root *)memory, (frl_cpu_root *)(memory + bytes),
                       memory + 2 * bytes};
}

/* Transforms each row of the second matrix where it lies. */
static void transform_rows(const frl_cpu_kernels *kernels, workspace space, size_t rows,
                           size_t length, const frl_cpu_root *roots)
{
    frl_cpu_transform job = {
        .x = &space.second->real,
        .y = &space.second->real,
        .length = length,
        .step = 2,
        .given = 2 * length,
        .kept = length,
        .roots = roots,
        .work = space.work,
    };
    for (size_t first = 0; first < rows && !is_cancelled(space); first += kernels->lanes) {
        job.signals = FRL_MIN(kernels->lanes, rows - first);
        for (size_t i = 0; i < job.signals; i++)
            job.x_starts[i] = job.y_starts[i] = (first + i) * job.given;
        kernels->transform(&job);
    }
}

/* With `roots`, each pair is also turned by its row times its column. A few rows go together, so
 * that whole cache lines are written. */
static inline void transpose(workspace space, const frl_cpu_root *from, size_t rows, size_t columns,
                             const frl_cpu_root *roots, frl_cpu_root *to)
{
    const size_t together = FRL_CACHE_LINE / sizeof *to;
    for (size_t top = 0; top < rows; top += together) {
        if (top % (together * together) == 0 && is_cancelled(space))
            return;
        const size_t end = FRL_MIN(top + together, rows);
        for (size_t column = 0; column < columns; column++) {
            for (size_t row = top; row < end; row++) {
                const frl_cpu_root value = from[row * columns + column];
                to[column * rows + row] = roots ? times(value, roots[row * column]) : value;
            }
        }
    }
}

/* From the first matrix to the second. */
static void transform_matrix(const frl_cpu_long_fourier *plan, const frl_cpu_kernels *kernels,
                             workspace space)
{
    const size_t height = plan->rows;
    const size_t width = plan->columns;
    transpose(space, space.first, height, width, NULL, space.second);
    transform_rows(kernels, space, width, height, plan->column_roots);
    transpose(space, space.second, width, height, plan->roots, space.first);
    transform_rows(kernels, (workspace){NULL, space.first, space.work, space.call, space.workload},
                   height, width, plan->row_roots);
    transpose(space, space.first, height, width, NULL, space.second);
}

/* ---- The chirp ------------------------------------------------------------------------------- */

static frl_error *make_chirp(frl_cpu_build *build, frl_cpu_long_fourier *plan, size_t scratch_bytes)
{
    const size_t count = plan->rows * plan->columns;
    const uint64_t period = 2 * (uint64_t)plan->length;
    frl_cpu_root *chirp = frl_cpu_allocate(build, plan->length + count, sizeof *chirp);
    char *scratch = chirp ? frl_context_allocate(build->cpu->context, scratch_bytes) : NULL;
    if (!scratch)
        return frl_out_of_memory();
    workspace space = workspace_at(plan, scratch);
    space.workload = build->workload;
    for (size_t i = 0; i < plan->length && !stops_at(build, i); i++) {
        chirp[i] = root_at((double)((uint64_t)i * i % period) / (double)period);
        space.first[i] = space.first[i ? count - i : 0] = conjugate(chirp[i]);
    }
    transform_matrix(plan, &build->cpu->kernels, space);
    frl_cpu_root *spectrum = chirp + plan->length;
    for (size_t i = 0; i < count && !stops_at(build, i); i++)
        spectrum[i] = (frl_cpu_root){space.second[i].real / (float)count,
                                     space.second[i].imaginary / (float)count};
    frl_context_release(build->cpu->context, scratch);
    plan->chirp = chirp;
    plan->chirp_spectrum = spectrum;
    return NULL;
}

/* From the start of the first matrix to that of the second. An inverse transform is the conjugate
 * of the conjugate's. */
static void convolve_with_chirp(const frl_cpu_long_fourier *plan, const frl_cpu_kernels *kernels,
                                workspace space)
{
    const size_t count = plan->rows * plan->columns;
    for (size_t i = 0; i < plan->length; i++)
        space.first[i] = times(space.first[i], plan->chirp[i]);
    memset(space.first + plan->length, 0, (count - plan->length) * sizeof *space.first);
    transform_matrix(plan, kernels, space);
    if (is_cancelled(space))
        return;
    for (size_t i = 0; i < count; i++)
        space.first[i] = conjugate(times(space.second[i], plan->chirp_spectrum[i]));
    transform_matrix(plan, kernels, space);
    if (is_cancelled(space))
        return;
    for (size_t i = 0; i < plan->length; i++)
        space.second[i] = times(conjugate(space.second[i]), plan->chirp[i]);
}

frl_error *frl_cpu_long_fourier_plan(frl_cpu_build *build, frl_cpu_long_fourier *plan)
{
    const size_t count = plan->rows * plan->columns;
    const size_t bytes = 2 * matrix_bytes(plan) +
                         frl_cpu_transform_work_bytes(plan->columns, build->cpu->kernels.lanes);
    plan->roots = frl_cpu_make_roots(build, count);
    plan->column_roots = frl_cpu_make_roots(build, plan->rows);
    plan->row_roots = frl_cpu_make_roots(build, plan->columns);
    if (!plan->roots || !plan->column_roots || !plan->row_roots)
        return frl_out_of_memory();
    frl_cpu_reserve(build, bytes);
    return count > plan->length ? make_chirp(build, plan, bytes) : NULL;
}

/* ---- Signals --------------------------------------------------------------------------------- */

static void load_signal(const frl_cpu_transform *job, const float *x, size_t length,
                        frl_cpu_root *to)
{
    for (size_t i = 0; i < length; i++) {
        if (job->is_real)
            to[i] = (frl_cpu_root){i < job->given ? x[i] : 0, 0};
        else
            to[i] = (frl_cpu_root){x[i * job->step], x[i * job->step + 1]};
    }
}

/* The lowest frequency, and with a `sign` of -1 the highest. As plain sums they are exactly real
 * for a real signal, so that their phases are not left to rounding. */
static frl_cpu_root signed_sum(const frl_cpu_root *signal, size_t length, double sign)
{
    double real[2] = {0};
    double imaginary[2] = {0};
    for (size_t i = 0; i < length; i += 2) {
        const frl_cpu_root odd = i + 1 < length ? signal[i + 1] : (frl_cpu_root){0};
        real[0] += signal[i].real;
        real[1] += odd.real;
        imaginary[0] += signal[i].imaginary;
        imaginary[1] += odd.imaginary;
    }
    return (frl_cpu_root){(float)(real[0] + sign * real[1]),
                          (float)(imaginary[0] + sign * imaginary[1])};
}

static void store_spectrum(const frl_cpu_transform *job, const frl_cpu_root *from, size_t length,
                           float *y)
{
    for (size_t i = 0; i < job->kept; i++, y += job->step) {
        const frl_cpu_root value = from[job->is_inverse && i ? length - i : i];
        y[0] = job->is_inverse ? value.real / (float)length : value.real;
        y[1] = job->is_inverse ? value.imaginary / (float)length : value.imaginary;
    }
}

void frl_cpu_long_fourier_run(const frl_cpu_long_fourier *plan, const frl_cpu_task *task,
                              const frl_cpu_transform *job)
{
    workspace space = workspace_at(plan, job->work);
    space.call = task->call;
    const size_t length = plan->length;
    for (size_t i = 0; i < job->signals; i++) {
        load_signal(job, job->x + job->x_starts[i], length, space.first);
        const frl_cpu_root lowest = signed_sum(space.first, length, 1);
        const frl_cpu_root highest = length % 2 ? lowest : signed_sum(space.first, length, -1);
        (plan->chirp ? convolve_with_chirp : transform_matrix)(plan, task->kernels, space);
        if (is_cancelled(space))
            return;
        space.second[0] = lowest;
        if (length % 2 == 0)
            space.second[length / 2] = highest;
        store_spectrum(job, space.second, length, job->y + job->y_starts[i]);
    }
}
