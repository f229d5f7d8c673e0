#include "input/numbers.h"

#include <ctype.h>
#include <errno.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "input/text.h"

#define UNICODE_MINUS "\xe2\x88\x92"
#define NO_BREAK_SPACE "\xc2\xa0"

typedef struct field {
    char text[400]; /* as C would spell it; room for the greatest double, written out */
    const char *start;
    int length;
    size_t empty_cells; /* just before it */
    bool is_bracketed;  /* alone in round brackets, as accountants write a negative number */
} field;

/* How the numbers use a point, or a comma. */
typedef struct mark_use {
    const char *example; /* the first number that has it, or NULL */
    int length;
    bool is_decimal; /* in some number it cannot be a thousands separator */
} mark_use;

/* One reading of the text. Without `values` it only counts, and checks that all are numbers. */
typedef struct reading {
    const text_lines *file;
    bool decimal_commas;
    array *values;
    size_t count;
    size_t rows;
    size_t columns; /* of the first row */
    size_t header_lines;
    size_t odd_line; /* the first with another count of values, or 0 */
    size_t odd_length;
    size_t indent; /* the empty cells that the first row starts with */
    mark_use point;
    mark_use comma;
    bool has_unmarked;
    bool has_semicolons;
    bool has_tabs;
} reading;

static bool ends_cell(const reading *state, char letter)
{
    return letter == ';' || letter == '\t' || (letter == ',' && !state->decimal_commas);
}

static size_t filler_length(const char *text)
{
    if (strncmp(text, NO_BREAK_SPACE, 2) == 0)
        return 2;
    return *text && strchr(" []{}()'", *text);
}

static void respell(field *next)
{
    size_t length = 0;
    for (int i = 0; i < next->length && length + 1 < sizeof next->text; i++) {
        char letter = next->start[i];
        if (strncmp(next->start + i, UNICODE_MINUS, 3) == 0) {
            letter = '-';
            i += 2;
        }
        if (letter != ' ' || (length > 0 && i + 1 < next->length))
            next->text[length++] = (char)(letter == ',' ? '.' : letter);
    }
    next->text[length + 1 < sizeof next->text ? length : 0] = '\0';
}

/* Not a spreadsheet's #N/A, #DIV/0! or #NAME?. */
static bool is_comment(const char *text)
{
    if (*text != '#' || strncmp(text, "#N/A", 4) == 0)
        return false;
    size_t length = strspn(text + 1, "ABCDEFGHIJKLMNOPQRSTUVWXYZ/0");
    return length < 3 || (text[1 + length] != '!' && text[1 + length] != '?');
}

/* Takes the next field off the line. Within quotes, a comma is always a decimal one. */
static bool next_field(const reading *state, const char **line, bool first, field *next)
{
    const char *at = *line;
    size_t cells = first;
    while (filler_length(at) || ends_cell(state, *at) || strncmp(at, "\"\"", 2) == 0) {
        cells += ends_cell(state, *at) && *at != '\t';
        cells += at[0] == '\t' && at[1] == '\t';
        at += *at == '"' ? 2 : filler_length(at) + ends_cell(state, *at);
    }
    if (!*at || is_comment(at))
        return false;
    bool quoted = *at == '"';
    const char *end = next->start = at + quoted;
    while (*end && (quoted ? *end != '"' : !filler_length(end) && !ends_cell(state, *end)))
        end++;
    next->length = (int)fmin((double)(end - next->start), sizeof next->text);
    next->empty_cells = cells ? cells - 1 : 0;
    next->is_bracketed = at > *line && at[-1] == '(' && *end == ')';
    *line = end + (quoted && *end);
    respell(next);
    return true;
}

static bool parse_real(const char *text, double *value)
{
    char *end = NULL;
    *value = strtod(text, &end);
    if (strcasecmp(text, "true") == 0 || strcasecmp(text, "false") == 0) {
        *value = tolower((unsigned char)*text) == 't';
        return true;
    }
    return end != text && !*end;
}

