/* Folders among a command's inputs. */
#ifndef CLI_BATCH_H
#define CLI_BATCH_H

#include "arguments.h"

/* The files of one word of -i: one, or all of a folder's, in order of name. */
typedef struct listing {
    size_t count;
    char **words; /* each with the word's "NAME=" before it */
    bool is_folder;
} listing;

typedef struct batch {
    size_t runs;
    bool has_folder; /* whose files take a run each */
    size_t count;
    listing *listings;
} batch;

/* The word of -i without its "NAME=". */
const char *path_of_input(const frl_graph *graph, const char *word);

/* A lone folder with a file named after each of several inputs is one run. Call `batch_free` also
 * after an error. */
frl_error *batch_list(const arguments *given, const frl_graph *graph, batch *files);
/* The same with the files of folders within folders, as when each class has its own. */
frl_error *batch_list_deeply(const arguments *given, const frl_graph *graph, batch *files);
void batch_free(batch *files);

/* The flags for one run, whose files go into a folder of its own. */
typedef struct batch_item {
    arguments flags;
    const char *name; /* of the first folder's file */
    char *paths[3];
} batch_item;

batch_item batch_item_of(const arguments *given, const batch *files, size_t run);
void batch_item_free(batch_item *each);

#endif
