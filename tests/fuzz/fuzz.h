/* What libFuzzer calls, and what the targets share. */
#ifndef FRL_TESTS_FUZZ_H
#define FRL_TESTS_FUZZ_H

#include <stdlib.h>
#include <string.h>

#include "drive.h"
#include "file.h"

int LLVMFuzzerTestOneInput(const uint8_t *bytes, size_t size);

/* As the command's parsers take a file. Free its bytes. */
static inline contents as_contents(const uint8_t *bytes, size_t size)
{
    return (contents){memcpy(allocate(size + 1, 1), bytes, size), size};
}

#endif