/* Returns NULL, or what is wrong with the number. */
static const char *store(array *values, size_t index, const char *text, double real)
{
    frl_type type = values->type;
    store_rounded(values->data, type, index, real);
    double stored = frl_load_float(values->data, type, index);
    if (frl_type_is_float(type))
        return isinf(stored) && !strpbrk(text, "iI") ? "is too large for" : NULL;

    char *end = NULL;
    errno = 0;
    int64_t whole =
        frl_type_is_signed(type) ? strtoll(text, &end, 10) : (int64_t)strtoull(text, &end, 10);
    if (frl_type_size(type) == sizeof whole && !*end && !errno &&
        (real >= 0 || frl_type_is_signed(type))) {
        frl_store_int(values->data, type, index, whole);
        return NULL;
    }
    if (real != floor(real))
        return "is not a whole number, so it cannot be";
    return stored == real && fabs(real) <= 0x1p53 ? NULL : "is outside the range of";
}

/* A line before the values that starts with a word, and is not mostly numbers. */
static bool is_header(const reading *state, const char *line)
{
    field next;
    double value = 0;
    size_t words = 0;
    size_t numbers = 0;
    while (next_field(state, &line, words == 0, &next)) {
        bool is_number = parse_real(next.text, &value);
        if (words == 0 && (is_number || *next.text == '#' ||
                           isdigit((unsigned char)next.text[strspn(next.text, "+-.")])))
            return false;
        words += !is_number;
        numbers += is_number;
    }
    return words > 0 && numbers <= words;
}

/* Whether it is like "1.500", which could be fifteen hundred. */
static bool may_be_grouped(const char *text)
{
    static const char digits[] = "0123456789";
    text += strspn(text, "+-");
    size_t leading = strspn(text, digits);
    return leading >= 1 && leading <= 3 && *text != '0' && text[leading] == '.' &&
           strspn(text + leading + 1, digits) == 3 && !text[leading + 4];
}

static void note_mark(reading *state, const field *next)
{
    if (!strchr(next->text, '.')) {
        state->has_unmarked = true;
        return;
    }
    mark_use *use = memchr(next->start, ',', (size_t)next->length) ? &state->comma : &state->point;
    if (!use->example)
        *use = (mark_use){next->start, next->length};
    use->is_decimal |= !may_be_grouped(next->text);
}

static frl_error *check_cells(reading *state, const field *next, bool first)
{
    if (first && state->rows == 0)
        state->indent = next->empty_cells;
    if (next->empty_cells > (first ? state->indent : 0))
        return bad_input("there is an empty cell before '%.*s'", next->length, next->start);
    if (first && next->empty_cells < state->indent)
        return bad_input("the first row has an empty cell above '%.*s'; if these number the rows "
                         "and columns, leave them out",
                         next->length, next->start);
    return NULL;
}

static frl_error *read_row(reading *state, const char *line, size_t number)
{
    size_t before = state->count;
    for (field next; next_field(state, &line, state->count == before, &next); state->count++) {
        double real = 0;
        TRY(check_cells(state, &next, state->count == before));
        if (!parse_real(next.text, &real))
            return bad_input("'%.*s' is not a number%s", next.length, next.start,
                             strchr(next.text, '.') != strrchr(next.text, '.')
                                 ? "; write it without thousands separators"
                                 : "");
        if (next.is_bracketed)
            return bad_input(
                "'(%.*s)' could be negative; write it with a minus or without brackets",
                next.length, next.start);
        note_mark(state, &next);
        state->has_semicolons |= *line == ';';
        state->has_tabs |= *line == '\t';
        const char *fault =
            state->values ? store(state->values, state->count, next.text, real) : NULL;
        if (fault)
            return bad_input("'%.*s' %s %s", next.length, next.start, fault,
                             frl_type_name(state->values->type));
    }
    size_t length = state->count - before;
    if (length > 0 && state->rows++ == 0)
        state->columns = length;
    if (length > 0 && length != state->columns && !state->odd_line) {
        state->odd_line = number;
        state->odd_length = length;
    }
    return NULL;
}

static frl_error *read_all(reading *state)
{
    for (size_t i = 0; i < state->file->count; i++) {
        if (state->rows == 0 && is_header(state, state->file->lines[i]))
            state->header_lines++;
        else
            TRY(frl_error_wrap(read_row(state, state->file->lines[i], i + 1), "line %zu", i + 1));
    }
    return state->count > 0 ? NULL : bad_input("this is text, but it has no line of numbers");
}

