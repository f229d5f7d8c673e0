/* The names of a model's classes. */
#ifndef CLI_LABELS_H
#define CLI_LABELS_H

#include "input/text.h"
#include "session.h"

typedef struct label_list {
    text_lines names;
    size_t *indices; /* each name's class, or NULL if the lines may start with theirs */
} label_list;

/* Call `labels_free` after either, also after an error. */
frl_error *labels_read(const contents *file, const char *encoding, label_list *labels);
/* From --labels, or else the model's metadata, or else none. */
frl_error *labels_load(const session *opened, label_list *labels);
void labels_free(label_list *labels);
/* For a model that does not say how many classes it has. NULL if there is no such label. */
const char *label_of_class(const label_list *labels, size_t class_index);
/* One name, or NULL, for each class. Says on stderr if the file does not suit the count. */
const char **labels_for_classes(const label_list *labels, const char *path, size_t classes);

/* ---- labels_table.c ---- */

/* How surely a heading says what its column holds. */
typedef enum heading_rank {
    HEADING_NONE,
    HEADING_VAGUE, /* "label" may head names or numbers, or be a class itself */
    HEADING_CLEAR,
    HEADING_PREFERRED
} heading_rank;

heading_rank name_heading(const char *cell);
/* If the lines are a CSV or TSV table, replaces them by its names and sets `indices`. */
frl_error *labels_from_table(label_list *labels);

/* ---- labels_json.c ---- */

/* Whether it starts as JSON does, and not as a first label such as "[PAD]". */
bool is_json(const char *text);
frl_error *labels_from_json(const char *text, label_list *labels);

#endif
