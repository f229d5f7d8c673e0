/* Labels in a CSV or TSV table: finds the column of names, and that of class numbers. */
#include <ctype.h>
#include <stdlib.h>
#include <string.h>

#include "input/labels.h"

enum {
    MOST_COLUMNS = 64,
    MOST_TITLE_ROWS = 3,
    MOST_INDEX_DIGITS = 9,
    NO_COLUMN = -1
};

typedef struct table {
    char *text;   /* holds the cells */
    char **cells; /* `rows` by `columns`; "" where a row is short */
    size_t rows;
    int columns;
    size_t first;               /* the first row of labels. Any header is the row before */
    size_t long_row, short_row; /* a line number, or 0 if there is no such row */
} table;

/* ---- Headings ---- */

/* Whether the cell, less its case and punctuation, is among `words`, which spaces surround. */
static bool is_among(const char *cell, const char *words)
{
    char word[32] = " ";
    size_t length = 1;
    for (; *cell && length + 2 < sizeof word; cell++) {
        if (!strchr(" _-.\"", *cell))
            word[length++] = (char)tolower((unsigned char)*cell);
    }
    word[length] = ' ';
    return strstr(words, word) != NULL;
}

heading_rank name_heading(const char *cell)
{
    if (is_among(cell, " displayname "))
        return HEADING_PREFERRED;
    if (is_among(cell, " name names classname classnames labelname categoryname "))
        return HEADING_CLEAR;
    return is_among(cell, " label labels class classes category ") ? HEADING_VAGUE : HEADING_NONE;
}

static heading_rank index_heading(const char *cell)
{
    if (is_among(cell, " index idx classindex classidx labelindex "))
        return HEADING_PREFERRED;
    return is_among(cell, " id classid labelid categoryid ") ? HEADING_CLEAR : HEADING_NONE;
}

/* ---- Cells ---- */

/* Copies a line's cells, unquoted and trimmed, to `*to`. Returns how many the line has, of which
 * the first `room` are listed. */
static int split_row(const char *line, char separator, char **to, char **cells, int room)
{
    for (int count = 1;; count++, line++) {
        char *cell = *to;
        char *end = cell;
        line += strspn(line, " ");
        bool is_quoted = *line == '"';
        for (line += is_quoted; *line && (is_quoted || *line != separator); line++) {
            if (is_quoted && *line == '"' && line[1] != '"')
                is_quoted = false;
            else
                *end++ = *(line += is_quoted && *line == '"');
        }
        while (end > cell && end[-1] == ' ')
            end--;
        *end = '\0';
        *to = end + 1;
        if (count <= room)
            cells[count - 1] = cell;
        if (!*line || count > MOST_COLUMNS)
            return count;
    }
}

static bool is_index(const char *cell)
{
    size_t digits = strspn(cell, "0123456789");
    return digits > 0 && digits <= MOST_INDEX_DIGITS &&
           (!cell[digits] || strcmp(cell + digits, ".0") == 0);
}

static bool is_text(const char *cell)
{
    return cell[strspn(cell, "0123456789.,-%")] != '\0';
}

static bool is_filled(const char *cell)
{
    return *cell != '\0';
}

static char *cell_at(const table *self, size_t row, int column)
{
    return self->cells[row * (size_t)self->columns + (size_t)column];
}

static bool is_blank_row(const table *self, size_t row)
{
    for (int column = 0; column < self->columns; column++) {
        if (is_filled(cell_at(self, row, column)))
            return false;
    }
    return true;
}

static bool any_cell(const table *self, int column, bool (*test)(const char *))
{
    for (size_t row = self->first; row < self->rows; row++) {
        if (test(cell_at(self, row, column)))
            return true;
    }
    return false;
}

static bool holds_indices(const table *self, int column, size_t from)
{
    for (size_t row = from; row < self->rows; row++) {
        if (!is_index(cell_at(self, row, column)) && !is_blank_row(self, row))
            return false;
    }
    return from < self->rows && any_cell(self, column, is_index);
}

/* ---- Recognising a table ---- */

/* The row of known headings, after any title. Sets `first` and `columns`, or else only `columns`,
 * from the first row. */
