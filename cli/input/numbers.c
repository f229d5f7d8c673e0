#include "input/numbers.h"

#include <ctype.h>
#include <errno.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

#define DIGITS "0123456789"
#define SEPARATORS " \t,;[]{}"
#define PLAINLY "write decimal points, and no thousands separators"

typedef enum separator {
    SPACE = 1,
    TAB = 2,
    COMMA = 4,
    SEMICOLON = 8,
} separator;

typedef struct field {
    char text[400];  /* room for the greatest double, written out */
    const char *gap; /* what stands between it and the field before */
    size_t gap_length;
} field;

/* One pass over the text. Without `values` it only counts, and checks that all are numbers. */
typedef struct reading {
    const text_lines *file;
    array *values;
    size_t count;
    size_t rows;
    size_t columns; /* of the first row */
    size_t indent;  /* the empty cells that the first row starts with */
    size_t header_lines;
    size_t odd_line; /* the first with another count of values, or 0 */
    size_t odd_length;
    unsigned separators;
    size_t tight_commas; /* with a digit on either side */
    size_t with_point;
    size_t like_thousands; /* such as "1.500" */
    bool has_brackets;
} reading;

/* Not a spreadsheet's #N/A, #DIV/0! or #NAME?. */
static bool is_comment(const char *text)
{
    return *text == '#' && !(isupper((unsigned char)text[1]) && strpbrk(text, "/!?"));
}

/* Takes the next field off the line. */
static bool next_field(const char **line, field *next)
{
    next->gap = *line;
    next->gap_length = strspn(*line, SEPARATORS);
    const char *start = *line + next->gap_length;
    bool quoted = *start == '"';
    size_t length = strcspn(start + quoted, quoted ? "\"" : SEPARATORS);
    snprintf(next->text, sizeof next->text, "%.*s%s", (int)fmin((double)length, 380),
             start + quoted, length > 380 ? "..." : "");
    *line = start + quoted + length;
    *line += quoted && **line;
    return *start && !is_comment(start);
}

static size_t count_in_gap(const field *next, const char *letters)
{
    size_t count = 0;
    for (size_t i = 0; i < next->gap_length; i++)
        count += strchr(letters, next->gap[i]) != NULL;
    return count;
}

static bool parse_real(const char *text, double *value)
{
    char *end = NULL;
    *value = strtod(text, &end);
    if (strcasecmp(text, "true") == 0 || strcasecmp(text, "false") == 0) {
        *value = tolower((unsigned char)*text) == 't';
        return true;
    }
    return end != text && !end[strspn(end, " ")];
}

