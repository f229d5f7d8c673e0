/* Ufuncs, as NumPy calls them: elementwise functions that are each one C expression in a plain
 * loop. They serve masks, indices, comparisons, selects and casts, whose many types would be too
 * many to write over the vector layer. */
#ifndef FRL_CPU_JOBS_UFUNC_H
#define FRL_CPU_JOBS_UFUNC_H

#include "ferrule/graph.h"

enum {
    /* A loop of this constant length needs no remainder, so the compiler vectorises it. */
    FRL_CPU_UFUNC_CHUNK = 64,
    FRL_CPU_UFUNC_OPERANDS = 3,
};

/* `count` results. An operand's step is the elements from one chunk to the next: a whole chunk, or
 * 0 to read the same chunk again. The result may lie exactly over an operand of its own size. */
typedef struct frl_cpu_ufunc_job {
    const void *x[FRL_CPU_UFUNC_OPERANDS];
    size_t steps[FRL_CPU_UFUNC_OPERANDS];
    void *y;
    size_t count;
} frl_cpu_ufunc_job;

/* A list of these ends in zeros. A SELECT's types are the unsigned integers of its size. */
typedef struct frl_cpu_ufunc {
    uint8_t op, function, from, to;
    uint8_t cycles; /* for eight elements */
    void (*run)(const frl_cpu_ufunc_job *job);
} frl_cpu_ufunc;

/* Those that are compiled only once: divisions, calls of libm, and arithmetic in rare types. */
extern const frl_cpu_ufunc frl_cpu_scalar_ufuncs[];

/* The C type for each frl_type. A bool may be any byte. */
#define UFUNC_TYPE_BOOL uint8_t
#define UFUNC_TYPE_UINT8 uint8_t
#define UFUNC_TYPE_INT8 int8_t
#define UFUNC_TYPE_UINT16 uint16_t
#define UFUNC_TYPE_INT16 int16_t
#define UFUNC_TYPE_UINT32 uint32_t
#define UFUNC_TYPE_INT32 int32_t
#define UFUNC_TYPE_UINT64 uint64_t
#define UFUNC_TYPE_INT64 int64_t
#define UFUNC_TYPE_FLOAT16 uint16_t
#define UFUNC_TYPE_BFLOAT16 uint16_t
#define UFUNC_TYPE_FLOAT32 float
#define UFUNC_TYPE_FLOAT64 double

#ifdef __clang__
#define UFUNC_INDEPENDENT
#else
#define UFUNC_INDEPENDENT _Pragma("GCC ivdep")
#endif

#define UFUNC_LOOP(length, first, from, to, value)                         \
    for (size_t i = 0; i < (length); i++) {                                \
        __attribute__((unused)) const UFUNC_TYPE_##first a = first_row[i]; \
        __attribute__((unused)) const UFUNC_TYPE_##from b = second_row[i]; \
        __attribute__((unused)) const UFUNC_TYPE_##from c = third_row[i];  \
        y[i] = (UFUNC_TYPE_##to)(value);                                   \
    }

/* Defines a function of `a`, of the type `first`, and of `b` and `c`. */
#define DEFINE_UFUNC_OF(name, first, from, to, value)                       \
    static void name(const frl_cpu_ufunc_job *given)                        \
    {                                                                       \
        const frl_cpu_ufunc_job job = *given;                               \
        const UFUNC_TYPE_##first *first_row = job.x[0];                     \
        const UFUNC_TYPE_##from *second_row = job.x[1];                     \
        const UFUNC_TYPE_##from *third_row = job.x[2];                      \
        UFUNC_TYPE_##to *y = job.y;                                         \
        for (size_t left = job.count / FRL_CPU_UFUNC_CHUNK; left; left--) { \
            UFUNC_INDEPENDENT                                               \
            UFUNC_LOOP(FRL_CPU_UFUNC_CHUNK, first, from, to, value)         \
            first_row += job.steps[0];                                      \
            second_row += job.steps[1];                                     \
            third_row += job.steps[2];                                      \
            y += FRL_CPU_UFUNC_CHUNK;                                       \
        }                                                                   \
        UFUNC_LOOP(job.count % FRL_CPU_UFUNC_CHUNK, first, from, to, value) \
    }

/* A list of ufuncs is a macro of rows X(op, function, from, to, value), given to each of these. */
#define FRL_FN_NONE 0
#define UFUNC_NAME(op, function, from, to) ufunc_##op##_##function##_##from##_##to
#define DEFINE_UFUNC(op, function, from, to, value) \
    DEFINE_UFUNC_OF(UFUNC_NAME(op, function, from, to), from, from, to, value)
#define UFUNC_ROW(cycles, op, function, from, to) \
    {FRL_OP_##op, FRL_FN_##function,              \
     FRL_##from,  FRL_##to,                       \
     cycles,      UFUNC_NAME(op, function, from, to)},

#endif
