/* Finds what a misspelt word was meant to be. */
#ifndef CLI_NEAREST_H
#define CLI_NEAREST_H

#include <stddef.h>

typedef struct nearest {
    const char *word;
    const char *best; /* NULL while nothing is near */
    size_t distance;
} nearest;

void nearest_offer(nearest *search, const char *candidate);

#endif
