#include "input/labels.h"

#include <ctype.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

#define CELL_SEPARATORS ",;\t"
#define IMAGENET_CLASSES 1000

/* Splits "7 cat", "7: cat" or "7,cat". Returns the name, or NULL if the line is not like that. */
static const char *split_index(const char *line, size_t *index)
{
    char *end = NULL;
    *index = strtoul(line, &end, 10);
    if (strncmp(end, ".0", 2) == 0 && end[2] && strchr(CELL_SEPARATORS, end[2]))
        end += 2; /* as pandas writes a column of floats */
    size_t gap = strspn(end, " \t:,;.)=");
    bool decimal = *end == '.' && isdigit((unsigned char)end[1]);
    return isdigit((unsigned char)*line) && gap > 0 && end[gap] && !decimal ? end + gap : NULL;
}

/* The name in a numbered entry, or NULL if it has no number. */
static const char *numbered_name(const label_list *labels, size_t entry, size_t *index)
{
    if (!labels->indices)
        return split_index(labels->names.lines[entry], index);
    *index = labels->indices[entry];
    return labels->names.lines[entry];
}

typedef struct numbering {
    bool present;
    size_t first; /* the number that class 0 has */
    size_t span;  /* how many classes the numbers cover */
} numbering;

/* Numbers are indices if every line has one, unless they cannot be those of these classes, as in
 * "5 euros", "10 euros", "20 euros". A few lines before a list from 0 or 1 are a header. */
static numbering find_numbering(const label_list *labels, size_t classes)
{
    const numbering none = {.span = labels->names.count};
    size_t least = SIZE_MAX;
    size_t greatest = 0;
    size_t count = 0;
    size_t header = 0;
    for (size_t i = 0; i < labels->names.count; i++) {
        size_t index = 0;
        if (!labels->indices && !*labels->names.lines[i])
            continue;
        if (numbered_name(labels, i, &index)) {
            least = index < least ? index : least;
            greatest = index > greatest ? index : greatest;
            count++;
        } else if (count == 0) {
            header = i + 1;
        } else {
            return none;
        }
    }
    bool are_names = count <= header || (header && (least > 1 || labels->names.count == classes)) ||
                     greatest - least < count - 1 || (count == classes && greatest > classes);
    if (are_names && !labels->indices)
        return none;
    size_t first = least == 1 && greatest == classes;
    return (numbering){true, first, greatest + 1 - first};
}

/* Whether a first line explains why a list has one line more than the model has classes. */
static bool is_spare(const char *line)
{
    return name_heading(line) || strcasecmp(line, "background") == 0;
}

/* TensorFlow's ImageNet models put a background class before the 1,000 that label files list. */
static bool lacks_background(const label_list *labels, numbering numbers, size_t classes)
{
    return classes == IMAGENET_CLASSES + 1 && numbers.span == IMAGENET_CLASSES &&
           !is_spare(labels->names.lines[0]);
}

const char **labels_for_classes(const label_list *labels, const char *path, size_t classes)
{
    const char **names = (const char **)allocate(classes, sizeof(char *));
    numbering numbers = find_numbering(labels, classes);
    size_t skipped =
        !numbers.present && numbers.span == classes + 1 && is_spare(labels->names.lines[0]);
    size_t added = lacks_background(labels, numbers, classes);
    numbers.span += added - skipped;
    for (size_t i = skipped; i < labels->names.count; i++) {
        size_t index = i - skipped;
        const char *name =
            numbers.present ? numbered_name(labels, i, &index) : labels->names.lines[i];
        if (name && *name && index + added - numbers.first < classes)
            names[index + added - numbers.first] = name;
    }
    if (added)
        note("%s: there are 1000 labels for 1001 classes, so class 0 is taken as the background",
             path);
    if (numbers.first)
        note("%s: the labels are numbered from 1, so label 1 is taken as class 0", path);
    if (numbers.span != classes) {
        bool by_one = numbers.span + 1 == classes || numbers.span == classes + 1;
        note("%s: there are %zu labels but the model has %zu classes, so the names may be wrong%s",
             path, numbers.span, classes,
             by_one ? "; often only one of the two starts with 'background'" : "");
    }
    return names;
}

