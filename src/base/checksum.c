#include "base/checksum.h"

#include "numerics/checked.h"

enum {
    LEAST_SUMMED = 256,
    LANES = 8,
    BLOCK = LANES * sizeof(uint64_t)
};

typedef struct summer {
    uint64_t lanes[LANES];
    uint8_t partial[BLOCK];
    size_t size;
} summer;

/* Each step is a bijection of its word and of its lane, so a change to any one word shows. */
static void add_blocks(summer *self, const uint8_t *bytes, size_t blocks)
{
    uint64_t lanes[LANES];
    memcpy(lanes, self->lanes, sizeof lanes);
    for (; blocks; blocks--) {
#pragma GCC unroll 8
        for (size_t i = 0; i < LANES; i++, bytes += sizeof(uint64_t)) {
            uint64_t word;
            memcpy(&word, bytes, sizeof word);
            word = (lanes[i] + word) * UINT64_C(0x9e3779b97f4a7c15);
            lanes[i] = word << 29 | word >> 35;
        }
    }
    memcpy(self->lanes, lanes, sizeof lanes);
}

static void add_piece(summer *self, frl_piece piece)
{
    const uint8_t *bytes = piece.bytes;
    for (size_t done = 0, step; done < piece.size; done += step, self->size += step) {
        size_t held = self->size % BLOCK;
        size_t left = piece.size - done;
        if (bytes && !held && left >= BLOCK) {
            step = left - left % BLOCK;
            add_blocks(self, bytes + done, left / BLOCK);
            continue;
        }
        step = FRL_MIN(left, BLOCK - held);
        if (bytes)
            memcpy(self->partial + held, bytes + done, step);
        else
            memset(self->partial + held, 0, step);
        if (held + step == BLOCK)
            add_blocks(self, self->partial, 1);
    }
}

uint64_t frl_checksum_pieces(size_t count, const frl_piece *pieces)
{
    summer sum = {0};
    for (size_t i = 0; i < count; i++)
        add_piece(&sum, pieces[i]);
    uint64_t hash = frl_hash_bytes(sum.size, sum.lanes, sizeof sum.lanes);
    return frl_hash_bytes(hash, sum.partial, sum.size % BLOCK);
}

uint64_t frl_checksum(const void *bytes, size_t size)
{
    return frl_checksum_pieces(1, &(frl_piece){bytes, size});
}

uint64_t frl_hash_list(uint64_t hash, const void *bytes, size_t size)
{
    return size < LEAST_SUMMED ? frl_hash_bytes(hash, bytes, size)
                               : frl_hash_word(hash, frl_checksum(bytes, size));
}
