/* A comparison, as its parts see it.
 *
 * One side gives values for some of the model's tensors: the runner, from its plan as that really
 * runs, or else the caller. Those are the *known* tensors. The other side then runs the model's
 * graph twice. Whole, it gives each known tensor's error. Cut at every known tensor, and fed the
 * known values, it gives the error that the layers since the last ones added themselves. */
#ifndef FRL_INSPECT_COMPARISON_H
#define FRL_INSPECT_COMPARISON_H

#include "base/name_map.h"
#include "ferrule/inspect.h"
#include "runtime/running/runner.h"

/* How far some values are from those that they should be. */
typedef struct frl_gap {
    double error;
    bool has_other_shape;
    const frl_tensor *shapes[2]; /* if so, of the values that it got and those that it wanted */
    size_t count;
    size_t differing;
    double most_steps; /* the largest difference of stored values */
    size_t worst;      /* the element that has it, and its two values */
    double got;
    double wanted;
} frl_gap;

/* Of one of the model's tensors. */
typedef struct frl_sighting {
    frl_tensor *values;       /* NULL unless it is known */
    bool is_fixed;            /* it follows from constants and shapes */
    const frl_origin *origin; /* of the main step that it is the first known result of, if any */
    const char *backend;
    const char *kernel;
} frl_sighting;

typedef struct frl_row {
    frl_difference is;
    const frl_tensor *tensor;
    frl_gap gap;      /* the one by which it is judged */
    bool is_unsteady; /* an output that changes when the steps run one at a time */
} frl_row;

/* Where a NaN or an infinity first appears. */
typedef struct frl_first_seen {
    bool found;
    const frl_origin *origin;
    const char *input; /* if it came from outside */
} frl_first_seen;

typedef struct frl_expectation {
    const frl_tensor *tensor;
    frl_tensor *values;
} frl_expectation;

struct frl_comparison {
    frl_runner *runner;
    const frl_graph *source;
    double tolerance; /* negative if each tensor has its own */
    frl_builder given;
    frl_graph *expected; /* holds the expectations' values */
    frl_name_map names;
    size_t expectation_count;
    frl_expectation *expectations;

    frl_builder builder;
    frl_graph *store;        /* holds the last run's values, as constants, and all that follows */
    const char *against;     /* the other side's backends, or NULL for expected values */
    frl_sighting *sightings; /* by the source's ids */
    frl_tensor **inputs;     /* the values of the source's inputs, then of its states */
    size_t output_count;
    frl_row *outputs;
    size_t layer_count;
    frl_row *layers;
    frl_first_seen nan;
    frl_first_seen infinity;
};

/* A constant of the store with the tensor's values. */
frl_tensor *frl_comparison_keep(frl_comparison *self, const frl_tensor *tensor);

/* Runs the runner a step at a time. Finds the first NaN and infinity and, if `sight`, fills in the
 * sightings (capture.c). */
frl_error *frl_capture(frl_comparison *self, bool sight);

/* The model's layers that give some tensors, as a graph of their own (excerpt.c). */
typedef struct frl_excerpt {
    size_t count;
    const frl_tensor *const *tensors;
    bool is_cut; /* the known tensors that it reads are inputs */
} frl_excerpt;

/* Gives a constant of the store for each tensor. */
frl_error *frl_excerpt_run(frl_comparison *self, frl_excerpt excerpt, const frl_options *options,
                           frl_tensor **results);
frl_error *frl_excerpt_save(const frl_comparison *self, frl_excerpt excerpt, const char *path);
/* Replaces each frame in `inputs` with what `ref` makes of it for the model's own input. */
frl_error *frl_convert_frames(frl_comparison *self);

/* ---- Judging (judge.c) ---- */

/* What some layers do to rounding errors. */
typedef enum frl_trait {
    FRL_TRAIT_FLOATS = 1,
    FRL_TRAIT_COARSE = 2, /* 16-bit floats, or fast maths */
    FRL_TRAIT_JUMPS = 4,  /* a small change of a float can make a large one */
    FRL_TRAIT_SEVERAL = 8,
    FRL_TRAIT_INT8_INPUT = 16, /* a backend may round a product's floats to 8 bits, or not */
} frl_trait;

unsigned frl_traits_of_layer(const frl_layer *layer);
unsigned frl_traits_of_graph(const frl_graph *graph);
bool frl_may_round_inputs(const frl_comparison *self, unsigned traits);
/* Values are dequantised by the scales of `like`. */
frl_gap frl_gap_between(const frl_tensor *like, const frl_tensor *got, const frl_tensor *wanted);
/* Sets the row's tolerance, and whether its gap is beyond that. */
void frl_judge(const frl_comparison *self, frl_row *row, unsigned traits);

#endif
