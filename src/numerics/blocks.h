/* Fields of 2, 4 or 8 bits, which fill each byte from its low bits up: see frl_blocks. */
#ifndef FERRULE_NUMERICS_BLOCKS_H
#define FERRULE_NUMERICS_BLOCKS_H

#include "elements.h"

static inline size_t frl_field_bytes(size_t count, int bits)
{
    const size_t per_byte = (size_t)(8 / bits);
    return count / per_byte + (count % per_byte != 0);
}

static inline int frl_field(const uint8_t *bytes, size_t index, int bits)
{
    const uint64_t bit = (uint64_t)index * (uint64_t)bits;
    return bytes[bit / 8] >> bit % 8 & ((1 << bits) - 1);
}

/* Of one block of a row that has `blocks`. `zero_points` are the constant's values, or NULL. */
static inline float frl_block_zero_point(const void *zero_points, frl_type type, int bits,
                                         size_t blocks, size_t row, size_t block)
{
    if (!zero_points)
        return (float)(1 << (bits - 1));
    if (type != FRL_UINT8)
        return (float)frl_load_float(zero_points, type, row * blocks + block);
    return (float)frl_field((const uint8_t *)zero_points + row * frl_field_bytes(blocks, bits),
                            block, bits);
}

#endif
