#include "support/json.h"

#include <inttypes.h>
#include <math.h>
#include <stdio.h>
#include <string.h>

#include "support/characters.h"

enum {
    NUMBER_ROOM = 40
};

static void put(frl_json *json, const char *text)
{
    json->write(json->user, text, strlen(text));
}

static void put_quoted(frl_json *json, const char *text)
{
    put(json, "\"");
    while (*text) {
        size_t length = frl_utf8_length(text);
        if (length && !frl_is_control(text) && !strchr("\"\\<", *text)) {
            json->write(json->user, text, length);
        } else {
            char escape[sizeof "\\ufffd"];
            snprintf(escape, sizeof escape, "\\u%04x", length ? (uint8_t)text[length - 1] : 0xfffd);
            put(json, escape);
        }
        text += length ? length : 1;
    }
    put(json, "\"");
}

static void start_line(frl_json *json)
{
    put(json, "\n");
    for (int level = 0; level < json->depth; level++)
        put(json, "  ");
}

static void put_value(frl_json *json, const char *key, const char *text)
{
    bool has_line = json->depth > 0 && json->depth <= json->indented_depth;
    if (json->needs_comma)
        put(json, has_line ? "," : ", ");
    if (has_line)
        start_line(json);
    if (key) {
        put_quoted(json, key);
        put(json, ": ");
    }
    put(json, text);
    json->needs_comma = true;
}

static void open_group(frl_json *json, const char *key, const char *opener, char closer)
{
    put_value(json, key, opener);
    json->closers[json->depth++] = closer;
    json->needs_comma = false;
}

void frl_json_object(frl_json *json, const char *key)
{
    open_group(json, key, "{", '}');
}

void frl_json_array(frl_json *json, const char *key)
{
    open_group(json, key, "[", ']');
}

void frl_json_end(frl_json *json)
{
    json->depth--;
    if (json->needs_comma && json->depth < json->indented_depth)
        start_line(json);
    json->write(json->user, &json->closers[json->depth], 1);
    json->needs_comma = true;
    if (json->depth == 0)
        put(json, "\n");
}

void frl_json_string(frl_json *json, const char *key, const char *value)
{
    put_value(json, key, value ? "" : "null");
    if (value)
        put_quoted(json, value);
}

void frl_json_strings(frl_json *json, const char *key, const char *const *values)
{
    frl_json_array(json, key);
    for (; values && *values; values++)
        frl_json_string(json, NULL, *values);
    frl_json_end(json);
}

void frl_json_integer(frl_json *json, const char *key, int64_t value)
{
    char number[NUMBER_ROOM];
    snprintf(number, sizeof number, "%" PRId64, value);
    put_value(json, key, number);
}

void frl_json_unsigned(frl_json *json, const char *key, uint64_t value)
{
    char number[NUMBER_ROOM];
    snprintf(number, sizeof number, "%" PRIu64, value);
    put_value(json, key, number);
}

void frl_json_real(frl_json *json, const char *key, double value)
{
    char number[NUMBER_ROOM];
    snprintf(number, sizeof number, "%.*g", value == rint(value) ? 17 : 12, value);
    frl_use_decimal_point(number);
    put_value(json, key, isfinite(value) ? number : "null");
}

void frl_json_flag(frl_json *json, const char *key, bool value)
{
    put_value(json, key, value ? "true" : "false");
}

void frl_json_shape(frl_json *json, const char *key, int rank, const int64_t *dims)
{
    if (rank < 0) {
        frl_json_string(json, key, NULL);
        return;
    }
    frl_json_array(json, key);
    int indented_depth = json->indented_depth;
    json->indented_depth = 0;
    for (int axis = 0; axis < rank; axis++) {
        if (dims[axis] == FRL_OPEN)
            frl_json_string(json, NULL, NULL);
        else
            frl_json_integer(json, NULL, dims[axis]);
    }
    frl_json_end(json);
    json->indented_depth = indented_depth;
}
