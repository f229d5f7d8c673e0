#include "input/labels.h"

#include <ctype.h>
#include <stdlib.h>
#include <string.h>

/* Splits "7 cat", "7: cat" or "7,cat". Returns the name, or NULL if the line is not like that. */
static const char *split_index(const char *line, size_t *index)
{
    char *end = NULL;
    *index = strtoul(line, &end, 10);
    size_t gap = strspn(end, " \t:,;.)=");
    bool decimal = *end == '.' && isdigit((unsigned char)end[1]);
    return isdigit((unsigned char)*line) && gap > 0 && end[gap] && !decimal ? end + gap : NULL;
}

typedef struct numbering {
    bool present;
    size_t first; /* the number that class 0 has */
    size_t span;  /* how many classes the numbers cover */
} numbering;

/* Numbers are indices if every line has one, unless they cannot be those of these classes, as in
 * "5 euros", "10 euros", "20 euros". A few lines before a list from 0 or 1 are a header. */
static numbering find_numbering(const text_lines *labels, size_t classes)
{
    const numbering none = {.span = labels->count};
    size_t least = SIZE_MAX;
    size_t greatest = 0;
    size_t count = 0;
    size_t header = 0;
    for (size_t i = 0; i < labels->count; i++) {
        size_t index = 0;
        if (!*labels->lines[i])
            continue;
        if (split_index(labels->lines[i], &index)) {
            least = index < least ? index : least;
            greatest = index > greatest ? index : greatest;
            count++;
        } else if (count == 0) {
            header = i + 1;
        } else {
            return none;
        }
    }
    if (count <= header || (header && (least > 1 || labels->count == classes)) ||
        greatest - least < count - 1 || (count == classes && greatest > classes))
        return none;
    size_t first = least == 1 && greatest == classes;
    return (numbering){true, first, greatest + 1 - first};
}

const char **labels_for_classes(const text_lines *labels, const char *path, size_t classes)
{
    const char **names = (const char **)allocate(classes, sizeof(char *));
    numbering numbers = find_numbering(labels, classes);
    for (size_t i = 0; i < labels->count; i++) {
        size_t index = i;
        const char *name =
            numbers.present ? split_index(labels->lines[i], &index) : labels->lines[i];
        if (name && *name && index - numbers.first < classes)
            names[index - numbers.first] = name;
    }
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

const char *label_of_class(const text_lines *labels, size_t class_index)
{
    if (!find_numbering(labels, SIZE_MAX).present)
        return class_index < labels->count && *labels->lines[class_index]
                   ? labels->lines[class_index]
                   : NULL;
    for (size_t i = 0; i < labels->count; i++) {
        size_t index = 0;
        const char *name = split_index(labels->lines[i], &index);
        if (name && index == class_index)
            return name;
    }
    return NULL;
}

/* Takes off the quotes that a spreadsheet puts around a cell, and doubles within it. */
static void unquote(char *line)
{
    const char *first = strchr(line, '"');
    const char *last = line + strlen(line) - (first != NULL);
    if (!first || *last != '"' || last - first < 2 || (first > line && !strchr(",;\t", first[-1])))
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

frl_error *labels_read(const contents *file, text_lines *labels)
{
    TRY(text_decode(file, labels));
    for (size_t i = 0; i < labels->count; i++)
        unquote(labels->lines[i]);
    return NULL;
}

static frl_error *load_file(const char *path, text_lines *labels)
{
    contents file;
    frl_error *error = file_read(path, &file);
    if (!error)
        error = labels_read(&file, labels);
    free(file.bytes);
    return frl_error_wrap(error, "%s", path);
}

frl_error *labels_load(const session *opened, text_lines *labels)
{
    *labels = (text_lines){0};
    if (opened->given->labels)
        return load_file(opened->given->labels, labels);
    const frl_graph *graph = session_graph(opened);
    const frl_tensor *stated = NULL;
    for (size_t i = 0; !stated && i < frl_graph_output_count(graph); i++)
        stated = frl_graph_output_metadata(graph, i, FRL_METADATA_LABELS);
    if (!stated)
        return NULL;
    contents text = {allocate(frl_tensor_bytes(stated) + 1, 1), frl_tensor_bytes(stated)};
    memcpy(text.bytes, frl_tensor_data(stated), text.size);
    frl_error *error = labels_read(&text, labels);
    free(text.bytes);
    if (error)
        note("%s: its own labels are not used: %s", opened->given->model, frl_error_message(error));
    frl_error_free(error);
    return NULL;
}
