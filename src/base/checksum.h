/* A hash of long data, at about the speed of memory. Saved models hold it, so it cannot change. */
#ifndef FRL_BASE_CHECKSUM_H
#define FRL_BASE_CHECKSUM_H

#include "support/hash.h"
#include "support/write_file.h"

uint64_t frl_checksum(const void *bytes, size_t size);
/* The same, however the bytes are cut into pieces. */
uint64_t frl_checksum_pieces(size_t count, const frl_piece *pieces);
/* Whichever of frl_checksum and frl_hash_bytes is quicker for this size. */
uint64_t frl_hash_list(uint64_t hash, const void *bytes, size_t size);

#endif
