/* Layers that fold some axes of their input: reductions, rankings, softmax and the norms. */
#include <inttypes.h>

#include "backends/opencl/kernel.h"
#include "numerics/fixed_softmax.h"

enum {
    ITEMS_TO_FILL_A_UNIT = 1024,
    MOST_HELD = 32,      /* values of a norm, by a work-item */
    MOST_RANKED = 32768, /* each is compared with all the others */
};

static unsigned axes_of(const frl_layer *layer)
{
    size_t count = 0;
    const int64_t *axes = frl_layer_ints(layer, FRL_ATTR_AXES, &count);
    unsigned mask = 0;
    for (size_t i = 0; i < count; i++)
        mask |= 1U << axes[i];
    return mask;
}

static unsigned axis_of(const frl_layer *layer)
{
    return 1U << frl_layer_int(layer, FRL_ATTR_AXIS);
}

/* Neighbours in memory go to neighbouring work-items: those of one team, or else those of many. */
static int64_t team_size(const frl_cl *cl, int64_t group, int64_t rows, int64_t members,
                         bool is_adjacent)
{
    const int64_t enough = (int64_t)cl->device.units * ITEMS_TO_FILL_A_UNIT;
    const int64_t most = is_adjacent ? group : group / FRL_MIN(rows, 8);
    int64_t team = 1;
    while (2 * team <= most && 4 * team <= members &&
           (rows * team < enough || (is_adjacent && team < 32)))
        team *= 2;
    return team;
}

static void launch_rows(frl_cl_builder *builder, const char *name, const char *body, unsigned axes)
{
    const frl_cl *cl = builder->cl;
    const frl_tensor *x = frl_layer_input(builder->layer, 0);
    frl_cl_pattern patterns[2] = {0}; /* of the rows, and of a row's members */
    int64_t counts[2] = {1, 1};
    for (int axis = 0; axis < frl_tensor_rank(x); axis++) {
        const int64_t size = frl_tensor_dims(x)[axis];
        frl_cl_add_axis(&patterns[axes >> axis & 1], size, frl_tensor_strides(x)[axis]);
        counts[axes >> axis & 1] *= size;
    }
    const int64_t group = (int64_t)frl_cl_group_size(builder, 4);
    const bool is_adjacent = patterns[1].rank && patterns[1].strides[patterns[1].rank - 1] == 1;
    const int64_t team =
        cl->specialises ? team_size(cl, group, counts[0], counts[1], is_adjacent) : 1;
    if (cl->specialises)
        frl_cl_size(builder, "TEAM", team);
    else
        frl_cl_define(builder, "TEAM 1");
    frl_cl_define(builder, "GROUP %d", (int)group);
    frl_cl_size(builder, "TEAM_IS_ADJACENT", is_adjacent);
    frl_cl_size(builder, "ROWS", counts[0]);
    frl_cl_size(builder, "MEMBERS", counts[1]);
    frl_cl_set_pattern(builder, "ROW", patterns[0]);
    frl_cl_set_pattern(builder, "MEMBER", patterns[1]);
    frl_cl_value_type(builder, x, "long");
    frl_cl_operand(builder, "X", x);
    frl_cl_finish(builder, 1);
    frl_cl_add_launch(builder, name, body, (size_t)(counts[0] * team), (size_t)group);
}

void frl_cl_fold(frl_cl_builder *builder, frl_function function)
{
    const frl_type type = frl_tensor_type(frl_layer_input(builder->layer, 0));
    const bool is_float = frl_type_is_float(type);
    frl_cl_define(builder, "FOLD %s_%s", is_float ? "real" : "whole", frl_function_name(function));
    if (function != FRL_FN_MIN && function != FRL_FN_MAX)
        frl_cl_define(builder, "IDENTITY %d", function == FRL_FN_AND ? -1 : function == FRL_FN_MUL);
    else if (is_float)
        frl_cl_define(builder, "IDENTITY %sINFINITY", function == FRL_FN_MAX ? "-" : "");
    else
        frl_cl_define(builder, "IDENTITY ((long)0x%" PRIx64 "UL)",
                      (uint64_t)(function == FRL_FN_MAX ? frl_type_min(type) : frl_type_max(type)));
}

void frl_cl_reduce(frl_cl_builder *builder, unsigned axes)
{
    const frl_layer *layer = builder->layer;
    const frl_function function = (frl_function)frl_layer_int(layer, FRL_ATTR_FUNCTION);
    const bool rescales = frl_layer_int(layer, FRL_ATTR_ROUNDING);
    frl_cl_fold(builder, function == FRL_FN_MEAN ? FRL_FN_ADD : function);
    frl_cl_size(builder, "AVERAGES", function == FRL_FN_MEAN && !rescales);
    frl_cl_size(builder, "ROUNDS", frl_layer_op(layer) == FRL_OP_POOL);
    frl_cl_size(builder, "X_ZERO",
                rescales ? frl_tensor_zero_point(frl_layer_input(layer, 0), 0) : 0);
    launch_rows(builder, "reduce", frl_cl_reduce_source, axes);
}