static void find_header(table *self, const text_lines *lines, char separator)
{
    for (size_t row = 0; row < lines->count && row <= MOST_TITLE_ROWS; row++) {
        char *cells[MOST_COLUMNS];
        char *to = self->text;
        int count = split_row(lines->lines[row], separator, &to, cells, MOST_COLUMNS);
        int filled = 0;
        bool is_header = false;
        bool has_number = false;
        for (int i = 0; i < count && count <= MOST_COLUMNS; i++) {
            filled += is_filled(cells[i]);
            is_header |= name_heading(cells[i]) || index_heading(cells[i]);
            has_number |= is_index(cells[i]);
        }
        is_header = is_header && !has_number && count > 1;
        if (is_header || row == 0)
            self->columns = count;
        if (is_header)
            self->first = row + 1;
        if (is_header || filled > 1)
            return;
    }
}

static void split_rows(table *self, const text_lines *lines, char separator)
{
    static char empty[1];
    const size_t columns = (size_t)self->columns;
    self->rows = lines->count;
    self->cells = (char **)allocate(self->rows * columns, sizeof(char *));
    char *to = self->text;
    for (size_t row = 0; row < self->rows; row++) {
        char **cells = self->cells + row * columns;
        int count = split_row(lines->lines[row], separator, &to, cells, self->columns);
        if (count > self->columns && !self->long_row)
            self->long_row = row + 1;
        if (count < self->columns && *lines->lines[row])
            self->short_row = row + 1;
        for (; count < self->columns; count++)
            cells[count] = empty;
    }
}

/* Without known headings, a table must be rectangular. "tench, Tinca tinca" is one name, and
 * labels.c reads "7,cat" and a single column. */
static bool is_table_without_headings(table *self, bool is_spaced)
{
    if (self->long_row || self->short_row)
        return false;
    int filled = 0;
    bool has_text = false;
    bool has_indices = false;
    bool has_header = false;
    for (int column = 0; column < self->columns; column++) {
        filled += any_cell(self, column, is_filled);
        has_text |= any_cell(self, column, is_text);
        has_indices |= holds_indices(self, column, self->rows > 1);
        has_header |= holds_indices(self, column, 1) && !is_index(cell_at(self, 0, column));
    }
    self->first = has_header;
    return has_text && (has_indices || !is_spaced) &&
           (filled > 2 || (filled == 2 && !holds_indices(self, 0, self->first)));
}

static bool read_table(table *self, const text_lines *lines, char separator)
{
    find_header(self, lines, separator);
    if (self->columns < 2 || self->columns > MOST_COLUMNS)
        return false;
    split_rows(self, lines, separator);
    const char spaced[] = {separator, ' ', 0};
    if (!self->first)
        return is_table_without_headings(self, strstr(lines->lines[0], spaced));
    /* After "index,name", all the rest of a line is the name, even with unquoted commas. */
    return !(self->long_row && self->columns == 2 && holds_indices(self, 0, self->first));
}

/* ---- Choosing columns ---- */

static const char *heading_of(const table *self, int column)
{
    return self->first ? cell_at(self, self->first - 1, column) : "";
}

/* The column with the highest score above 0, if it is the only one. */
static int best_column(const table *self, const int *scores, bool *is_tied)
{
    int best = NO_COLUMN;
    *is_tied = false;
    for (int column = 0; column < self->columns; column++) {
        int most = best == NO_COLUMN ? 0 : scores[best];
        if (scores[column] > 0 && scores[column] >= most) {
            *is_tied = scores[column] == most;
            best = column;
        }
    }
    return *is_tied ? NO_COLUMN : best;
}

static frl_error *find_names(const table *self, int *names)
{
    int scores[MOST_COLUMNS];
    for (int column = 0; column < self->columns; column++) {
        heading_rank rank = name_heading(heading_of(self, column));
        /* A "label" that holds numbers yields to any column of text. */
        bool may_name = any_cell(self, column, is_text) || rank > HEADING_VAGUE;
        scores[column] = may_name ? 2 + (int)rank : (int)rank;
    }
    bool is_tied = false;
    *names = best_column(self, scores, &is_tied);
    if (*names != NO_COLUMN)
        return NULL;
    return bad_input(
        "the table has %s of text; put the heading 'name' over the one with the labels",
        is_tied ? "several columns" : "no column");
}

