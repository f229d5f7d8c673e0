/* Writing JSON. `key` is NULL for the document and for the items of a list. */
#ifndef FRL_BASE_JSON_H
#define FRL_BASE_JSON_H

#include "base/text.h"

/* Starts a value with `bracket`, after any comma that it needs. */
void frl_json_begin(frl_text *text, const char *key, const char *bracket);
void frl_json_end(frl_text *text, const char *bracket);
/* NULL is null. */
void frl_json_string(frl_text *text, const char *key, const char *value);
void frl_json_number(frl_text *text, const char *key, uint64_t value);
/* NaN and the infinities are null. */
void frl_json_real(frl_text *text, const char *key, double value);
void frl_json_flag(frl_text *text, const char *key, bool value);
void frl_json_list(frl_text *text, const char *key, int count, const int64_t *values);

#endif
