#include <math.h>

#include "backends/ref/epilogue.h"
#include "backends/ref/functions.h"
#include "backends/ref/kernels.h"
#include "backends/ref/walk.h"

/* A run of the first input's values, on their way to the output. */
typedef struct mapping {
    const frl_call *call;
    frl_array x;
    frl_epilogue epilogue;
    frl_walk walk; /* whose operand is the index of a scale */
    frl_value values[FRL_RUN];
} mapping;

static size_t channel_of(const mapping *map, int64_t i)
{
    return (size_t)(map->walk.at[0] + i * map->walk.step[0]);
}

static frl_error *map_values(const frl_call *call, int scale_axis, void (*convert)(mapping *map))
{
    mapping map = {call, frl_call_input(call, 0), frl_epilogue_of(call)};
    frl_walk *walk = &map.walk;
    *walk = frl_walk_over(&map.x);
    if (scale_axis >= 0)
        frl_walk_along(walk, scale_axis);
    for (frl_walk_begin(walk); walk->length; frl_walk_next(walk)) {
        frl_array_load(&map.x, walk->done, 1, walk->length, map.values);
        convert(&map);
        frl_array_store(&map.epilogue.output, walk->done, 1, walk->length, map.values);
    }
    return NULL;
}

static int scale_axis_of(const frl_tensor *tensor)
{
    return frl_tensor_scale_count(tensor) > 1 ? frl_tensor_scale_axis(tensor) : -1;
}

static float scale_of(const frl_tensor *tensor, size_t channel)
{
    return frl_tensor_scale_count(tensor) ? frl_tensor_scale(tensor, channel) : 1;
}

static void apply_function(mapping *map)
{
    frl_apply_unary(map->call->layer, map->x.type, map->walk.length, map->values);
}

frl_error *frl_ref_unary(const frl_call *call)
{
    return map_values(call, -1, apply_function);
}

static void clamp(mapping *map)
{
    for (int64_t i = 0; i < map->walk.length; i++)
        map->values[i] = frl_epilogue_clamp(&map->epilogue, map->values[i]);
}

frl_error *frl_ref_clamp(const frl_call *call)
{
    return map_values(call, -1, clamp);
}

static void cast(mapping *map)
{
    const frl_array *y = &map->epilogue.output;
    if (map->x.is_float == y->is_float) /* then storing does it */
        return;
    for (int64_t i = 0; i < map->walk.length; i++)
        map->values[i] = frl_value_from_real(y, frl_value_to_real(&map->x, map->values[i]));
}

frl_error *frl_ref_cast(const frl_call *call)
{
    return map_values(call, -1, cast);
}

static void quantise(mapping *map)
{
    const frl_array *y = &map->epilogue.output;
    bool ties_away = frl_layer_int(map->call->layer, FRL_ATTR_TIES_AWAY);
    int64_t least = frl_type_min(y->type);
    int64_t most = frl_type_max(y->type);
    for (int64_t i = 0; i < map->walk.length; i++) {
        float steps = (float)map->values[i].real / scale_of(y->tensor, channel_of(map, i));
        int64_t whole = frl_round_to_whole(ties_away ? roundf(steps) : steps);
        whole += frl_tensor_zero_point(y->tensor, channel_of(map, i));
        map->values[i].whole = frl_clamp(whole, least, most);
    }
}

frl_error *frl_ref_quantise(const frl_call *call)
{
    return map_values(call, scale_axis_of(frl_layer_output(call->layer, 0)), quantise);
}

static void dequantise(mapping *map)
{
    double scale = 0;
    double zero_point = 0;
    for (int64_t i = 0; i < map->walk.length; i++) {
        if (i == 0 || map->walk.step[0]) {
            scale = scale_of(map->x.tensor, channel_of(map, i));
            zero_point = frl_tensor_zero_point(map->x.tensor, channel_of(map, i));
        }
        map->values[i].real = (frl_value_to_real(&map->x, map->values[i]) - zero_point) * scale;
    }
}

frl_error *frl_ref_dequantise(const frl_call *call)
{
    return map_values(call, scale_axis_of(frl_layer_input(call->layer, 0)), dequantise);
}

static void rescale(mapping *map)
{
    for (int64_t i = 0; i < map->walk.length; i++) {
        int64_t zero_point = frl_tensor_zero_point(map->x.tensor, channel_of(map, i));
        frl_value centred = {.whole = frl_wrapping_add(map->values[i].whole, -zero_point)};
        map->values[i] = frl_epilogue_apply(&map->epilogue, centred, (int64_t)channel_of(map, i));
    }
}