/* Whether the numbers go from 0 or 1 to about the count of rows, as counts or prices would not. */
static bool counts_rows(const table *self, int column)
{
    size_t count = 0;
    size_t least = SIZE_MAX;
    size_t greatest = 0;
    for (size_t row = self->first; row < self->rows; row++) {
        if (is_blank_row(self, row))
            continue;
        size_t index = strtoul(cell_at(self, row, column), NULL, 10);
        least = index < least ? index : least;
        greatest = index > greatest ? index : greatest;
        count++;
    }
    return least <= 1 && greatest - least + 1 == count;
}

/* NO_COLUMN if the table has no numbers, so that the rows are in the classes' order. */
static frl_error *find_indices(const table *self, int names, int *indices)
{
    int scores[MOST_COLUMNS] = {0};
    bool has_numbers = false;
    for (int column = 0; column < self->columns; column++) {
        heading_rank rank = index_heading(heading_of(self, column));
        bool is_numeric = column != names && holds_indices(self, column, self->first);
        if (rank && !is_numeric && any_cell(self, column, is_index))
            return bad_input("the column '%s' lacks a class number in some rows",
                             heading_of(self, column));
        if (is_numeric)
            scores[column] = rank ? 1 + (int)rank : counts_rows(self, column);
        has_numbers |= is_numeric;
    }
    bool is_tied = false;
    *indices = best_column(self, scores, &is_tied);
    if (*indices != NO_COLUMN || !has_numbers)
        return NULL;
    return bad_input("it is unclear which column of the table, if any, has the class numbers; put "
                     "the heading 'index' over it, or remove the columns of numbers");
}

static int compare_sizes(const void *a, const void *b)
{
    return (*(const size_t *)a > *(const size_t *)b) - (*(const size_t *)a < *(const size_t *)b);
}

static frl_error *check_distinct(const size_t *indices, size_t count)
{
    size_t *sorted = memcpy(allocate(count, sizeof *sorted), indices, count * sizeof *sorted);
    qsort(sorted, count, sizeof *sorted, compare_sizes);
    frl_error *error = NULL;
    for (size_t i = 1; i < count && !error; i++) {
        if (sorted[i] == sorted[i - 1])
            error = bad_input("the table has class %zu twice", sorted[i]);
    }
    free(sorted);
    return error;
}

static frl_error *take_labels(table *self, label_list *labels)
{
    if (self->long_row)
        return bad_input("line %zu has more cells than the header; put quotes around a name that "
                         "has the separator in it",
                         self->long_row);
    while (self->rows > self->first && is_blank_row(self, self->rows - 1))
        self->rows--;
    if (self->rows == self->first)
        return bad_input("the table has a header but no labels");
    int names = NO_COLUMN;
    int indices = NO_COLUMN;
    TRY(find_names(self, &names));
    TRY(find_indices(self, names, &indices));

    size_t count = 0;
    labels->indices = allocate(self->rows, sizeof *labels->indices);
    for (size_t row = self->first; row < self->rows; row++) {
        if (indices != NO_COLUMN && is_blank_row(self, row))
            continue;
        labels->indices[count] =
            indices == NO_COLUMN ? count : strtoul(cell_at(self, row, indices), NULL, 10);
        labels->names.lines[count++] = cell_at(self, row, names);
    }
    labels->names.count = count;
    free(labels->names.text);
    labels->names.text = self->text;
    self->text = NULL;
    return check_distinct(labels->indices, count);
}

frl_error *labels_from_table(label_list *labels)
{
    size_t bytes = 0;
    for (size_t i = 0; i < labels->names.count; i++)
        bytes += strlen(labels->names.lines[i]) + 1;
    frl_error *error = NULL;
    for (const char *separator = "\t;,"; *separator && !error && !labels->indices; separator++) {
        table found = {.text = allocate(bytes, 1)};
        if (read_table(&found, &labels->names, *separator))
            error = take_labels(&found, labels);
        free(found.text);
        free((void *)found.cells);
    }
    return error;
}
