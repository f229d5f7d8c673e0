/* How far one model's output is from another's, over many runs. */
#ifndef CLI_DISTANCE_H
#define CLI_DISTANCE_H

#include "common.h"
#include "support/json.h"

/* It starts as zeros. */
typedef struct distance {
    double differences, sizes; /* sums of squares; or for indices, counts */
    bool are_indices;
} distance;

void distance_add(distance *sum, const frl_tensor *actual, const frl_tensor *expected);
/* The relative L2 distance, or the share of indices that differ. A result of another size counts as
 * wholly wrong, and a NaN or an infinity that is not matched makes it infinite. */
double distance_value(const distance *sum);

/* One for each output of `named`, which has run. */
void distances_print(const distance *all, size_t count, const frl_runner *named);
void distances_write(frl_json *out, const distance *all, size_t count, const frl_runner *named);

#endif
