/* Text that grows as it is printed to. */
#ifndef FRL_BASE_TEXT_H
#define FRL_BASE_TEXT_H

#include "base/memory.h"
#include "ferrule/backend.h"

/* Start one as `{.allocator = ...}`. If memory runs out, it notes that and grows no more. */
typedef struct frl_text {
    const frl_allocator *allocator;
    char *characters;
    size_t length;
    size_t capacity;
    bool failed;
} frl_text;

void frl_text_print(frl_text *text, const char *format, ...) FRL_PRINTF(2, 3);
void frl_text_append(frl_text *text, const void *bytes, size_t size);
/* A JSON string, in quotes. Bytes that are not UTF-8 become U+FFFD. */
void frl_text_quote(frl_text *text, const char *string);
void frl_text_free(frl_text *text);

#endif
