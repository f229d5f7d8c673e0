/* Telling one build of some code from another. */
#ifndef FRL_BASE_BUILD_ID_H
#define FRL_BASE_BUILD_ID_H

#include <stdint.h>

/* A hash that stands for the program or shared object with this address in it: of the linker's
 * build ID, or else of the code itself. */
uint64_t frl_build_id(uintptr_t code);

#endif
