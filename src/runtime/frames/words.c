/* Reading the option `frame`, such as "nv12 1920x1080 stride=2048 bt709 mean=127.5 std=127.5". */
#include <inttypes.h>
#include <locale.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>

#include "runtime/frames/frames.h"

/* Stores the value in the field. Returns NULL, or what the value should have been. */
typedef const char *store_fn(const char *value, void *field);

static const char *store_true(const char *value, void *field)
{
    *(bool *)field = true;
    return *value ? "no value" : NULL;
}

static const char *store_false(const char *value, void *field)
{
    *(bool *)field = false;
    return *value ? "no value" : NULL;
}

static const char *store_count(const char *value, void *field)
{
    char *end = NULL;
    const long long count = strtoll(value, &end, 10);
    *(int64_t *)field = count;
    return !*end && count > 0 && count <= INT32_MAX ? NULL : "a whole number above 0";
}

/* With a decimal point, whatever the program's locale is. */
static double read_number(const char *text, char **end)
{
    const locale_t plain = newlocale(LC_NUMERIC_MASK, "C", (locale_t)0);
    const double number = plain ? strtod_l(text, end, plain) : NAN;
    if (plain)
        freelocale(plain);
    return number;
}

static const char *store_channels(const char *value, void *field)
{
    frl_channel_values *channels = field;
    for (channels->count = 0; channels->count < FRL_COUNT_OF(channels->values);) {
        char *end = NULL;
        const double number = read_number(value, &end);
        if (!isfinite(number) || end == value || (*end && *end != ','))
            break;
        channels->values[channels->count++] = number;
        if (!*end && channels->count != 2)
            return NULL;
        value = *end ? end + 1 : end;
    }
    return "one number, or three with commas between";
}

#define FIELD(name) offsetof(frl_frame_words, name)

static const struct {
    const char *name;
    store_fn *store;
    size_t field;
} keywords[] = {
    {"stride", store_count, FIELD(stride)},
    {"rows", store_count, FIELD(rows)},
    {"bt601", store_false, FIELD(is_bt709)},
    {"bt709", store_true, FIELD(is_bt709)},
    {"limited_range", store_false, FIELD(is_full_range)},
    {"full_range", store_true, FIELD(is_full_range)},
    {"to_bgr", store_true, FIELD(gives_bgr)},
    {"letterbox", store_true, FIELD(letterboxes)},
    {"mean", store_channels, FIELD(mean)},
    {"std", store_channels, FIELD(deviation)},
    {"fill", store_channels, FIELD(fill)},
};

static frl_error *read_format(const char *word, frl_frame_words *words)
{
    for (words->format = 1; frl_pixel_format_row_of(words->format); words->format++) {
        if (!strcasecmp(frl_pixel_format_row_of(words->format)->name, word))
            return NULL;
    }
    frl_error *error =
        frl_error_create(FRL_ERROR_OPTION, "it starts with '%s', but the formats are", word);
    for (int i = 1; frl_pixel_format_row_of(i); i++)
        error =
            frl_error_append(error, "%s %s", i > 1 ? "," : "", frl_pixel_format_row_of(i)->name);
    return error;
}

static frl_error *read_size(const char *word, frl_frame_words *words)
{
    int rank = 0;
    int64_t sides[FRL_MAX_RANK];
    if (!frl_parse_shape(word, &rank, sides) || rank != 2 ||
        FRL_MIN(sides[0], sides[1]) < FRL_FRAME_LEAST_SIDE ||
        FRL_MAX(sides[0], sides[1]) > FRL_FRAME_MOST_SIDE)
        return frl_error_create(FRL_ERROR_OPTION,
                                "a size is like 1920x1080, with sides from %d to %d, not '%s'",
                                FRL_FRAME_LEAST_SIDE, FRL_FRAME_MOST_SIDE, word);
    words->width = sides[0];
    words->height = sides[1];
    return NULL;
}

static frl_error *read_word(char *word, frl_frame_words *words)
{
    if (!words->format)
        return read_format(word, words);
    if (*word >= '0' && *word <= '9')
        return read_size(word, words);
    char *value = word + strcspn(word, "=");
    if (*value)
        *value++ = 0;
    frl_suggestion suggestion = {.wanted = word};
    for (size_t i = 0; i < FRL_COUNT_OF(keywords); i++) {
        frl_suggestion_offer(&suggestion, keywords[i].name);
        if (strcmp(keywords[i].name, word) != 0)
            continue;
        const char *wanted = keywords[i].store(value, (char *)words + keywords[i].field);
        return wanted ? frl_error_create(FRL_ERROR_OPTION, "'%s' takes %s, not '%s'", word, wanted,
                                         value)
                      : NULL;
    }
    return frl_suggestion_append(&suggestion,
                                 frl_error_create(FRL_ERROR_OPTION, "unknown word '%s'", word));
}

/* Fills in the stride and the rows of a frame that has a size. */
static frl_error *settle_storage(frl_frame_words *words)
{
    const frl_pixel_format_row *format = frl_pixel_format_row_of(words->format);
    if (!words->width)
        return words->stride || words->rows
                   ? frl_error_create(FRL_ERROR_OPTION, "a stride or rows need the frame's size")
                   : NULL;
    const int64_t width = words->width + (words->width & format->planes[1].shift_x);
    const int64_t least_stride = width * format->pixel_bytes;
    const int64_t even = format->planes[1].shift_y;
    words->stride = words->stride ? words->stride : words->width * format->pixel_bytes;
    words->rows = words->rows ? words->rows : words->height;
    if (words->stride < least_stride)
        return frl_error_create(FRL_ERROR_OPTION,
                                "a row of %" PRId64 " pixels in %s takes %" PRId64
                                " bytes, but the stride is %" PRId64,
                                words->width, format->name, least_stride, words->stride);
    if (words->rows < words->height)
        return frl_error_create(FRL_ERROR_OPTION,
                                "the frame is %" PRId64 " high, but has only %" PRId64 " rows",
                                words->height, words->rows);
    if ((words->stride | words->rows) & even)
        return frl_error_create(FRL_ERROR_OPTION,
                                "%s needs an even stride and rows, not %" PRId64 " and %" PRId64,
                                format->name, words->stride, words->rows);
    return NULL;
}

frl_error *frl_frame_words_read(const char *text, frl_frame_words *words)
{
    *words = (frl_frame_words){0};
    do {
        char word[128];
        text += strspn(text, " ");
        const int length = (int)strcspn(text, " ");
        if (snprintf(word, sizeof word, "%.*s", length, text) >= (int)sizeof word)
            return frl_error_create(FRL_ERROR_OPTION, "the word '%.20s...' is too long", word);
        FRL_TRY(read_word(word, words));
        text += length + strspn(text + length, " ");
    } while (*text);
    return settle_storage(words);
}
