#include "base/text.h"

#include <stdarg.h>
#include <stdio.h>
#include <string.h>

#include "base/checked.h"
#include "base/error.h"

/* Makes room for `length` more characters and a NUL. */
static bool reserve(frl_text *text, size_t length)
{
    if (text->failed || length < text->capacity - text->length)
        return !text->failed;
    size_t capacity = 2 * (text->length + length) + 256;
    char *larger = frl_allocate_raw(text->allocator, capacity, 1);
    text->failed = !larger;
    if (!larger)
        return false;
    if (text->length)
        memcpy(larger, text->characters, text->length);
    frl_release(text->allocator, text->characters);
    text->characters = larger;
    text->capacity = capacity;
    return true;
}

void frl_text_print(frl_text *text, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    int length = vsnprintf(NULL, 0, format, arguments);
    va_end(arguments);
    if (length < 0 || !reserve(text, (size_t)length))
        return;
    va_start(arguments, format);
    vsnprintf(text->characters + text->length, (size_t)length + 1, format, arguments);
    va_end(arguments);
    text->length += (size_t)length;
}

void frl_text_append(frl_text *text, const void *bytes, size_t size)
{
    if (!size || !reserve(text, size))
        return;
    memcpy(text->characters + text->length, bytes, size);
    text->length += size;
    text->characters[text->length] = '\0';
}

/* The length of the well-formed UTF-8 sequence at `bytes`, or 0. */
static int sequence_length(const unsigned char *bytes)
{
    static const uint32_t least[] = {0, 0, 0x80, 0x800, 0x10000};
    if (*bytes < 0x80)
        return 1;
    int length = __builtin_clz(~((uint32_t)*bytes << 24));
    if (length < 2 || length > 4)
        return 0;
    uint32_t code = *bytes & 0x7fU >> length;
    for (int i = 1; i < length; i++) {
        if ((bytes[i] & 0xc0) != 0x80)
            return 0;
        code = code << 6 | (bytes[i] & 0x3f);
    }
    bool surrogate = code >= 0xd800 && code <= 0xdfff;
    return code >= least[length] && code <= 0x10ffff && !surrogate ? length : 0;
}

static bool is_control(const unsigned char *bytes)
{
    return bytes[0] < ' ' || bytes[0] == 0x7f || (bytes[0] == 0xc2 && bytes[1] < 0xa0);
}

void frl_text_quote(frl_text *text, const char *string)
{
    const size_t longest_escape = strlen("\\ufffd");
    if (!reserve(text, strlen(string) * longest_escape + 2))
        return;
    char *end = text->characters + text->length;
    *end++ = '"';
    for (const unsigned char *next = (const unsigned char *)string; *next;) {
        int length = sequence_length(next);
        if (length && !is_control(next) && !strchr("\"\\<", *next))
            end = mempcpy(end, next, (size_t)length);
        else
            end += snprintf(end, longest_escape + 1, "\\u%04x", length ? next[length - 1] : 0xfffd);
        next += length ? length : 1;
    }
    text->length = (size_t)(stpcpy(end, "\"") - text->characters);
}

void frl_text_free(frl_text *text)
{
    frl_release(text->allocator, text->characters);
    *text = (frl_text){.allocator = text->allocator};
}

frl_error *frl_text_deliver(frl_text *text, frl_write_fn *write, void *user)
{
    frl_error *error = text->failed ? frl_out_of_memory() : NULL;
    if (!error)
        write(user, text->characters, text->length);
    frl_text_free(text);
    return error;
}

/* A locale's separator may take several bytes. */
static frl_figure with_point(frl_figure figure)
{
    char *separator = figure.text + strspn(figure.text, "-0123456789");
    if (!*separator || strchr("ein", *separator))
        return figure;
    const char *rest = separator + strcspn(separator, "0123456789");
    memmove(separator + 1, rest, strlen(rest) + 1);
    *separator = '.';
    return figure;
}

frl_figure frl_digits(double value, int digits)
{
    frl_figure figure = {0};
    snprintf(figure.text, sizeof figure.text, "%.*g", digits, value);
    return with_point(figure);
}

frl_figure frl_decimals(double value, int decimals)
{
    frl_figure figure = {0};
    snprintf(figure.text, sizeof figure.text, "%.*f", decimals, value);
    return with_point(figure);
}

frl_figure frl_size_text(uint64_t bytes)
{
    static const char *const units[] = {"B", "KiB", "MiB", "GiB"};
    size_t unit = 0;
    while (unit + 1 < FRL_COUNT_OF(units) && bytes >> 10 * (unit + 1))
        unit++;
    frl_figure figure = frl_decimals((double)bytes / (1 << 10 * unit), unit > 0);
    size_t length = strlen(figure.text);
    snprintf(figure.text + length, sizeof figure.text - length, " %s", units[unit]);
    return figure;
}

frl_line frl_one_line(const char *string)
{
    const size_t escape = sizeof "\\x00";
    frl_line line;
    char *end = line.text;
    for (const unsigned char *next = (const unsigned char *)string;
         *next && end + escape <= line.text + sizeof line.text;) {
        int length = sequence_length(next);
        bool plain = length && !is_control(next);
        end = plain ? mempcpy(end, next, (size_t)length)
                    : end + snprintf(end, escape, "\\x%02x", *next);
        next += plain ? length : 1;
    }
    *end = '\0';
    return line;
}
