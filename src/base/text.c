#include "base/text.h"

#include <stdarg.h>
#include <stdio.h>
#include <string.h>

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

void frl_text_quote(frl_text *text, const char *string)
{
    const size_t longest_escape = strlen("\\ufffd");
    if (!reserve(text, strlen(string) * longest_escape + 2))
        return;
    char *end = text->characters + text->length;
    *end++ = '"';
    for (const unsigned char *next = (const unsigned char *)string; *next;) {
        int length = sequence_length(next);
        if (length && *next >= ' ' && *next != '"' && *next != '\\')
            end = mempcpy(end, next, (size_t)length);
        else
            end += snprintf(end, longest_escape + 1, "\\u%04x", length ? *next : 0xfffd);
        next += length ? length : 1;
    }
    text->length = (size_t)(stpcpy(end, "\"") - text->characters);
}

void frl_text_free(frl_text *text)
{
    frl_release(text->allocator, text->characters);
    *text = (frl_text){.allocator = text->allocator};
}
