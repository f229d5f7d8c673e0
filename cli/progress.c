#include "progress.h"

#include <unistd.h>

#include "common.h"

void show_progress(const char *phase, size_t done, size_t all)
{
    if (!isatty(STDERR_FILENO)) {
        if (!done)
            note("%s (%zu)", phase, all);
    } else if (done < all) {
        fprintf(stderr, "\r%s: %zu of %zu\033[K", phase, done + 1, all);
    } else {
        fputs("\r\033[K", stderr);
    }
}
