/* The reductions and arg reductions that are compiled once: products, and those of wide integers
 * and doubles. They work in 64 bits, as `ref` does. */
#include <math.h>

#include "kernels.h"
#include "numerics/checked.h"

enum {
    RESULTS_AT_ONCE = 256
};

/* `next` is an expression of `so_far` and `value`, and `result` one of `so_far` and `divisor`. */
#define DEFINE_REDUCER(name, type, wide, start, next, result)                                   \
    static inline wide name##_next(wide so_far, wide value)                                     \
    {                                                                                           \
        return next;                                                                            \
    }                                                                                           \
    static inline type name##_result(wide so_far, wide divisor)                                 \
    {                                                                                           \
        return (type)(result);                                                                  \
    }                                                                                           \
    static void name##_along(const frl_cpu_reduction *given)                                    \
    {                                                                                           \
        const frl_cpu_reduction job = *given;                                                   \
        for (size_t at = 0; at < job.count; at++) {                                             \
            wide total = start;                                                                 \
            for (size_t line = 0; line < job.line_count; line++)                                \
                for (size_t i = 0; i < job.length; i++)                                         \
                    total = name##_next(                                                        \
                        total, ((const type *)(job.x + at * job.stride + job.lines[line]))[i]); \
            ((type *)job.y)[at] = name##_result(total, (wide)job.divisor);                      \
        }                                                                                       \
    }                                                                                           \
    static void name##_across(const frl_cpu_reduction *given)                                   \
    {                                                                                           \
        const frl_cpu_reduction job = *given;                                                   \
        wide totals[RESULTS_AT_ONCE];                                                           \
        for (size_t first = 0; first < job.count; first += RESULTS_AT_ONCE) {                   \
            const size_t count = FRL_MIN(job.count - first, (size_t)RESULTS_AT_ONCE);           \
            for (size_t at = 0; at < count; at++)                                               \
                totals[at] = start;                                                             \
            for (size_t line = 0; line < job.line_count; line++) {                              \
                const char *row = job.x + job.lines[line];                                      \
                for (size_t i = 0; i < job.length; i++, row += job.stride)                      \
                    for (size_t at = 0; at < count; at++)                                       \
                        totals[at] = name##_next(totals[at], ((const type *)row)[first + at]);  \
            }                                                                                   \
            for (size_t at = 0; at < count; at++)                                               \
                ((type *)job.y)[first + at] = name##_result(totals[at], (wide)job.divisor);     \
        }                                                                                       \
    }

// clang-format off
#define WRAPPING(operator) (int64_t)((uint64_t)so_far operator (uint64_t)value)

/* Rows of X(function, type, C type, wide type, start, next, result). ADD serves MEAN too. */
#define OF_INTEGERS(X, T, type) \
    X(ADD, T, type, int64_t, 0, WRAPPING(+), divisor == 1 ? so_far : so_far / divisor) \
    X(MUL, T, type, int64_t, 1, WRAPPING(*), so_far) \
    X(MAX, T, type, int64_t, INT64_MIN, FRL_MAX(so_far, value), so_far) \
    X(MIN, T, type, int64_t, INT64_MAX, FRL_MIN(so_far, value), so_far)

#define SCALAR_REDUCERS(X) \
    OF_INTEGERS(X, INT32, int32_t) \
    OF_INTEGERS(X, INT64, int64_t) \
    X(MUL, FLOAT32, float, double, 1, (so_far * value), so_far) \
    X(ADD, FLOAT64, double, double, 0, so_far + value, so_far / divisor)
// clang-format on

#define DEFINE_ROW(function, T, ...) DEFINE_REDUCER(reduce_##function##_##T, __VA_ARGS__)
SCALAR_REDUCERS(DEFINE_ROW) // NOLINT(bugprone-macro-parentheses)

frl_cpu_reduce_fn *frl_cpu_scalar_reducer(frl_function function, frl_type type, bool is_along)
{
#define ROW(function, T, ...) \
    {FRL_FN_##function,       \
     FRL_##T,                 \
     {reduce_##function##_##T##_across, reduce_##function##_##T##_along}},
    static const struct {
        frl_function function;
        frl_type type;
        frl_cpu_reduce_fn *kernels[2];
    } rows[] = {SCALAR_REDUCERS(ROW)};
    for (size_t i = 0; i < FRL_COUNT_OF(rows); i++)
        if (rows[i].function == (function == FRL_FN_MEAN ? FRL_FN_ADD : function) &&
            rows[i].type == type)
            return rows[i].kernels[is_along];
    return NULL;
}

/* ---- Arg reductions of integers -------------------------------------------------------------- */

static inline __attribute__((always_inline)) void rank(const frl_cpu_ranking *ranking, size_t bytes,
                                                       bool is_along)
{
    const frl_cpu_ranking job = *ranking;
    const size_t step = is_along ? bytes : job.stride;
    for (size_t at = 0; at < job.count; at++) {
        const char *x = (const char *)job.x + at * (is_along ? job.stride : bytes);
        int64_t best = INT64_MIN;
        size_t place = 0;
        for (size_t i = 0; i < job.length; i++, x += step) {
            const int64_t key = job.flip ^ (bytes == 8   ? *(const int64_t *)x
                                            : bytes == 4 ? *(const int32_t *)x
                                                         : *(const int16_t *)x);
            place = key > best || (job.last_wins && key == best) ? i : place;
            best = FRL_MAX(best, key);
        }
        if (job.is_wide)
            ((int64_t *)job.y)[at] = (int64_t)place;
        else
            ((int32_t *)job.y)[at] = (int32_t)place;
    }
}

void frl_cpu_rank_integers(const frl_cpu_ranking *job, size_t bytes, bool is_along)
{
    if (bytes == 8)
        rank(job, 8, is_along);
    else if (bytes == 4)
        rank(job, 4, is_along);
    else
        rank(job, 2, is_along);
}
