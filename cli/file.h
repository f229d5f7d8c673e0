/* Whole files. But for writing, errors leave it to the caller to name the file. */
#ifndef CLI_FILE_H
#define CLI_FILE_H

#include "common.h"

typedef struct contents {
    uint8_t *bytes; /* followed by a NUL; the owner frees them, also after an error */
    size_t size;
} contents;

/* Reads pipes too. The command then never writes over the file. */
frl_error *file_read(const char *path, contents *file);
bool has_at(const contents *file, size_t offset, const char *magic);
bool starts_with(const contents *file, const char *magic);

/* Whole or not at all. */
frl_error *file_write(const char *path, const contents *file);

/* Each of `extensions` stands between spaces, as in " .jpg .jpeg ". Case is ignored. */
bool has_extension(const char *path, const char *extensions);
bool is_folder(const char *path);
/* Makes the folder and its parents. */
frl_error *make_folder(const char *path);

#endif