static void describe_reduce(frl_cl_builder *builder)
{
    frl_cl_reduce(builder, axes_of(builder->layer));
}

static void describe_key(frl_cl_builder *builder)
{
    const bool is_float = frl_cl_is_float(frl_layer_input(builder->layer, 0));
    frl_cl_define(builder, "KEY %s_key", is_float ? "real" : "whole");
}

static void describe_arg_reduce(frl_cl_builder *builder)
{
    const frl_layer *layer = builder->layer;
    describe_key(builder);
    frl_cl_size(builder, "LEAST", frl_layer_int(layer, FRL_ATTR_FUNCTION) == FRL_FN_ARG_MIN);
    frl_cl_size(builder, "LAST_WINS", frl_layer_int(layer, FRL_ATTR_REVERSE));
    launch_rows(builder, "arg_reduce", frl_cl_arg_reduce_source, axis_of(layer));
}

static bool supports_softmax(const frl_layer *layer, frl_reason *reason)
{
    const frl_tensor *x = frl_layer_input(layer, 0);
    return frl_cl_is_float(x) || frl_cl_element_size(x) == 1 ||
           frl_refuse(reason, "it has no softmax of 16-bit integers");
}

static void describe_softmax(frl_cl_builder *builder)
{
    const frl_layer *layer = builder->layer;
    const frl_tensor *y = frl_layer_output(layer, 0);
    if (frl_cl_is_float(y)) {
        frl_cl_float(builder, "BETA", frl_layer_float(layer, FRL_ATTR_BETA));
        frl_cl_size(builder, "LOGARITHM", frl_layer_int(layer, FRL_ATTR_LOGARITHM));
    } else {
        const int64_t *powers = frl_layer_ints(layer, FRL_ATTR_TABLE, NULL);
        const size_t bytes = FRL_SOFTMAX8_ENTRIES * sizeof *powers;
        void *table = frl_cl_new_table(builder, bytes);
        frl_cl_table(builder, "TABLE", FRL_INT64, table ? memcpy(table, powers, bytes) : NULL,
                     bytes);
        frl_cl_size(builder, "OUTPUT_BITS", 8 * (int64_t)frl_cl_element_size(y));
        frl_cl_size(builder, "Y_LEAST", frl_tensor_zero_point(y, 0));
    }
    launch_rows(builder, "softmax", frl_cl_softmax_source, axis_of(layer));
}

/* A team grows until its share of a row is small; and further, if there are few rows. */
static int64_t holding_team(int64_t runs, int64_t group, bool are_rows_few)
{
    int64_t team = 1;
    while (team < group && runs > team * (team < 8 || are_rows_few ? 1 : team < 32 ? 3 : 8))
        team *= 2;
    return team;
}

/* If the rows of a norm are dense, and short enough to stay in registers. */
static bool launch_held_rows(frl_cl_builder *builder)
{
    const frl_tensor *x = frl_layer_input(builder->layer, 0);
    const unsigned axes = axes_of(builder->layer);
    const int rank = frl_tensor_rank(x);
    const int first = rank - __builtin_popcount(axes);
    const int64_t rows = frl_cl_span(x, 0, first);
    const int64_t members = frl_cl_span(x, first, rank);
    const int64_t group = (int64_t)frl_cl_group_size(builder, 2);
    if (!builder->cl->specialises || !axes || __builtin_ctz(axes) != first ||
        members > MOST_HELD * group || (!builder->specialises && first + 1 < rank))
        return false;
    const int lanes = frl_cl_lanes(builder);
    const bool are_rows_few =
        !builder->specialises || rows < 4 * (int64_t)builder->cl->device.units;
    const int64_t team = holding_team(members / lanes, group, are_rows_few);
    frl_cl_define(builder, "LOADS_AHEAD %d", are_rows_few);
    frl_cl_define(builder, "HELD %zu", frl_divide_up((size_t)(members / lanes), (size_t)team));
    frl_cl_define(builder, "TEAM %" PRId64, team);
    frl_cl_define(builder, "GROUP %" PRId64, group);
    frl_cl_define(builder, "TEAM_IS_ADJACENT 1");
    frl_cl_define(builder, "ROW_DIMS ((int8)0)");
    frl_cl_define(builder, "ROW_STRIDES ((int8)MEMBERS)");
    frl_cl_define(builder, "MEMBER_DIMS ((int8)0)");
    frl_cl_define(builder, "MEMBER_STRIDES ((int8)1)");
    frl_cl_size(builder, "ROWS", rows);
    frl_cl_steady_size(builder, "MEMBERS", members);
    frl_cl_operand(builder, "X", x);
    frl_cl_finish_in_two(builder, lanes);
    frl_cl_add_launch(builder, "normalise", frl_cl_normalise_source, (size_t)(rows * team),
                      (size_t)group);
    return true;
}

