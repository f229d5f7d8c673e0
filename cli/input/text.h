/* Text files. */
#ifndef CLI_TEXT_H
#define CLI_TEXT_H

#include "file.h"

typedef struct text_lines {
    char *text;
    char **lines; /* in UTF-8, without space at either end */
    size_t count; /* blank lines at the end are left out */
} text_lines;

/* Converts the file from `encoding`, which is UTF-8 if it is NULL or the file starts with UTF-8's
 * byte-order mark. Call `text_free` also after an error. */
frl_error *text_decode(const contents *raw, const char *encoding, text_lines *file);
/* Cuts the decoded text into lines, which may end in LF, CRLF or CR. */
frl_error *text_split(text_lines *file);
void text_free(text_lines *file);

/* Tells a text file from raw values, so that text in another encoding is refused as such. */
bool looks_like_text(const contents *raw);

#endif
