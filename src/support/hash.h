/* A 64-bit hash for keys and tables. It is no defence against chosen collisions. */
#ifndef FRL_SUPPORT_HASH_H
#define FRL_SUPPORT_HASH_H

#include <stddef.h>
#include <stdint.h>
#include <string.h>

static inline uint64_t frl_hash_word(uint64_t hash, uint64_t word)
{
    hash = (hash ^ word) * UINT64_C(0x9e3779b97f4a7c15) + 1;
    hash = (hash ^ hash >> 32) * UINT64_C(0xd1342543de82ef95);
    return hash ^ hash >> 29;
}

static inline uint64_t frl_hash_bytes(uint64_t hash, const void *bytes, size_t size)
{
    const char *next = bytes;
    uint64_t word;
    hash = frl_hash_word(hash, size);
    for (; size >= sizeof word; size -= sizeof word, next += sizeof word) {
        memcpy(&word, next, sizeof word);
        hash = frl_hash_word(hash, word);
    }
    if (!size)
        return hash;
    word = 0;
    memcpy(&word, next, size);
    return frl_hash_word(hash, word);
}

#endif
