/* Labels in JSON: ["cat"], {"0": "cat"}, {"cat": 0}, ImageNet's {"0": ["n02123045", "cat"]}, and a
 * Hugging Face configuration with its "id2label". Python's spelling, {0: 'cat'}, is read too. */
#include <ctype.h>
#include <stdlib.h>
#include <string.h>

#include "input/labels.h"

#define SPACES " \t\r\n"
#define DIGITS "0123456789"

typedef struct parser {
    const char *at;
    char *free_space; /* for names, decoded */
    label_list *labels;
    size_t capacity;
    bool has_names_as_keys;
} parser;

static char peek(parser *json)
{
    json->at += strspn(json->at, SPACES);
    return *json->at;
}

static bool take(parser *json, char wanted)
{
    bool found = peek(json) == wanted;
    json->at += found;
    return found;
}

static bool is_quote(char letter)
{
    return letter == '"' || letter == '\'';
}

static bool take_hex(parser *json, uint32_t *code)
{
    char digits[5] = "";
    if (strncmp(json->at, "\\u", 2) != 0 || strspn(json->at + 2, DIGITS "abcdefABCDEF") < 4)
        return false;
    *code = (uint32_t)strtoul(memcpy(digits, json->at + 2, 4), NULL, 16);
    json->at += strlen("\\u0000");
    return true;
}

static void put_utf8(parser *json, uint32_t code)
{
    static const uint8_t leads[] = {0, 0xc0, 0xe0, 0xf0};
    int following = (code >= 0x80) + (code >= 0x800) + (code >= 0x10000);
    *json->free_space++ = (char)(leads[following] | code >> 6 * following);
    while (following-- > 0)
        *json->free_space++ = (char)(0x80 | (code >> 6 * following & 0x3f));
}

static bool take_escape(parser *json)
{
    static const char letters[] = "\"'\\/bfnrt";
    const char *letter = json->at[1] ? strchr(letters, json->at[1]) : NULL;
    if (letter) {
        *json->free_space++ = "\"'\\/\b\f\n\r\t"[letter - letters];
        json->at += 2;
        return true;
    }
    uint32_t code = 0;
    uint32_t low = 0;
    if (!take_hex(json, &code))
        return false;
    if (code >> 10 == 0x36 && take_hex(json, &low) && low >> 10 == 0x37)
        code = 0x10000 + ((code & 0x3ff) << 10 | (low & 0x3ff));
    put_utf8(json, code);
    return code != 0 && code >> 11 != 0x1b;
}

/* A string, or else the digits of a whole number. NULL if neither comes next. */
static char *take_scalar(parser *json)
{
    char *text = json->free_space;
    char quote = peek(json);
    if (isdigit((unsigned char)quote)) {
        while (isdigit((unsigned char)*json->at))
            *json->free_space++ = *json->at++;
    } else if (is_quote(quote)) {
        for (json->at++; *json->at != quote;) {
            if (!*json->at)
                return NULL;
            if (*json->at != '\\')
                *json->free_space++ = *json->at++;
            else if (!take_escape(json))
                return NULL;
        }
        json->at++;
    } else {
        return NULL;
    }
    *json->free_space++ = '\0';
    return text;
}

static bool parse_index(const char *text, size_t *index)
{
    *index = strtoul(text, NULL, 10);
    return *text && strlen(text) <= 9 && !text[strspn(text, DIGITS)];
}

static void add_label(parser *json, size_t index, char *name)
{
    label_list *labels = json->labels;
    text_lines *names = &labels->names;
    if (names->count == json->capacity) {
        json->capacity = 2 * json->capacity + 64;
        names->lines = (char **)reallocate((void *)names->lines, json->capacity, sizeof(char *));
        labels->indices = reallocate(labels->indices, json->capacity, sizeof(size_t));
    }
    labels->indices[names->count] = index;
    names->lines[names->count++] = name;
}

static bool take_item(parser *json)
{
    char *name = take_scalar(json);
    if (name)
        add_label(json, json->labels->names.count, name);
    return name;
}

