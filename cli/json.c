#include "json.h"

#include <inttypes.h>
#include <math.h>

static void quote(const char *text)
{
    putchar('"');
    while (*text) {
        size_t length = utf8_length(text);
        if (length == 0)
            fputs("\\ufffd", stdout);
        else if (*text == '"' || *text == '\\')
            printf("\\%c", *text);
        else if ((unsigned char)*text < ' ' || *text == 0x7f)
            printf("\\u%04x", (unsigned)*text);
        else
            fwrite(text, 1, length, stdout);
        text += length ? length : 1;
    }
    putchar('"');
}

static void begin_value(json *out, const char *key)
{
    if (out->depth > 0)
        printf("%s\n%*s", out->follows ? "," : "", 2 * out->depth, "");
    if (key) {
        quote(key);
        fputs(": ", stdout);
    }
    out->follows = true;
}

static void begin_group(json *out, const char *key, const char brackets[2])
{
    begin_value(out, key);
    putchar(brackets[0]);
    out->closers[out->depth++] = brackets[1];
    out->follows = false;
}

void json_object(json *out, const char *key)
{
    begin_group(out, key, "{}");
}

void json_array(json *out, const char *key)
{
    begin_group(out, key, "[]");
}

void json_end(json *out)
{
    out->depth--;
    if (out->follows)
        printf("\n%*s", 2 * out->depth, "");
    putchar(out->closers[out->depth]);
    out->follows = true;
    if (out->depth == 0)
        putchar('\n');
}

void json_text(json *out, const char *key, const char *text)
{
    begin_value(out, key);
    if (text)
        quote(text);
    else
        fputs("null", stdout);
}

void json_texts(json *out, const char *key, const char *const *texts)
{
    json_array(out, key);
    for (; texts && *texts; texts++)
        json_text(out, NULL, *texts);
    json_end(out);
}

void json_number(json *out, const char *key, double value)
{
    begin_value(out, key);
    if (!isfinite(value))
        fputs("null", stdout);
    else
        printf("%.*g", value == rint(value) ? 17 : 9, value);
}

void json_integer(json *out, const char *key, int64_t value)
{
    begin_value(out, key);
    printf("%" PRId64, value);
}

void json_bool(json *out, const char *key, bool value)
{
    begin_value(out, key);
    fputs(value ? "true" : "false", stdout);
}

void json_shape(json *out, const char *key, int rank, const int64_t *dims)
{
    if (rank < 0) {
        json_text(out, key, NULL);
        return;
    }
    begin_value(out, key);
    putchar('[');
    for (int axis = 0; axis < rank; axis++) {
        fputs(axis ? ", " : "", stdout);
        if (dims[axis] < 0)
            fputs("null", stdout);
        else
            printf("%" PRId64, dims[axis]);
    }
    putchar(']');
}
