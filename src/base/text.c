#include "base/text.h"

#include <stdarg.h>
#include <stdio.h>
#include <string.h>

#include "base/error.h"
#include "numerics/checked.h"
#include "support/characters.h"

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

void frl_text_write(void *text, const char *characters, size_t length)
{
    frl_text_append(text, characters, length);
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

frl_figure frl_digits(double value, int digits)
{
    frl_figure figure = {0};
    snprintf(figure.text, sizeof figure.text, "%.*g", digits, value);
    frl_use_decimal_point(figure.text);
    return figure;
}

frl_figure frl_decimals(double value, int decimals)
{
    frl_figure figure = {0};
    snprintf(figure.text, sizeof figure.text, "%.*f", decimals, value);
    frl_use_decimal_point(figure.text);
    return figure;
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
        size_t length = frl_utf8_length((const char *)next);
        bool plain = length && !frl_is_control((const char *)next);
        end = plain ? mempcpy(end, next, length) : end + snprintf(end, escape, "\\x%02x", *next);
        next += plain ? length : 1;
    }
    *end = '\0';
    return line;
}
