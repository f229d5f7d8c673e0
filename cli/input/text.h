/* Text files, however they were saved. */
#ifndef CLI_TEXT_H
#define CLI_TEXT_H

#include "file.h"

typedef struct text_lines {
    char *text;
    char **lines; /* in UTF-8, without space at either end */
    size_t count; /* blank lines at the end are left out */
} text_lines;

/* Takes UTF-8 or UTF-16, with or without a byte-order mark, or else Windows-1252; and lines that
 * end in LF, CRLF or CR. Call `text_free` also after an error. */
frl_error *text_decode(const contents *raw, text_lines *file);
void text_free(text_lines *file);

/* Whether it is mostly ASCII with no control characters, in any of those encodings. */
bool is_plain_text(const contents *raw);

#endif
