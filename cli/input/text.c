#include "input/text.h"

#include <stdlib.h>
#include <string.h>

#define UTF8_MARK "\xef\xbb\xbf"

static char *put_character(char *out, uint32_t code)
{
    static const uint8_t leads[] = {0, 0xc0, 0xe0, 0xf0};
    int following = (code >= 0x80) + (code >= 0x800) + (code >= 0x10000);
    *out++ = (char)(leads[following] | code >> 6 * following);
    while (following-- > 0)
        *out++ = (char)(0x80 | (code >> 6 * following & 0x3f));
    return out;
}

static uint32_t unit_at(const contents *file, bool high_first, size_t i)
{
    if (i + 1 >= file->size)
        return 0;
    return (uint32_t)file->bytes[i + !high_first] << 8 | file->bytes[i + high_first];
}

/* Half of a surrogate pair becomes the replacement character. */
static char *from_utf16(const contents *file, bool high_first, char *out)
{
    for (size_t i = 0; i + 1 < file->size; i += 2) {
        uint32_t code = unit_at(file, high_first, i);
        if (code >> 10 == 0x36 && unit_at(file, high_first, i + 2) >> 10 == 0x37) {
            i += 2;
            code = 0x10000 + ((code & 0x3ff) << 10 | (unit_at(file, high_first, i) & 0x3ff));
        }
        out = put_character(out, code >> 11 == 0x1b ? 0xfffd : code);
    }
    return out;
}

static bool is_utf8(const char *text)
{
    while (*text && frl_utf8_length(text) > 0)
        text += frl_utf8_length(text);
    return !*text;
}

/* Latin-1, but for the row in which that has only control characters. */
static uint32_t from_windows_1252(uint8_t byte)
{
    static const uint16_t row[] = u"€\x81‚ƒ„…†‡ˆ‰Š‹Œ\x8dŽ\x8f\x90‘’“”•–—˜™š›œ\x9džŸ";
    return byte >= 0x80 && byte < 0xa0 ? row[byte - 0x80] : byte;
}

/* UTF-16 has a zero byte in each line break, if nowhere else. A stray one is no sign of it. */
static bool has_many_zeros(const contents *file)
{
    size_t zeros = 0;
    size_t breaks = 0;
    for (size_t i = 0; i < file->size; i++) {
        zeros += file->bytes[i] == 0;
        breaks += file->bytes[i] == '\n';
    }
    return 2 * zeros > breaks;
}

/* Returns the end of what it wrote. Without a mark, UTF-16 shows in where its zero bytes are. */
static char *to_utf8(const contents *file, char *out)
{
    const uint8_t *zero = memchr(file->bytes, 0, file->size);
    if (starts_with(file, "\xff\xfe") || starts_with(file, "\xfe\xff"))
        return from_utf16(file, file->bytes[0] == 0xfe, out);
    if (zero && has_many_zeros(file))
        return from_utf16(file, (zero - file->bytes) % 2 == 0, out);
    if (is_utf8((const char *)file->bytes))
        return mempcpy(out, file->bytes, file->size);
    for (size_t i = 0; i < file->size; i++)
        out = put_character(out, from_windows_1252(file->bytes[i]));
    return out;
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

static void split_lines(text_lines *file)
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
}

frl_error *text_decode(const contents *raw, text_lines *file)
{
    *file = (text_lines){.text = allocate(raw->size + 1, 3)};
    const char *end = to_utf8(raw, file->text);
    if (end != file->text + strlen(file->text))
        return bad_input("it has a NUL, so it is not text in UTF-8, UTF-16 or Windows-1252");
    split_lines(file);
    return file->count > 0 ? NULL : bad_input("the file has only blank lines");
}

bool is_plain_text(const contents *raw)
{
    text_lines file;
    frl_error *error = text_decode(raw, &file);
    size_t plain = 0;
    size_t foreign = 0;
    bool controls = false;
    for (size_t i = 0; i < file.count; i++) {
        for (const uint8_t *next = (const uint8_t *)file.lines[i]; *next; next++) {
            controls |= *next < ' ' && *next != '\t';
            plain += *next < 0x7f;
            foreign += *next >= 0xc0;
        }
    }
    frl_error_free(error);
    text_free(&file);
    return !error && !controls && plain > foreign;
}

void text_free(text_lines *file)
{
    free((void *)file->lines);
    free(file->text);
}
