/* What calibration learns of one tensor, and the range that it should then be given. */
#ifndef CLI_RANGES_H
#define CLI_RANGES_H

#include "array.h"

/* Its size does not grow with the inputs. It starts as zeros. */
typedef struct statistics {
    int rank;
    int64_t dims[FRL_MAX_RANK]; /* in the last run */
    uint64_t *counts;           /* of the floats that share their upper bits */
    float least, most;          /* with zero between them */
    bool has_nonfinite;

    /* Along one axis, if `by_channel` is set beforehand and its size stays the same. */
    bool by_channel, channels_first;
    size_t channels;
    double rows;
    double *sums;
    float *peaks;
} statistics;

typedef struct encoding {
    frl_type type;
    float scale;
    int32_t zero_point;
} encoding;

void statistics_add(statistics *seen, const frl_tensor *floats);
/* Of the counts and the extremes. */
void statistics_merge(statistics *into, const statistics *other);
/* Forgets the values, and keeps the choice of axis. */
void statistics_clear(statistics *seen);
/* The largest size over the root of the mean square. */
double crest_factor(const statistics *seen);

/* In int8, the range that loses least by rounding and clipping together. */
encoding choose_encoding(const statistics *seen, frl_type type);

#endif
