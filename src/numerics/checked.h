/* Size arithmetic that notices overflow, and the small helpers that go with it. */
#ifndef FERRULE_NUMERICS_CHECKED_H
#define FERRULE_NUMERICS_CHECKED_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#define FRL_COUNT_OF(array) (sizeof(array) / sizeof((array)[0]))
#define FRL_MIN(a, b) ((a) < (b) ? (a) : (b))
#define FRL_MAX(a, b) ((a) > (b) ? (a) : (b))

/* True if the exact result fits in `*result`, whatever the integer types. */
#define frl_checked_add(a, b, result) (!__builtin_add_overflow(a, b, result))
#define frl_checked_sub(a, b, result) (!__builtin_sub_overflow(a, b, result))
#define frl_checked_mul(a, b, result) (!__builtin_mul_overflow(a, b, result))

static inline size_t frl_divide_up(size_t value, size_t divisor)
{
    return value / divisor + (value % divisor != 0);
}

static inline size_t frl_round_up(size_t value, size_t multiple)
{
    return frl_divide_up(value, multiple) * multiple;
}

static inline bool frl_is_power_of_two(size_t value)
{
    return value && !(value & (value - 1));
}

static inline int64_t frl_clamp(int64_t value, int64_t least, int64_t most)
{
    return value < least ? least : FRL_MIN(value, most);
}

#endif
