/* The user's inputs, of which some calibrate and the rest are held back to judge the result. Each
 * is read again whenever it is needed, so memory does not grow with their number. */
#ifndef CLI_SAMPLES_H
#define CLI_SAMPLES_H

#include "distance.h"
#include "input/batch.h"
#include "quantise/flow.h"

typedef struct samples {
    session *opened; /* whose runner is the float model's */
    batch files;
    size_t held_back;
} samples;

/* With `calibrates`, one in five is held back, and otherwise all. Call `batch_free` on `files` also
 * after an error. */
frl_error *samples_list(session *opened, bool calibrates, samples *self);
/* Fills in what is seen of each measured value. */
frl_error *calibrate(const samples *self, const char *phase, flow *graph);
/* Compares with the float model on at most `most` held-back inputs. `each` may be NULL, or has room
 * for every output. `worst` is the largest of their errors. */
frl_error *measure_error(const samples *self, frl_model *model, size_t most, distance *each,
                         double *worst);
/* The median times of the float model and of this one, in turns. */
frl_error *measure_times(const samples *self, frl_model *model, double *milliseconds);

#endif