static void describe_normalise(frl_cl_builder *builder)
{
    const int64_t function = frl_layer_int(builder->layer, FRL_ATTR_FUNCTION);
    frl_cl_define(builder, "CENTRES %d", function == FRL_FN_STANDARDISE);
    frl_cl_size(builder, "IS_L2", function == FRL_FN_L2);
    frl_cl_size(builder, "DIVIDES", frl_tensor_needs_exact(frl_layer_output(builder->layer, 0)));
    frl_cl_float(builder, "EPSILON", frl_layer_float(builder->layer, FRL_ATTR_EPSILON));
    if (launch_held_rows(builder))
        return;
    frl_cl_define(builder, "HELD 0");
    launch_rows(builder, "normalise", frl_cl_normalise_source, axes_of(builder->layer));
}

/* X, Y, LENGTH and APART. Returns the length. */
static int64_t describe_lines(frl_cl_builder *builder)
{
    const frl_tensor *x = frl_layer_input(builder->layer, 0);
    const int axis = (int)frl_layer_int(builder->layer, FRL_ATTR_AXIS);
    frl_cl_operand(builder, "X", x);
    frl_cl_operand(builder, "Y", frl_layer_output(builder->layer, 0));
    frl_cl_size(builder, "LENGTH", frl_tensor_dims(x)[axis]);
    frl_cl_size(builder, "APART", frl_cl_span(x, axis + 1, frl_tensor_rank(x)));
    return frl_tensor_dims(x)[axis];
}

static void describe_cumulate(frl_cl_builder *builder)
{
    const frl_layer *layer = builder->layer;
    const frl_tensor *x = frl_layer_input(layer, 0);
    const size_t lines = frl_tensor_count(x) / (size_t)describe_lines(builder);
    frl_cl_value_type(builder, x, "long");
    frl_cl_fold(builder, (frl_function)frl_layer_int(layer, FRL_ATTR_FUNCTION));
    frl_cl_size(builder, "EXCLUSIVE", frl_layer_int(layer, FRL_ATTR_EXCLUSIVE));
    frl_cl_size(builder, "REVERSE", frl_layer_int(layer, FRL_ATTR_REVERSE));
    frl_cl_launch_over(builder, "cumulate", frl_cl_cumulate_source, lines, 1);
}

static bool supports_top_k(const frl_layer *layer, frl_reason *reason)
{
    const int64_t *dims = frl_tensor_dims(frl_layer_input(layer, 0));
    return dims[frl_layer_int(layer, FRL_ATTR_AXIS)] <= MOST_RANKED ||
           frl_refuse(reason, "it ranks at most %d values", MOST_RANKED);
}

static void describe_top_k(frl_cl_builder *builder)
{
    const frl_layer *layer = builder->layer;
    const frl_tensor *places = frl_layer_output(layer, 1);
    describe_lines(builder);
    describe_key(builder);
    frl_cl_operand(builder, "PLACES", places);
    frl_cl_size(builder, "KEPT", frl_tensor_dims(places)[frl_layer_int(layer, FRL_ATTR_AXIS)]);
    frl_cl_size(builder, "LEAST", frl_layer_int(layer, FRL_ATTR_FUNCTION) == FRL_FN_MIN);
    frl_cl_launch_over(builder, "top_k", frl_cl_top_k_source,
                       frl_tensor_count(frl_layer_input(layer, 0)), 1);
}

const frl_cl_op frl_cl_cumulate_op = {describe_cumulate};
const frl_cl_op frl_cl_top_k_op = {describe_top_k, supports_top_k};
const frl_cl_op frl_cl_reduce_op = {describe_reduce, .finishes = true,
                                    .input_layout = FRL_LAYOUT_STRIDED};
const frl_cl_op frl_cl_arg_reduce_op = {describe_arg_reduce, .finishes = true,
                                        .input_layout = FRL_LAYOUT_STRIDED};
const frl_cl_op frl_cl_softmax_op = {describe_softmax, supports_softmax, .finishes = true};
const frl_cl_op frl_cl_normalise_op = {describe_normalise, .finishes = true};
