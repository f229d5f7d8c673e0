/* The values that a command gives a model: from files, or else its own example, or else random. */
#ifndef CLI_INPUTS_H
#define CLI_INPUTS_H

#include "picture/picture.h"

typedef struct input {
    const frl_tensor *tensor;
    size_t index;
    const char *path; /* NULL if the values are random, or the model's own example */
    bool is_array;    /* the values came with their shape */
    array values;
    picture image;     /* kept for --draw */
    char *description; /* where the values came from, and what was done to them */
} input;

/* `inputs` is zeroed, with one entry for each of the network's. `graph` is its signature's. */
frl_error *inputs_load(const arguments *given, const frl_model *model, const frl_graph *graph,
                       const frl_network *network, input *inputs);

/* ---- One file (input_file.c) ---- */

typedef struct input_request {
    const arguments *given;
    const frl_model *model;
    const frl_graph *graph;
    bool channels_first; /* where a picture's shape leaves that open */
    bool saw_picture;
} input_request;

bool input_takes_frames(const arguments *given, const input *target);
/* Fills in the values and the description from `target->path`. */
frl_error *input_load_file(input_request *wanted, input *target);

/* ---- Fitting values to an input (conform.c) ---- */

/* Turns real values into those that a quantised tensor stores. Ties go away from zero. */
frl_error *array_quantise(array *values, const frl_tensor *tensor, char **description);
/* Makes the array suit the tensor where that loses nothing or was plainly meant, and adds what it
 * did to `description`. The runner checks the shape. */
frl_error *array_conform(array *values, const frl_tensor *tensor, char **description);
/* Gives a list or a table of values the tensor's shape, and works out what that leaves open. */
frl_error *array_shape_like(array *values, const frl_tensor *tensor);

#endif
