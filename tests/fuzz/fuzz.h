/* What the fuzz targets share. */
#ifndef FRL_TESTS_FUZZ_H
#define FRL_TESTS_FUZZ_H

#include "drive.h"

int LLVMFuzzerTestOneInput(const uint8_t *bytes, size_t size);

#endif
