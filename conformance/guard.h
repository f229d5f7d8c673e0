/* Catches writes outside the memory that a backend was given, and memory that it never gives back.
 * The callbacks of a buffer kind carry no pointer of ours, so the state is the process's own. */
#ifndef CONFORMANCE_GUARD_H
#define CONFORMANCE_GUARD_H

#include "common.h"

enum {
    CANARY_BYTES = 256,
};

void canary_write(uint8_t *canary, size_t bytes);
/* How far into the canary the first changed byte is, or `bytes` if there is none. */
size_t canary_intact(const uint8_t *canary, size_t bytes);

/* What fresh memory is filled with, so that reading it before writing it shows. */
void guard_set_poison(uint8_t byte);
/* Puts canaries around each allocation made under these options. */
void guard_allocations(frl_options *options);
/* Gives each tensor and scratch block a buffer, and so canaries, of its own. */
void guard_blocks(frl_options *options);
/* A copy of the backend, valid until the next call, whose buffers end in canaries. */
const frl_backend *guard_backend(const frl_backend *backend);
/* How many layers that copy has accepted. */
size_t guard_accepted(void);
/* While this is set, each segment waits a little for one of another runner, so that they overlap.
 */
void guard_set_pairing(bool pairs);
/* How many segments that copy has submitted to its device. */
size_t guard_submissions(void);
/* Once all should have been freed: reports the first broken canary, or else what is left. */
frl_error *guard_conclude(void);

/* Memory for the caller's side of a binding, which ends at a page that cannot be touched. */
typedef struct fenced {
    uint8_t *data;
    size_t bytes;
    uint8_t *start;
    size_t usable;
} fenced;

/* Flush, the data ends at that page. Otherwise it is aligned, and has canaries on both sides. */
frl_error *fenced_create(size_t bytes, bool flush, fenced *memory);
frl_error *fenced_verify(const fenced *memory, const char *what, size_t index);
void fenced_free(fenced *memory);

#endif
