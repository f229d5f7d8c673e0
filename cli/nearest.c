#include "nearest.h"

#include <stdlib.h>
#include <string.h>

#include "common.h"

/* The letters of both words that are not in their longest common subsequence. */
static size_t unshared_letters(const char *word, const char *candidate)
{
    size_t length = strlen(candidate);
    size_t *shared = allocate(length + 1, sizeof *shared);
    for (const char *letter = word; *letter; letter++) {
        size_t diagonal = 0;
        for (size_t i = 1; i <= length; i++) {
            size_t above = shared[i];
            if (*letter == candidate[i - 1])
                shared[i] = diagonal + 1;
            else if (shared[i - 1] > above)
                shared[i] = shared[i - 1];
            diagonal = above;
        }
    }
    size_t unshared = strlen(word) + length - 2 * shared[length];
    free(shared);
    return unshared;
}

void nearest_offer(nearest *search, const char *candidate)
{
    size_t distance = unshared_letters(search->word, candidate);
    bool near = 5 * distance <= 2 * (strlen(search->word) + strlen(candidate));
    if (near && (!search->best || distance < search->distance)) {
        search->best = candidate;
        search->distance = distance;
    }
}
