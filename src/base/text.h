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
/* An frl_write_fn that appends to the frl_text that it is given. */
void frl_text_write(void *text, const char *characters, size_t length);
void frl_text_free(frl_text *text);
/* Hands the text to `write`, unless it has failed, and frees it. */
frl_error *frl_text_deliver(frl_text *text, frl_write_fn *write, void *user);

/* For use as temporaries. Numbers have a decimal point, whatever the locale. */
typedef struct frl_figure {
    char text[40];
} frl_figure;

typedef struct frl_line {
    char text[1024];
} frl_line;

/* As "%.*g" and "%.*f". */
frl_figure frl_digits(double value, int digits);
frl_figure frl_decimals(double value, int decimals);
/* "1.5 KiB" */
frl_figure frl_size_text(uint64_t bytes);
/* With control characters, and bytes that are not UTF-8, spelt as "\x0a". A long one is cut. */
frl_line frl_one_line(const char *string);

#endif
