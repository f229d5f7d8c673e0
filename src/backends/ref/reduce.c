/* Kernels that combine the values along axes. */
#include <math.h>

#include "backends/ref/epilogue.h"
#include "backends/ref/functions.h"
#include "backends/ref/kernels.h"
#include "backends/ref/walk.h"

size_t frl_ref_reduce_scratch(const frl_layer *layer)
{
    return frl_scratch_for((int64_t)frl_tensor_count(frl_layer_output(layer, 0)),
                           sizeof(frl_value));
}

frl_error *frl_ref_reduce(const frl_call *call)
{
    frl_array x = frl_call_input(call, 0);
    frl_epilogue epilogue = frl_epilogue_of(call);
    frl_function function = (frl_function)frl_layer_int(call->layer, FRL_ATTR_FUNCTION);
    frl_function fold = function == FRL_FN_MEAN ? FRL_FN_ADD : function;
    frl_binary_fn *combine = frl_binary_function(fold, x.type);
    frl_walk walk = frl_walk_over(&x);
    int64_t groups = frl_walk_groups(&walk, call->layer);
    frl_value *totals = call->scratch;
    frl_value identity = frl_identity_of(fold, &x);
    for (int64_t i = 0; i < groups; i++)
        totals[i] = identity;

    frl_value values[FRL_RUN];
    for (frl_walk_begin(&walk); walk.length; frl_walk_next(&walk)) {
        frl_array_load(&x, walk.done, 1, walk.length, values);
        for (int64_t i = 0, at = walk.at[0]; i < walk.length; i++, at += walk.step[0])
            totals[at] = combine(totals[at], values[i]);
    }

    int64_t members = x.count / groups;
    frl_value divisor = x.is_float ? (frl_value){(double)members} : (frl_value){.whole = members};
    for (int64_t i = 0; i < groups && frl_goes_on(call, i); i++) {
        if (epilogue.rounding) {
            totals[i].whole -= members * x.zero_point;
            totals[i] = frl_epilogue_apply(&epilogue, totals[i], 0);
        } else if (function == FRL_FN_MEAN) {
            totals[i] = frl_binary_function(FRL_FN_DIV, x.type)(totals[i], divisor);
        }
    }
    frl_array_store(&epilogue.output, 0, 1, groups, totals);
    return NULL;
}

frl_error *frl_ref_cumulate(const frl_call *call)
{
    frl_array x = frl_call_input(call, 0);
    frl_array y = frl_call_output(call, 0);
    frl_lanes lanes = frl_lanes_of(call->layer, x.tensor);
    frl_function function = (frl_function)frl_layer_int(call->layer, FRL_ATTR_FUNCTION);
    frl_binary_fn *combine = frl_binary_function(function, x.type);
    bool exclusive = frl_layer_int(call->layer, FRL_ATTR_EXCLUSIVE);
    bool reverse = frl_layer_int(call->layer, FRL_ATTR_REVERSE);
    for (int64_t lane = 0; lane < lanes.count && !frl_call_is_cancelled(call); lane++) {
        int64_t start = frl_lane_start(lanes, lane);
        frl_value total = frl_identity_of(function, &x);
        for (int64_t i = 0; i < lanes.length && frl_goes_on(call, i); i++) {
            int64_t at = start + (reverse ? lanes.length - 1 - i : i) * lanes.step;
            frl_value before = total;
            total = combine(total, frl_array_get(&x, at));
            frl_array_set(&y, at, exclusive ? before : total);
        }
    }
    return NULL;
}

/* ---- Normalising ---- */

typedef struct moments {
    double mean;
    double spread; /* the sum of squares about the mean, and later the factor that undoes it */
} moments;

size_t frl_ref_normalise_scratch(const frl_layer *layer)
{
    frl_array x = frl_array_of(frl_layer_input(layer, 0), NULL);
    frl_walk walk = frl_walk_over(&x);
    return frl_scratch_for(frl_walk_groups(&walk, layer), sizeof(moments));
}

static void add_moments(const frl_array *x, frl_walk walk, bool squares, moments *groups)
{
    frl_value values[FRL_RUN];
    for (frl_walk_begin(&walk); walk.length; frl_walk_next(&walk)) {
        frl_array_load(x, walk.done, 1, walk.length, values);
        for (int64_t i = 0; i < walk.length; i++) {
            moments *group = &groups[walk.at[0] + i * walk.step[0]];
            double offset = values[i].real - group->mean;
            if (squares)
                group->spread += offset * offset;
            else
                group->mean += values[i].real;
        }
    }
}

static void measure_groups(const frl_layer *layer, const frl_array *x, moments *groups)
{
    int64_t function = frl_layer_int(layer, FRL_ATTR_FUNCTION);
    double epsilon = frl_layer_float(layer, FRL_ATTR_EPSILON);
    frl_walk walk = frl_walk_over(x);
    int64_t count = frl_walk_groups(&walk, layer);
    double members = (double)x->count / (double)count;
    for (int64_t i = 0; i < count; i++)
        groups[i] = (moments){0};
    if (function == FRL_FN_STANDARDISE)
        add_moments(x, walk, false, groups);
    for (int64_t i = 0; i < count; i++)
        groups[i].mean /= members;
    add_moments(x, walk, true, groups);
    for (int64_t i = 0; i < count; i++) {
        double sum = groups[i].spread;
        double floored = sum < epsilon ? epsilon : sum;
        groups[i].spread = 1 / sqrt(function == FRL_FN_L2 ? floored : sum / members + epsilon);
    }
}

frl_error *frl_ref_normalise(const frl_call *call)
{
    frl_array x = frl_call_input(call, 0);
    frl_array scale = frl_call_input(call, 1);
    frl_array bias = frl_call_input(call, 2);
    frl_array y = frl_call_output(call, 0);
    moments *groups = call->scratch;
    measure_groups(call->layer, &x, groups);

    frl_walk walk = frl_walk_over(&x);
    frl_walk_groups(&walk, call->layer);
    frl_walk_broadcast(&walk, &scale);
    frl_walk_broadcast(&walk, &bias);
    frl_value values[FRL_RUN];
    for (frl_walk_begin(&walk); walk.length; frl_walk_next(&walk)) {
        frl_array_load(&x, walk.done, 1, walk.length, values);
        for (int64_t i = 0; i < walk.length; i++) {
            moments group = groups[walk.at[0] + i * walk.step[0]];
            values[i].real = (values[i].real - group.mean) * group.spread;
            if (scale.tensor)
                values[i].real *= frl_array_get(&scale, walk.at[1] + i * walk.step[1]).real;
            if (bias.tensor)
                values[i].real += frl_array_get(&bias, walk.at[2] + i * walk.step[2]).real;
        }
        frl_array_store(&y, walk.done, 1, walk.length, values);
    }
    return NULL;
}
