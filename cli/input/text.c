#include "input/text.h"

#include <iconv.h>
#include <stdlib.h>
#include <string.h>

#define UTF8_MARK "\xef\xbb\xbf"

static bool has_utf16_mark(const contents *raw)
{
    return starts_with(raw, "\xff\xfe") || starts_with(raw, "\xfe\xff");
}

/* `decoded` is the text before the fault. */
static frl_error *not_in_encoding(const contents *raw, const char *encoding, const char *decoded)
{
    if (has_utf16_mark(raw))
        return bad_input("it cannot be read as %s, and starts with the byte-order mark of UTF-16; "
                         "save it as UTF-8, or give --encoding UTF-16",
                         encoding);
    if (memchr(raw->bytes, 0, raw->size))
        return bad_input("it has zero bytes, and cannot be read as %s; save it as UTF-8, or name "
                         "its encoding, such as --encoding UTF-16LE",
                         encoding);
    size_t line = 1;
    for (; *decoded; decoded++)
        line += *decoded == '\n';
    return bad_input("line %zu is not valid %s; save the file as UTF-8, or name its encoding, such "
                     "as --encoding WINDOWS-1252",
                     line, encoding);
}

frl_error *text_decode(const contents *raw, const char *encoding, text_lines *file)
{
    *file = (text_lines){.text = allocate(raw->size + 1, 4)};
    size_t mark = starts_with(raw, UTF8_MARK) ? strlen(UTF8_MARK) : 0;
    encoding = encoding && !mark ? encoding : "UTF-8";
    iconv_t decoder = iconv_open("UTF-8", encoding);
    if ((intptr_t)decoder == -1)
        return bad_usage("--encoding takes a name from `iconv -l`, not '%s'", encoding);
    char *from = (char *)raw->bytes + mark;
    char *to = file->text;
    size_t left = raw->size - mark;
    size_t room = 4 * raw->size;
    iconv(decoder, &from, &left, &to, &room);
    /* Some decoders hold a letter back, in case an accent follows. */
    iconv(decoder, NULL, NULL, &to, &room);
    iconv_close(decoder);
    bool is_whole = left == 0 && to == file->text + strlen(file->text);
    return is_whole ? NULL : not_in_encoding(raw, encoding, file->text);
}

static char *trim(char *line)
{
    char *end = line + strlen(line);
    while (end > line && (end[-1] == ' ' || end[-1] == '\t' || end[-1] == '\x1a'))
        *--end = '\0';
    while (strncmp(line, UTF8_MARK, strlen(UTF8_MARK)) == 0)
        line += strlen(UTF8_MARK);
    return line + strspn(line, " \t");
}

frl_error *text_split(text_lines *file)
{
    size_t capacity = 0;
    for (char *line = file->text; *line;) {
        char *end = line + strcspn(line, "\r\n");
        size_t returns = strspn(end, "\r");
        char *next = end[returns] == '\n' ? end + returns + 1 : end + (*end != '\0');
        *end = '\0';
        if (file->count == capacity) {
            capacity = 2 * capacity + 64;
            file->lines = (char **)reallocate((void *)file->lines, capacity, sizeof(char *));
        }
        file->lines[file->count++] = trim(line);
        line = next;
    }
    while (file->count > 0 && !*file->lines[file->count - 1])
        file->count--;
    return file->count > 0 ? NULL : bad_input("the file has only blank lines");
}

void text_free(text_lines *file)
{
    free((void *)file->lines);
    free(file->text);
}

static bool is_ascii_text(unsigned code)
{
    return (code >= ' ' && code < 0x7f) || (code && code < ' ' && strchr("\t\n\r\x1a", (int)code));
}

static bool looks_like_utf16(const contents *raw, size_t low_byte)
{
    size_t ascii = 0;
    for (size_t i = 0; i + 1 < raw->size; i += 2)
        ascii += is_ascii_text(raw->bytes[i + low_byte]) && !raw->bytes[i + 1 - low_byte];
    return has_utf16_mark(raw) ? 4 * ascii >= raw->size : 2 * ascii == raw->size;
}

bool looks_like_text(const contents *raw)
{
    size_t ascii = 0;
    size_t high = 0;
    for (size_t i = 0; i < raw->size; i++) {
        ascii += is_ascii_text(raw->bytes[i]);
        high += raw->bytes[i] >= 0x80;
    }
    return (ascii + high == raw->size && (ascii > high || starts_with(raw, UTF8_MARK))) ||
           looks_like_utf16(raw, 0) || looks_like_utf16(raw, 1);
}