/* Whether one line has both commas and a semicolon or tab, as only decimal commas explain. */
static bool has_other_separator(const text_lines *file)
{
    for (size_t i = file->count; i-- > 0;) {
        const char *line = file->lines[i];
        const char *comma = strchr(line, ',');
        if (comma && comma > line && isdigit((unsigned char)comma[-1]) &&
            isdigit((unsigned char)comma[1]))
            return strpbrk(line, ";\t") != NULL;
    }
    return false;
}

static frl_error *choose_reading(const text_lines *file, size_t expected, reading *chosen)
{
    *chosen = (reading){file, has_other_separator(file)};
    TRY(read_all(chosen));
    reading other = {file, true};
    frl_error *error = read_all(&other);
    frl_error_free(error);
    if (error || other.count == chosen->count)
        return NULL;
    if (expected == 0)
        return bad_input(
            "its commas could be decimal, which gives %zu values, or separators, which "
            "gives %zu; say which with --shape, or write points and spaces",
            other.count, chosen->count);
    if (other.count == expected)
        *chosen = other;
    return NULL;
}

/* Semicolons come from places where a point may be a thousands separator; but a format of three
 * decimals would have given every number one. */
static frl_error *check_marks(const reading *plan)
{
    const mark_use *comma = &plan->comma;
    const mark_use *point = &plan->point;
    if (comma->example && point->example)
        return bad_input("it has both '%.*s' and '%.*s'; write decimal points, and no thousands "
                         "separators",
                         comma->length, comma->example, point->length, point->example);
    const mark_use *use = comma->example ? comma : point;
    if (!use->example || use->is_decimal ||
        (use == point && !(plan->has_semicolons && plan->has_unmarked)))
        return NULL;
    return bad_input("the mark in '%.*s' could be decimal or a thousands separator; write decimal "
                     "points and commas between, and no thousands separators",
                     use->length, use->example);
}

/* A long list may wrap as it likes, but a spreadsheet's rows are all alike. */
static frl_error *check_rows(const reading *plan, size_t expected)
{
    bool is_suspect = expected ? plan->count != expected : plan->has_semicolons || plan->has_tabs;
    if (!plan->odd_line || !is_suspect)
        return NULL;
    frl_error *error = bad_input("line %zu has %zu, but the first row has %zu; is a cell empty, or "
                                 "is there a thousands separator?",
                                 plan->odd_line, plan->odd_length, plan->columns);
    return expected ? frl_error_wrap(error, "there are %zu values, not %zu", plan->count, expected)
                    : frl_error_wrap(error, "the rows differ in length");
}

static frl_error *read_lines(const text_lines *file, size_t expected, array *values, char **story)
{
    reading plan;
    TRY(choose_reading(file, expected, &plan));
    TRY(check_marks(&plan));
    TRY(check_rows(&plan, expected));
    values->rank = plan.rows > 1 && plan.columns > 1 && !plan.odd_line ? 2 : 1;
    values->dims[0] = (int64_t)(values->rank == 2 ? plan.rows : plan.count);
    values->dims[1] = (int64_t)plan.columns;
    TRY(array_allocate(values));
    TRY(read_all(&(reading){file, plan.decimal_commas, values}));
    append_text(story, "text, %zu values", plan.count);
    if (plan.comma.example)
        append_text(story, " with decimal commas");
    if (plan.odd_line && !expected)
        append_text(story, ", though line %zu has %zu and the first row %zu", plan.odd_line,
                    plan.odd_length, plan.columns);
    if (plan.header_lines > 0)
        append_text(story, ", after %zu line%s of header", plan.header_lines,
                    plan.header_lines == 1 ? "" : "s");
    return NULL;
}

frl_error *numbers_read(const contents *file, frl_type type, size_t expected, array *values,
                        char **story)
{
    *values = (array){.type = type};
    text_lines lines;
    frl_error *error = text_decode(file, &lines);
    /* ExecuteNetwork writes a tensor as one line, "name: 1 2 3". */
    char *label_end = !error && lines.count == 1 ? strstr(lines.lines[0], ": ") : NULL;
    if (label_end)
        lines.lines[0] = label_end + 2;
    if (!error)
        error = read_lines(&lines, expected, values, story);
    text_free(&lines);
    return error;
}