static frl_error *not_a_number(const char *text)
{
    static const char *const causes[][2] = {
        {",", "it has a decimal comma or a thousands separator; " PLAINLY},
        {"(", "it has round brackets; write a minus sign if it is negative"},
        {"%", "it is a percentage; write the fraction"},
        {"#", "it is a spreadsheet's error"},
        {"\xe2\x88\x92", "it has a Unicode minus sign; write '-'"},
        {"\xc2\xa0", "it has a no-break space; " PLAINLY},
        {"\xe2\x80\xaf", "it has a no-break space; " PLAINLY},
        {"...", "values were left out when the array was printed; save it as .npy"},
    };
    if (!*text)
        return bad_input("there is an empty cell");
    for (size_t i = 0; i < COUNT_OF(causes); i++) {
        if (strstr(text, causes[i][0]))
            return bad_input("'%s' is not a number: %s", text, causes[i][1]);
    }
    bool is_grouped = strchr(text, '.') != strrchr(text, '.') || strpbrk(text, " '");
    return bad_input("'%s' is not a number%s", text, is_grouped ? "; " PLAINLY : "");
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
static bool is_header(const char *line)
{
    size_t words = 0;
    size_t numbers = 0;
    for (field next; next_field(&line, &next);) {
        double value = 0;
        bool is_number = parse_real(next.text, &value);
        bool is_word = isalpha((unsigned char)*next.text) || !strpbrk(next.text, DIGITS "#");
        if (words == 0 && (is_number || !is_word))
            return false;
        words += !is_number;
        numbers += is_number;
    }
    return words > 0 && numbers <= words;
}

static bool is_like_thousands(const char *text)
{
    text += strspn(text, "+-");
    size_t leading = strspn(text, DIGITS);
    return leading >= 1 && leading <= 3 && *text != '0' && text[leading] == '.' &&
           strspn(text + leading + 1, DIGITS) == 3 && !text[leading + 4];
}

static frl_error *check_indent(reading *state, const field *first)
{
    size_t empty_cells = count_in_gap(first, ",;");
    if (state->rows == 0)
        state->indent = empty_cells;
    if (empty_cells > state->indent)
        return bad_input("there is an empty cell before '%s'", first->text);
    if (empty_cells < state->indent)
        return bad_input("the first row has an empty cell above '%s'; if these number the rows "
                         "and columns, leave them out",
                         first->text);
    return NULL;
}

static frl_error *check_separator(reading *state, const field *next)
{
    if (count_in_gap(next, ",;") > 1 || count_in_gap(next, "\t") > 1)
        return bad_input("there is an empty cell before '%s'", next->text);
    if (count_in_gap(next, ",;"))
        state->separators |= count_in_gap(next, ",") ? COMMA : SEMICOLON;
    else if (!count_in_gap(next, "[]{}"))
        state->separators |= count_in_gap(next, "\t") ? TAB : SPACE;
    bool is_tight = *next->gap == ',' && isdigit((unsigned char)next->gap[1]);
    state->tight_commas += is_tight;
    if (*next->text == '0' && strspn(next->text, DIGITS) == 3 && next->gap_length == 1 &&
        (is_tight || state->separators & TAB))
        return bad_input("'%c%s' could follow a decimal comma or a thousands separator; " PLAINLY,
                         *next->gap, next->text);
    return NULL;
}

static frl_error *read_row(reading *state, const char *line, size_t number)
{
    size_t before = state->count;
    for (field next; next_field(&line, &next); state->count++) {
        double real = 0;
        if (!parse_real(next.text, &real))
            return not_a_number(next.text);
        TRY(state->count == before ? check_indent(state, &next) : check_separator(state, &next));
        state->has_brackets |= count_in_gap(&next, "[{") > 0;
        state->with_point += strchr(next.text, '.') != NULL;
        state->like_thousands += is_like_thousands(next.text);
        const char *fault =
            state->values ? store(state->values, state->count, next.text, real) : NULL;
        if (fault)
            return bad_input("'%s' %s %s", next.text, fault, frl_type_name(state->values->type));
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
        if (state->rows == 0 && is_header(state->file->lines[i]))
            state->header_lines++;
        else
            TRY(frl_error_wrap(read_row(state, state->file->lines[i], i + 1), "line %zu", i + 1));
    }
    return state->count > 0 ? NULL : bad_input("this is text, but it has no line of numbers");
}

/* Refuses what a spreadsheet's formats for numbers may have made of fewer, or other, values. */
static frl_error *check_marks(const reading *plan, size_t expected)
{
    unsigned kinds = plan->separators;
    bool has_spaced_cells = kinds & SPACE && (kinds & SEMICOLON || (kinds & TAB && !expected));
    if (has_spaced_cells)
        return bad_input("it has spaces within its cells; " PLAINLY);
    bool could_be_decimal = plan->columns <= 2 && !plan->with_point && !plan->has_brackets;
    bool suits = expected ? plan->count == expected : !could_be_decimal;
    if (plan->tight_commas && (kinds != COMMA || (!suits && could_be_decimal)))
        return bad_input("its commas could be decimal commas or thousands separators; " PLAINLY
                         "%s",
                         kinds == COMMA && !expected ? ", or give the size with --shape" : "");
    /* A format of three decimals would have given every number a point. */
    if (kinds & SEMICOLON && plan->like_thousands && plan->like_thousands == plan->with_point &&
        plan->with_point < plan->count)
        return bad_input("its points could be thousands separators; " PLAINLY
                         ", with commas between");
    return NULL;
}

/* A long list may wrap as it likes, but a spreadsheet's rows are all alike. */
static frl_error *check_rows(const reading *plan, size_t expected)
{
    bool is_table = plan->separators & (TAB | SEMICOLON) || plan->tight_commas;
    bool is_suspect = expected ? plan->count != expected : is_table && !plan->has_brackets;
    if (!plan->odd_line || !is_suspect)
        return NULL;
    frl_error *error = bad_input("line %zu has %zu, but the first row has %zu; is a cell empty, or "
                                 "is there a decimal comma or a thousands separator?",
                                 plan->odd_line, plan->odd_length, plan->columns);
    return expected ? frl_error_wrap(error, "there are %zu values, not %zu", plan->count, expected)
                    : frl_error_wrap(error, "the rows differ in length");
}

frl_error *numbers_read(text_lines *file, size_t expected, array *values, char **description)
{
    TRY(text_split(file));
    /* ExecuteNetwork writes a tensor as one line, "name: 1 2 3". */
    char *name_end = file->count == 1 ? strstr(file->lines[0], ": ") : NULL;
    if (name_end)
        file->lines[0] = name_end + 2;
    reading plan = {file};
    TRY(read_all(&plan));
    TRY(check_rows(&plan, expected));
    TRY(check_marks(&plan, expected));
    values->rank = plan.rows > 1 && plan.columns > 1 && !plan.odd_line ? 2 : 1;
    values->dims[0] = (int64_t)(values->rank == 2 ? plan.rows : plan.count);
    values->dims[1] = (int64_t)plan.columns;
    TRY(array_allocate(values));
    TRY(read_all(&(reading){file, values}));
    append_text(description, "text, %zu values", plan.count);
    if (plan.odd_line && !expected)
        append_text(description, ", though line %zu has %zu and the first row %zu", plan.odd_line,
                    plan.odd_length, plan.columns);
    if (plan.header_lines > 0)
        append_text(description, ", after %zu line%s of header", plan.header_lines,
                    plan.header_lines == 1 ? "" : "s");
    return NULL;
}
