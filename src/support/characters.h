/* UTF-8, and numbers as text. */
#ifndef FRL_SUPPORT_CHARACTERS_H
#define FRL_SUPPORT_CHARACTERS_H

#include <stdbool.h>
#include <stddef.h>

/* The length of the well-formed UTF-8 character that starts a NUL-terminated text, or 0. */
size_t frl_utf8_length(const char *text);
/* Whether the text starts with a C0 or C1 control character, or with DEL. */
bool frl_is_control(const char *text);
/* Replaces the locale's decimal separator with a point, in a number that printf wrote. */
void frl_use_decimal_point(char *number);

#endif