frl_error *frl_ref_rescale(const frl_call *call)
{
    return map_values(call, frl_tensor_rank(frl_layer_input(call->layer, 0)) - 1, rescale);
}

static void look_up(mapping *map)
{
    frl_array table = frl_call_input(map->call, 1);
    int64_t least = frl_type_min(map->x.type);
    for (int64_t i = 0; i < map->walk.length; i++)
        map->values[i] = frl_array_get(&table, map->values[i].whole - least);
}

frl_error *frl_ref_table(const frl_call *call)
{
    return map_values(call, -1, look_up);
}

/* ---- Of several inputs ---- */

static frl_walk walk_inputs(const frl_call *call, const frl_array *y, frl_array *inputs)
{
    frl_walk walk = frl_walk_over(y);
    for (size_t i = 0; i < frl_layer_input_count(call->layer); i++) {
        inputs[i] = frl_call_input(call, i);
        frl_walk_broadcast(&walk, &inputs[i]);
    }
    frl_walk_begin(&walk);
    return walk;
}

/* `a` and `b` have lost their zero points, and `sign` is that of `b`. */
static int64_t quantised_sum(const frl_epilogue *epilogue, int64_t a, int64_t b, int sign,
                             int64_t headroom)
{
    if (epilogue->rounding == FRL_ROUNDING_FLOAT) {
        float left = (float)a * (float)epilogue->scales[0];
        float right = (float)(sign * b) * (float)epilogue->scales[1];
        return frl_round_to_whole(left + right);
    }
    int64_t left = frl_epilogue_rescale(epilogue, frl_wrapping_mul(a, headroom), 0);
    int64_t right = frl_epilogue_rescale(epilogue, frl_wrapping_mul(b, headroom), 1);
    return frl_epilogue_rescale(epilogue, frl_wrapping_add(left, sign * right), 2);
}

frl_error *frl_ref_binary(const frl_call *call)
{
    frl_epilogue epilogue = frl_epilogue_of(call);
    frl_array inputs[2] = {0};
    frl_walk walk = walk_inputs(call, &epilogue.output, inputs);
    frl_function function = (frl_function)frl_layer_int(call->layer, FRL_ATTR_FUNCTION);
    frl_binary_fn *combine = frl_binary_function(function, inputs[0].type);
    int64_t headroom = INT64_C(1) << frl_layer_int(call->layer, FRL_ATTR_LEFT_SHIFT);
    frl_value a[FRL_RUN];
    frl_value b[FRL_RUN];
    for (; walk.length; frl_walk_next(&walk)) {
        frl_array_load(&inputs[0], walk.at[0], walk.step[0], walk.length, a);
        frl_array_load(&inputs[1], walk.at[1], walk.step[1], walk.length, b);
        for (int64_t i = 0; i < walk.length; i++) {
            if (epilogue.rounding) {
                int64_t left = a[i].whole - inputs[0].zero_point;
                int64_t right = b[i].whole - inputs[1].zero_point;
                a[i].whole = function == FRL_FN_MUL
                                 ? frl_epilogue_rescale(&epilogue, frl_wrapping_mul(left, right), 0)
                                 : quantised_sum(&epilogue, left, right,
                                                 function == FRL_FN_SUB ? -1 : 1, headroom);
                a[i].whole += epilogue.output.zero_point;
            } else {
                a[i] = combine(a[i], b[i]);
            }
            if (epilogue.clamps)
                a[i] = frl_epilogue_clamp(&epilogue, a[i]);
        }
        frl_array_store(&epilogue.output, walk.done, 1, walk.length, a);
    }
    return NULL;
}

frl_error *frl_ref_select(const frl_call *call)
{
    frl_array y = frl_call_output(call, 0);
    frl_array inputs[3] = {0};
    frl_value conditions[FRL_RUN];
    for (frl_walk walk = walk_inputs(call, &y, inputs); walk.length; frl_walk_next(&walk)) {
        frl_array_load(&inputs[0], walk.at[0], walk.step[0], walk.length, conditions);
        for (int64_t i = 0; i < walk.length; i++) {
            int chosen = conditions[i].whole ? 1 : 2;
            int64_t at = walk.at[chosen] + i * walk.step[chosen];
            frl_array_copy(&y, walk.done + i, 1, &inputs[chosen], at, 1, 1);
        }
    }
    return NULL;
}