/* ImageNet's ["n02123045", "tabby"], after its bracket. */
static char *take_synset(parser *json)
{
    const char *synset = take_scalar(json);
    size_t offset = 0;
    bool is_synset = synset && *synset == 'n' && parse_index(synset + 1, &offset);
    char *name = is_synset && take(json, ',') ? take_scalar(json) : NULL;
    return take(json, ']') ? name : NULL;
}

/* A value that is a bare number is the class, and its key the name, as in PyTorch's class_to_idx.
 */
static bool take_member(parser *json)
{
    char *key = take_scalar(json);
    if (!key || !take(json, ':'))
        return false;
    bool is_reversed = isdigit((unsigned char)peek(json));
    char *value = take(json, '[') ? take_synset(json) : take_scalar(json);
    size_t index = 0;
    if (!value || !parse_index(is_reversed ? value : key, &index))
        return false;
    json->has_names_as_keys |= is_reversed;
    add_label(json, index, is_reversed ? key : value);
    return true;
}

static bool take_labels(parser *json)
{
    bool is_list = take(json, '[');
    if (!is_list && !take(json, '{'))
        return false;
    char closer = is_list ? ']' : '}';
    do {
        if (!(is_list ? take_item : take_member)(json))
            return false;
    } while (take(json, ',') && peek(json) != closer);
    return take(json, closer);
}

/* Moves to the value of the outermost object's "id2label". Inner ones describe parts of a model. */
static bool find_id2label(parser *json)
{
    parser search = *json;
    for (ptrdiff_t depth = 0; peek(&search);) {
        if (!is_quote(*search.at)) {
            depth += (*search.at == '{') - (*search.at == '}');
            search.at++;
            continue;
        }
        const char *key = take_scalar(&search);
        if (key && depth == 1 && strcmp(key, "id2label") == 0 && take(&search, ':')) {
            json->at = search.at;
            return true;
        }
    }
    return false;
}

static int by_value(const void *left, const void *right)
{
    size_t a = *(const size_t *)left;
    size_t b = *(const size_t *)right;
    return (a > b) - (a < b);
}

/* This also tells a configuration of sizes from a map of names to classes. */
static frl_error *check_indices(const label_list *labels, bool must_be_dense)
{
    size_t count = labels->names.count;
    size_t *sorted =
        memcpy(allocate(count, sizeof *sorted), labels->indices, count * sizeof *sorted);
    qsort(sorted, count, sizeof *sorted, by_value);
    frl_error *error = NULL;
    for (size_t i = 1; i < count && !error; i++) {
        if (sorted[i] == sorted[i - 1])
            error = bad_input("the JSON gives class %zu two names", sorted[i]);
    }
    if (!error && must_be_dense && sorted[count - 1] > count)
        error = bad_input("the JSON maps names to numbers, but these do not count its classes");
    free(sorted);
    return error;
}

bool is_json(const char *text)
{
    text += strspn(text, SPACES);
    if (*text != '[' && *text != '{')
        return false;
    const char *first = text + 1 + strspn(text + 1, SPACES);
    if (isdigit((unsigned char)*first)) {
        first += strspn(first, DIGITS " ");
        return *first == ':' || *first == ',';
    }
    return !*first || strchr("\"'[]{}", *first);
}

frl_error *labels_from_json(const char *text, label_list *labels)
{
    *labels = (label_list){{allocate(2 * strlen(text) + 1, 1)}};
    parser json = {text, labels->names.text, labels};
    bool is_configuration = find_id2label(&json);
    if (take_labels(&json) && (is_configuration || !peek(&json)))
        return check_indices(labels, json.has_names_as_keys);
    size_t line = 1;
    for (; text < json.at; text++)
        line += *text == '\n';
    return bad_input(
        "line %zu: labels in JSON must be a list of names, a map between class numbers "
        "and names, or a configuration with \"id2label\"",
        line);
}
