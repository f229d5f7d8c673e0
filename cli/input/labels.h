/* The names of a model's classes. */
#ifndef CLI_LABELS_H
#define CLI_LABELS_H

#include "input/text.h"
#include "session.h"

/* Call `text_free` after either, also after an error. */
frl_error *labels_read(const contents *file, text_lines *labels);
/* From --labels, or else the model's metadata, or else none. */
frl_error *labels_load(const session *opened, text_lines *labels);
/* For a model that does not say how many classes it has. NULL if there is no such label. */
const char *label_of_class(const text_lines *labels, size_t class_index);
/* One name, or NULL, for each class. Says on stderr if the file does not suit the count. */
const char **labels_for_classes(const text_lines *labels, const char *path, size_t classes);

#endif
