#include "base/json.h"

#include <inttypes.h>
#include <math.h>
#include <string.h>

void frl_json_begin(frl_text *text, const char *key, const char *bracket)
{
    if (text->length && !strchr("[{", text->characters[text->length - 1]))
        frl_text_print(text, ", ");
    if (key)
        frl_text_print(text, "\"%s\": ", key);
    frl_text_print(text, "%s", bracket);
}

void frl_json_end(frl_text *text, const char *bracket)
{
    frl_text_print(text, "%s", bracket);
}

void frl_json_string(frl_text *text, const char *key, const char *value)
{
    frl_json_begin(text, key, value ? "" : "null");
    if (value)
        frl_text_quote(text, value);
}

void frl_json_number(frl_text *text, const char *key, uint64_t value)
{
    frl_json_begin(text, key, "");
    frl_text_print(text, "%" PRIu64, value);
}

void frl_json_real(frl_text *text, const char *key, double value)
{
    frl_json_begin(text, key, isfinite(value) ? frl_digits(value, 12).text : "null");
}

void frl_json_flag(frl_text *text, const char *key, bool value)
{
    frl_json_begin(text, key, value ? "true" : "false");
}

void frl_json_list(frl_text *text, const char *key, int count, const int64_t *values)
{
    frl_json_begin(text, key, "[");
    for (int i = 0; i < count; i++)
        frl_json_number(text, NULL, (uint64_t)values[i]);
    frl_json_end(text, "]");
}
