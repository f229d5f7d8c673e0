#include "input/batch.h"

#include <dirent.h>
#include <errno.h>
#include <stdlib.h>
#include <string.h>

#include "file.h"
#include "output/protect.h"

enum {
    /* A link may lead back up. */
    MOST_LEVELS = 4
};

static void add_word(listing *list, char *word)
{
    list->words = (char **)reallocate((void *)list->words, list->count + 1, sizeof(char *));
    list->words[list->count++] = word;
}

static listing *add_listing(batch *files)
{
    files->listings = reallocate(files->listings, files->count + 1, sizeof *files->listings);
    files->listings[files->count] = (listing){0};
    return &files->listings[files->count++];
}

const char *path_of_input(const frl_graph *graph, const char *word)
{
    for (size_t i = 0; i < frl_graph_input_count(graph); i++) {
        const char *name = frl_tensor_name(frl_graph_input(graph, i));
        if (strncmp(word, name, strlen(name)) == 0 && word[strlen(name)] == '=')
            return word + strlen(name) + 1;
    }
    return word;
}

/* Not what file managers leave behind. */
static int is_data(const struct dirent *entry)
{
    return entry->d_name[0] != '.' && strcasecmp(entry->d_name, "Thumbs.db") != 0 &&
           strcasecmp(entry->d_name, "desktop.ini") != 0;
}

/* It goes `levels` further down. `folder` is the end of `word`. */
static frl_error *list_folder(const char *word, const char *folder, size_t levels, listing *list)
{
    struct dirent **entries = NULL;
    int count = scandir(folder, &entries, is_data, versionsort);
    if (count < 0)
        return frl_error_create(FRL_ERROR_IO, "%s: cannot list the folder: %s", folder,
                                strerror(errno));
    const char *slash = word[strlen(word) - 1] == '/' ? "" : "/";
    frl_error *error = NULL;
    for (int i = 0; i < count; i++) {
        char *named = format_text("%s%s%s", word, slash, entries[i]->d_name);
        const char *path = named + (folder - word);
        protect_file(path);
        if (!is_folder(path)) {
            add_word(list, named);
        } else {
            error = error || !levels ? error : list_folder(named, path, levels - 1, list);
            free(named);
        }
        free(entries[i]);
    }
    free((void *)entries);
    list->is_folder = true;
    return error;
}

static bool has_stem(const char *path, const char *stem)
{
    const char *name = strrchr(path, '/') + 1;
    const char *dot = strrchr(name, '.');
    size_t length = dot ? (size_t)(dot - name) : strlen(name);
    return length == strlen(stem) && strncmp(name, stem, length) == 0;
}

/* "NAME.npy" or "input_2.txt", whatever the extension. */
static const char *file_for(const listing *list, const frl_graph *graph, size_t index)
{
    char numbered[32];
    snprintf(numbered, sizeof numbered, "input_%zu", index);
    const char *stems[] = {frl_tensor_name(frl_graph_input(graph, index)), numbered};
    for (size_t i = 0; i < COUNT_OF(stems) * list->count; i++) {
        if (has_stem(list->words[i % list->count], stems[i / list->count]))
            return list->words[i % list->count];
    }
    return NULL;
}

static void take_as_one_run(batch *files, const frl_graph *graph)
{
    batch named = {.runs = 1};
    for (size_t i = 0; i < frl_graph_input_count(graph); i++) {
        const char *path = file_for(files->listings, graph, i);
        if (!path) {
            batch_free(&named);
            return;
        }
        add_word(add_listing(&named),
                 format_text("%s=%s", frl_tensor_name(frl_graph_input(graph, i)), path));
    }
    batch_free(files);
    *files = named;
}

static frl_error *list_all(const arguments *given, const frl_graph *graph, size_t levels,
                           batch *files)
{
    *files = (batch){.runs = 1};
    for (size_t i = 0; i < given->inputs.count; i++) {
        const char *word = given->inputs.items[i];
        const char *path = path_of_input(graph, word);
        listing *list = add_listing(files);
        if (!is_folder(path)) {
            add_word(list, format_text("%s", word));
            continue;
        }
        TRY(list_folder(word, path, levels, list));
        if (!list->count)
            return bad_input("%s: the folder has no files", path);
        if (files->has_folder && list->count != files->runs)
            return bad_input("%s: the folder has %zu files, but an earlier one has %zu", path,
                             list->count, files->runs);
        files->runs = list->count;
        files->has_folder = true;
    }
    if (files->count == 1 && files->has_folder && frl_graph_input_count(graph) > 1 &&
        path_of_input(graph, given->inputs.items[0]) == given->inputs.items[0])
        take_as_one_run(files, graph);
    return NULL;
}

frl_error *batch_list(const arguments *given, const frl_graph *graph, batch *files)
{
    return list_all(given, graph, 0, files);
}

frl_error *batch_list_deeply(const arguments *given, const frl_graph *graph, batch *files)
{
    return list_all(given, graph, MOST_LEVELS, files);
}

void batch_free(batch *files)
{
    for (size_t i = 0; i < files->count; i++) {
        for (size_t j = 0; j < files->listings[i].count; j++)
            free(files->listings[i].words[j]);
        free((void *)files->listings[i].words);
    }
    free(files->listings);
}

batch_item batch_item_of(const arguments *given, const batch *files, size_t run)
{
    batch_item each = {*given};
    text_list *inputs = &each.flags.inputs;
    *inputs = (text_list){(const char **)allocate(files->count, sizeof(char *)), files->count};
    for (size_t i = files->count; i-- > 0;) {
        const listing *list = &files->listings[i];
        inputs->items[i] = list->words[list->is_folder ? run : 0];
        each.name = list->is_folder ? strrchr(inputs->items[i], '/') + 1 : each.name;
    }
    const char **targets[] = {&each.flags.output, &each.flags.dump, &each.flags.draw};
    for (size_t i = 0; each.name && i < COUNT_OF(targets); i++) {
        const char *extension = targets[i] == &each.flags.draw ? ".png" : "";
        if (*targets[i])
            *targets[i] = each.paths[i] = format_text("%s/%s%s", *targets[i], each.name, extension);
    }
    return each;
}

void batch_item_free(batch_item *each)
{
    free((void *)each->flags.inputs.items);
    for (size_t i = 0; i < COUNT_OF(each->paths); i++)
        free(each->paths[i]);
}
