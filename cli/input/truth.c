#include "input/truth.h"

#include <ctype.h>
#include <stdlib.h>
#include <string.h>

#define SEPARATORS ",;\t "

/* Of the first folder's files, within it. */
static const char *path_within(const arguments *given, const batch *files, size_t run)
{
    size_t i = 0;
    while (!files->listings[i].is_folder)
        i++;
    const char *rest = files->listings[i].words[run] + strlen(given->inputs.items[i]);
    return rest + strspn(rest, "/");
}

static char *unquoted(const char *text, size_t length)
{
    const bool is_quoted = length >= 2 && text[0] == '"' && text[length - 1] == '"';
    return format_text("%.*s", (int)(length - (is_quoted ? 2 : 0)), text + is_quoted);
}

typedef struct listed_file {
    const char *path;
    size_t run;
} listed_file;

static int by_path(const void *a, const void *b)
{
    return strcmp(((const listed_file *)a)->path, ((const listed_file *)b)->path);
}

/* Both a name and a label may hold separators, so the files' own names decide where to split. */
static bool take_named(const char *line, const listed_file *sorted, truth *known)
{
    for (const char *end = strpbrk(line, SEPARATORS); end; end = strpbrk(end + 1, SEPARATORS)) {
        char *path = unquoted(line, (size_t)(end - line));
        const listed_file *file =
            bsearch(&(listed_file){path}, sorted, known->count, sizeof *sorted, by_path);
        free(path);
        if (!file)
            continue;
        const char *label = end + strspn(end, SEPARATORS);
        free(known->names[file->run]);
        known->names[file->run] = unquoted(label, strlen(label));
        return true;
    }
    return false;
}

static frl_error *take_lines(const arguments *given, const batch *files, const text_lines *list,
                             truth *known)
{
    listed_file *sorted = allocate(known->count, sizeof *sorted);
    for (size_t run = 0; run < known->count; run++)
        sorted[run] = (listed_file){path_within(given, files, run), run};
    qsort(sorted, known->count, sizeof *sorted, by_path);
    bool names_files = false;
    for (size_t i = 0; i < list->count; i++)
        names_files |= take_named(list->lines[i], sorted, known);
    free(sorted);
    if (!names_files && list->count != known->count)
        return bad_input("no line starts with a file's name, and there are %zu lines for %zu files",
                         list->count, known->count);
    for (size_t run = 0; run < known->count; run++) {
        if (!names_files)
            known->names[run] = unquoted(list->lines[run], strlen(list->lines[run]));
        if (!known->names[run])
            return bad_input("no line gives the class of '%s'", path_within(given, files, run));
    }
    return NULL;
}

static frl_error *read_list(const arguments *given, const batch *files, truth *known)
{
    contents file;
    text_lines list = {0};
    frl_error *error = file_read(given->truth, &file);
    error = error ? error : text_decode(&file, given->encoding, &list);
    error = error ? error : text_split(&list);
    error = error ? error : take_lines(given, files, &list, known);
    text_free(&list);
    free(file.bytes);
    return frl_error_wrap(error, "%s", given->truth);
}

frl_error *truth_load(const arguments *given, const batch *files, truth *known)
{
    *known = (truth){files->runs, (char **)allocate(files->runs, sizeof(char *)), !given->truth};
    if (given->truth)
        return read_list(given, files, known);
    const char *loose = NULL;
    bool has_folders = false;
    for (size_t run = 0; run < files->runs; run++) {
        const char *path = path_within(given, files, run);
        known->names[run] = format_text("%.*s", (int)strcspn(path, "/"), path);
        has_folders |= strchr(path, '/') != NULL;
        loose = strchr(path, '/') ? loose : path;
    }
    if (loose && has_folders)
        return bad_input("'%s' lies beside the classes' folders, and not in one", loose);
    if (loose)
        truth_free(known);
    return NULL;
}

void truth_free(truth *known)
{
    for (size_t i = 0; i < known->count; i++)
        free(known->names[i]);
    free((void *)known->names);
    *known = (truth){0};
}

/* ---- From names to classes ------------------------------------------------------------------- */

static int folded(char letter)
{
    return letter == '_' ? ' ' : tolower((unsigned char)letter);
}

/* A label may list synonyms after commas, and a folder's name has underscores for spaces. */
static bool is_synonym(const char *name, const char *label)
{
    for (; label; label = strchr(label, ',')) {
        label += strspn(label, ", ");
        size_t i = 0;
        while (name[i] && folded(name[i]) == folded(label[i]))
            i++;
        if (!name[i] && (!label[i] || label[i] == ','))
            return true;
    }
    return false;
}

static frl_error *find_class(const char *name, const char **labels, size_t classes, size_t *found)
{
    for (int is_loose = 0; labels && is_loose < 2; is_loose++) {
        size_t matches = 0;
        for (size_t i = 0; i < classes; i++) {
            if (labels[i] && (is_loose ? is_synonym(name, labels[i]) : !strcmp(name, labels[i]))) {
                *found = i;
                matches++;
            }
        }
        if (matches)
            return matches == 1
                       ? NULL
                       : bad_input("%zu classes are called '%s', so give its number instead",
                                   matches, name);
    }
    char *end = NULL;
    *found = strtoul(name, &end, 10);
    if (isdigit((unsigned char)*name) && !*end && *found < classes)
        return NULL;
    return bad_input("'%s' is %s a number below %zu, the count of classes%s", name,
                     labels ? "neither a label nor" : "not", classes,
                     labels ? "" : "; name the classes with --labels");
}

static int by_name(const void *a, const void *b)
{
    return strcmp(*(char *const *)a, *(char *const *)b);
}

/* As torchvision and Keras number them. Returns false unless there is a folder for each class. */
static bool number_folders(const truth *known, size_t classes, size_t *found)
{
    const char **folders = (const char **)allocate(known->count, sizeof(char *));
    size_t count = 0;
    for (size_t run = 0; run < known->count; run++) {
        if (!count || strcmp(folders[count - 1], known->names[run]) != 0)
            folders[count++] = known->names[run];
    }
    qsort((void *)folders, count, sizeof(char *), by_name);
    for (size_t run = 0; run < known->count; run++)
        found[run] = (size_t)((const char **)bsearch((void *)&known->names[run], (void *)folders,
                                                     count, sizeof(char *), by_name) -
                              folders);
    free((void *)folders);
    return count == classes;
}

frl_error *truth_classes(const truth *known, const char **labels, size_t classes, size_t *found)
{
    frl_error *error = NULL;
    for (size_t run = 0; run < known->count && !error; run++) {
        if (run && !strcmp(known->names[run], known->names[run - 1]))
            found[run] = found[run - 1];
        else
            error = find_class(known->names[run], labels, classes, &found[run]);
    }
    if (!error || !known->is_by_folder || !number_folders(known, classes, found))
        return error;
    note("the folders are taken as the classes in the order of their names");
    frl_error_free(error);
    return NULL;
}
