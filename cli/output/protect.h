/* Keeps the command from writing over a file that it reads, under any name or through any link. */
#ifndef CLI_PROTECT_H
#define CLI_PROTECT_H

#include "common.h"

/* Does nothing unless the path leads to a regular file. */
void protect_file(const char *path);
/* Protects the model's file and its external weights, until it is called with NULL. */
void protect_model(const frl_model *model);

bool is_protected(const char *path);
/* Fails if the path, which may be NULL, leads to a protected file. */
frl_error *check_target(const char *path);

#endif