const char *label_of_class(const label_list *labels, size_t class_index)
{
    if (!find_numbering(labels, SIZE_MAX).present) {
        const text_lines *names = &labels->names;
        size_t header = names->count > 0 && name_heading(names->lines[0]) > HEADING_VAGUE;
        const char *name =
            class_index < names->count - header ? names->lines[header + class_index] : "";
        return *name ? name : NULL;
    }
    for (size_t i = 0; i < labels->names.count; i++) {
        size_t index = 0;
        const char *name = numbered_name(labels, i, &index);
        if (name && *name && index == class_index)
            return name;
    }
    return NULL;
}

/* Takes off the quotes that a spreadsheet puts around a cell, and doubles within it. */
static void unquote(char *line)
{
    const char *first = strchr(line, '"');
    const char *last = line + strlen(line) - (first != NULL);
    if (!first || *last != '"' || last - first < 2 ||
        (first > line && !strchr(CELL_SEPARATORS, first[-1])))
        return;
    char *kept = line;
    for (const char *next = line; *next; next++) {
        bool is_doubled = next > first && *next == '"' && next[1] == '"';
        next += is_doubled;
        if (is_doubled || *next != '"')
            *kept++ = *next;
    }
    *kept = '\0';
}

/* A spreadsheet saves an empty row, or an empty last column, as separators alone. A vocabulary may
 * have "," as a label, so they go only if every line has one. */
static void drop_empty_cells(text_lines *names)
{
    for (size_t i = 0; i < names->count; i++) {
        if (*names->lines[i] && !strpbrk(names->lines[i], CELL_SEPARATORS))
            return;
    }
    for (size_t i = 0; i < names->count; i++) {
        char *line = names->lines[i];
        for (char *end = line + strlen(line); end > line && strchr(CELL_SEPARATORS, end[-1]);)
            *--end = '\0';
    }
    while (names->count > 0 && !*names->lines[names->count - 1])
        names->count--;
}

frl_error *labels_read(const contents *file, const char *encoding, label_list *labels)
{
    *labels = (label_list){0};
    TRY(text_decode(file, encoding, &labels->names));
    char *text = labels->names.text;
    if (is_json(text)) {
        frl_error *error = labels_from_json(text, labels);
        free(text);
        return error;
    }
    TRY(text_split(&labels->names));
    TRY(labels_from_table(labels));
    if (labels->indices)
        return NULL;
    drop_empty_cells(&labels->names);
    for (size_t i = 0; i < labels->names.count; i++)
        unquote(labels->names.lines[i]);
    return NULL;
}

void labels_free(label_list *labels)
{
    text_free(&labels->names);
    free(labels->indices);
    *labels = (label_list){0};
}

static frl_error *load_file(const arguments *given, label_list *labels)
{
    const char *path = given->labels;
    contents file;
    frl_error *error = file_read(path, &file);
    if (!error)
        error = labels_read(&file, given->encoding, labels);
    if (!error && !labels->indices && has_extension(path, " .json "))
        error = bad_input("it is named as JSON, but does not start with a list or a map");
    free(file.bytes);
    return frl_error_wrap(error, "%s", path);
}

frl_error *labels_load(const session *opened, label_list *labels)
{
    *labels = (label_list){0};
    if (opened->given->labels)
        return load_file(opened->given, labels);
    const frl_graph *graph = session_graph(opened);
    const frl_tensor *stated = NULL;
    for (size_t i = 0; !stated && i < frl_graph_output_count(graph); i++)
        stated = frl_graph_output_metadata(graph, i, FRL_METADATA_LABELS);
    if (!stated)
        return NULL;
    contents text = {allocate(frl_tensor_bytes(stated) + 1, 1), frl_tensor_bytes(stated)};
    memcpy(text.bytes, frl_tensor_data(stated), text.size);
    frl_error *error = labels_read(&text, NULL, labels);
    free(text.bytes);
    if (error) {
        note("%s: its own labels are not used: %s", opened->given->model, frl_error_message(error));
        labels_free(labels);
    }
    frl_error_free(error);
    return NULL;
}
