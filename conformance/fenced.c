#include <sys/mman.h>
#include <unistd.h>

#include "guard.h"

static size_t page_bytes(void)
{
    return (size_t)sysconf(_SC_PAGESIZE);
}

frl_error *fenced_create(size_t bytes, bool flush, fenced *memory)
{
    size_t page = page_bytes();
    size_t usable = (bytes + 2 * (size_t)CANARY_BYTES + page - 1) / page * page;
    uint8_t *start =
        mmap(NULL, usable + page, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (start == MAP_FAILED)
        return frl_error_create(FRL_ERROR_MEMORY, "there is no memory for the case");
    *memory = (fenced){start + (flush ? usable - bytes : CANARY_BYTES), bytes, start, usable};
    if (mprotect(start + usable, page, PROT_NONE) != 0)
        return frl_error_create(FRL_ERROR_MEMORY, "a guard page cannot be made");
    canary_write(memory->data - CANARY_BYTES, CANARY_BYTES);
    canary_write(memory->data + bytes, flush ? 0 : CANARY_BYTES);
    return NULL;
}

frl_error *fenced_verify(const fenced *memory, const char *what, size_t index)
{
    const uint8_t *end = memory->data + memory->bytes;
    size_t after = end == memory->start + memory->usable ? 0 : CANARY_BYTES;
    if (canary_intact(end, after) < after)
        return bad_input("it wrote past the end of %s %zu, which has %zu bytes, at byte %zu", what,
                         index, memory->bytes, memory->bytes + canary_intact(end, after));
    if (canary_intact(memory->data - CANARY_BYTES, CANARY_BYTES) < CANARY_BYTES)
        return bad_input("it wrote before the start of %s %zu", what, index);
    return NULL;
}

void fenced_free(fenced *memory)
{
    if (memory->start)
        munmap(memory->start, memory->usable + page_bytes());
}
