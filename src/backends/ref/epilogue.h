/* What follows a layer's own arithmetic: its rescaling, if it has one, and its clamp. */
#ifndef FRL_BACKENDS_REF_EPILOGUE_H
#define FRL_BACKENDS_REF_EPILOGUE_H

#include "backends/ref/values.h"

typedef struct frl_epilogue {
    frl_array output;
    bool clamps;
    frl_value least;
    frl_value most;

    frl_rounding rounding; /* 0 if it does not rescale */
    size_t entries;
    const double *scales;
    const int64_t *multipliers;
    const int64_t *shifts;
} frl_epilogue;

frl_epilogue frl_epilogue_of(const frl_call *call);
/* R of frl_rounding, by one entry of the lists. */
int64_t frl_epilogue_rescale(const frl_epilogue *epilogue, int64_t value, size_t entry);
/* Rescales, adds the zero point and clamps. */
frl_value frl_epilogue_apply(const frl_epilogue *epilogue, frl_value value, int64_t channel);
frl_value frl_epilogue_clamp(const frl_epilogue *epilogue, frl_value value);
/* Ties go to even, and NaN gives 0. The result leaves room to add a zero point. */
int64_t frl_round_to_whole(float value);

#endif
