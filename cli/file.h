/* Whole files. Errors here leave it to the caller to name the file. */
#ifndef CLI_FILE_H
#define CLI_FILE_H

#include "common.h"

typedef struct contents {
    uint8_t *bytes; /* followed by a NUL; the owner frees them, also after an error */
    size_t size;
} contents;

/* Reads pipes too. */
frl_error *file_read(const char *path, contents *file);
bool has_at(const contents *file, size_t offset, const char *magic);
bool starts_with(const contents *file, const char *magic);

/* Whole or not at all. */
frl_error *file_write(const char *path, const contents *file);

bool is_folder(const char *path);
/* Makes the folder and its parents. */
frl_error *make_folder(const char *path);

/* A file that is written under a hidden name, so that it appears whole or not at all. It follows a
 * link, and keeps the permissions. A pipe, a device or standard output is simply written to. */
typedef struct draft {
    char *target;
    char *temporary;
    FILE *stream;
} draft;

/* After `draft_open`, whether or not anything fails, call `draft_free`. */
frl_error *draft_open(draft *file, const char *path);
/* Reports any write that failed, and waits for the disk. */
frl_error *draft_close(draft *file);
frl_error *draft_publish(draft *file);
void draft_free(draft *file);

#endif
