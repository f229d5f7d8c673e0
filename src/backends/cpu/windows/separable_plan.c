/* Which layers go in separable passes, with what lists, and in what blocks. */
#include "separable.h"
#include "windows.h"

enum {
    LEAST_WIDE_CHANNELS = 8,
    /* Pools with longer windows keep to the kernels that split long sums. */
    LONGEST_WINDOW = 256,
    /* That the lanes' kernel takes together. */
    LINES_AT_ONCE = 4,
    /* After staged lines, for the kernel's windows. */
    SLACK_BYTES = 2 * FRL_CPU_MOST_LANES * sizeof(float),
    MOST_RANKED = 1024,
    MOST_GATHERED_TERMS = 1 << 23,
};

static bool is_nearest(const frl_layer *layer)
{
    return frl_layer_op(layer) == FRL_OP_RESIZE &&
           frl_layer_int(layer, FRL_ATTR_INTERPOLATION) == FRL_INTERPOLATION_NEAREST;
}

static bool is_planar(const frl_layer *layer)
{
    const int rank = frl_tensor_rank(frl_layer_input(layer, 0));
    return rank == 1 || frl_cpu_works_along(layer, rank - 1);
}

static bool has_few_channels(const frl_layer *layer)
{
    return !is_planar(layer) && frl_cpu_dim(frl_layer_input(layer, 0), -1) < LEAST_WIDE_CHANNELS;
}

/* ---- Planning -------------------------------------------------------------------------------- */

static frl_error *list_axes(frl_cpu_build *build, frl_cpu_separable *self, const frl_layer *layer,
                            int innermost)
{
    const frl_tensor *x = frl_layer_input(layer, 0);
    const int across = frl_tensor_rank(x) - (self->is_planar ? 1 : 2);
    const size_t row_stride = frl_cpu_row_stride(x);
    self->line_terms = self->lines.units = 1;
    for (int i = 0; i <= across; i++) {
        const int axis = i < across ? i : innermost;
        if (axis < 0 || (axis == innermost && i < across))
            continue;
        frl_cpu_axis_terms *list = &self->outer[self->outer_count++];
        *list = (frl_cpu_axis_terms){
            frl_cpu_dim(frl_layer_output(layer, 0), axis),
            frl_cpu_extent(x, axis + 1, frl_tensor_rank(x) - 1) * row_stride, 1};
        if (frl_cpu_works_along(layer, axis))
            FRL_TRY(frl_cpu_list_terms(build, layer, axis, list->stride, list));
        self->stages |= list->terms || i == across;
        self->line_terms *= list->most;
        self->lines.units *= list->output;
    }
    const size_t stride = self->is_planar ? self->element_bytes : row_stride;
    FRL_TRY(frl_cpu_list_terms(build, layer, across,
                               self->stages ? self->channels * self->element_bytes : stride,
                               &self->across));
    self->across.stride = stride;
    self->pixels.units = self->across.output;
    return NULL;
}

/* One tap of a vector of outputs. Lanes that lack it repeat their last, with no weight. Returns how
 * many floats the indices span. */
static size_t list_lane_tap(const frl_cpu_separable *self, size_t first, size_t lanes, size_t tap,
                            int32_t *base, int32_t *indices, float *weights)
{
    const size_t columns = self->pixels.units * self->channels;
    size_t pixel = first / self->channels;
    size_t channel = first % self->channels;
    int32_t last = 0;
    *base = INT32_MAX;
    for (size_t lane = 0; lane < lanes; lane++) {
        const uint32_t *own = self->across.starts + pixel;
        const frl_cpu_term term = self->across.terms[FRL_MIN(own[0] + tap, own[1] - 1)];
        indices[lane] = term.place * (int32_t)self->channels + (int32_t)channel;
        if (weights)
            weights[lane] = own[0] + tap < own[1] ? term.weight : 0;
        *base = FRL_MIN(*base, indices[lane]);
        last = FRL_MAX(last, indices[lane]);
        if (first + lane + 1 < columns && ++channel == self->channels) {
            channel = 0;
            pixel++;
        }
    }
    return (size_t)(last - *base) + 1;
}

static frl_error *list_lanes(frl_cpu_build *build, frl_cpu_separable *self, size_t line_floats)
{
    const size_t lanes = build->cpu->kernels.lanes;
    const size_t taps = self->across.most;
    const size_t entries = frl_divide_up(self->pixels.units * self->channels, lanes) * taps;
    const bool weighs = self->mix == FRL_CPU_MIX_SUM;
    int32_t *bases = frl_cpu_allocate(build, entries, sizeof *bases);
    int32_t *indices = frl_cpu_allocate(build, entries, lanes * sizeof *indices);
    float *weights = frl_cpu_allocate(build, weighs ? entries : 1, lanes * sizeof *weights);
    bool *in_order = frl_cpu_allocate(build, entries, sizeof *in_order);
    if (!bases || !indices || !weights || !in_order)
        return frl_out_of_memory();
    size_t widest = 0;
    for (size_t entry = 0; entry < entries; entry++) {
        const size_t span =
            list_lane_tap(self, entry / taps * lanes, lanes, entry % taps, &bases[entry],
                          indices + entry * lanes, weighs ? weights + entry * lanes : NULL);
        widest = FRL_MAX(widest, span);
    }
    const size_t window = widest <= 2 * lanes ? frl_divide_up(widest, lanes) : 0;
    /* A window must lie within a line that is read in place. */
    self->stages |= line_floats < window * lanes;
    for (size_t entry = 0; entry < entries; entry++) {
        if (!self->stages)
            bases[entry] = FRL_MIN(bases[entry], (int32_t)(line_floats - window * lanes));
        in_order[entry] = weighs;
        for (size_t lane = 0, at = entry * lanes; lane < lanes; lane++, at++) {
            indices[at] -= bases[entry];
            in_order[entry] = in_order[entry] && (indices[at] == (int32_t)lane || weights[at] == 0);
        }
    }
    self->lanes = (frl_cpu_lane_mixing){.taps = taps,
                                        .window = window,
                                        .bases = bases,
                                        .indices = indices,
                                        .weights = weights,
                                        .in_order = in_order};
    return NULL;
}

static frl_error *list_offsets(frl_cpu_build *build, frl_cpu_separable *self)
{
    self->stages = false;
    self->offsets = frl_cpu_allocate(build, self->pixels.units, sizeof *self->offsets);
    for (size_t i = 0; self->offsets && i < self->pixels.units; i++)
        self->offsets[i] = (size_t)self->across.terms[i].place * self->across.stride;
    return self->offsets ? NULL : frl_out_of_memory();
}

/* A block is whole lines or part of one, unless it is planar. It has `least_lines` if that is set.
 */
static void choose_blocks(frl_cpu_build *build, frl_cpu_separable *self, size_t input_width,
                          size_t least_lines)
{
    const size_t lanes = build->cpu->kernels.lanes;
    const size_t width = self->pixels.units;
    const double mixed = (double)(input_width * self->line_terms) * self->stages +
                         2 * (double)(width * self->across.most);
    const double line_cycles = 40 + mixed * (double)self->channels / (double)lanes +
                               (double)(width * self->channels) * self->chain.cycles;
    const size_t tasks = frl_cpu_plan_tasks(build, line_cycles * (double)self->lines.units);
    const size_t pixel_bytes =
        (frl_divide_up(input_width, width) * self->stages + 1) * self->channels * sizeof(float);
    const size_t together = least_lines ? least_lines : self->is_planar ? LINES_AT_ONCE : 1;
    const size_t groups = frl_divide_up(self->lines.units, together);
    const size_t most = FRL_CPU_BLOCK_BYTES / pixel_bytes;
    /* Neighbouring blocks stage the inputs that they share twice. */
    const size_t most_pixels = FRL_MAX(most / together, self->stages ? 8 * self->across.most : 1);
    self->pixels.size = frl_cpu_block_size(build, width, frl_divide_up(tasks, groups), most_pixels,
                                           self->lanes.taps ? lanes : 1);
    const size_t most_lines =
        FRL_MIN(most / width, FRL_CPU_BLOCK_BYTES / (self->line_terms * sizeof(frl_cpu_term)));
    self->lines.size = least_lines || self->pixels.size < width
                           ? FRL_MIN(together, self->lines.units)
                           : frl_cpu_block_size(build, self->lines.units, tasks, most_lines,
                                                self->lanes.taps ? LINES_AT_ONCE : 1);
    self->step.tasks = frl_cpu_span_count(self->lines) * frl_cpu_span_count(self->pixels);
}

static frl_error *find_sources(frl_cpu_build *build, frl_cpu_separable *self, size_t *widest)
{
    const size_t pieces = frl_cpu_span_count(self->pixels);
    self->sources = frl_cpu_allocate(build, pieces, sizeof *self->sources);
    for (size_t piece = 0; self->sources && piece < pieces; piece++) {
        const frl_cpu_span pixels = frl_cpu_span_of(self->pixels, piece);
        const uint32_t *starts = self->across.starts + pixels.first;
        int32_t first = INT32_MAX;
        int32_t last = 0;
        for (size_t i = starts[0]; i < starts[pixels.count]; i++) {
            first = FRL_MIN(first, self->across.terms[i].place);
            last = FRL_MAX(last, self->across.terms[i].place);
        }
        self->sources[piece] = (frl_cpu_span){(size_t)first, (size_t)(last - first) + 1};
        *widest = FRL_MAX(*widest, self->sources[piece].count);
    }
    return self->sources ? NULL : frl_out_of_memory();
}

static void reserve_scratch(frl_cpu_build *build, frl_cpu_separable *self, size_t staged_pixels)
{
    const size_t lines = self->lines.size;
    const size_t line_elements = self->pixels.size * self->channels;
    self->terms = frl_cpu_reserve(build, lines * self->line_terms * sizeof(frl_cpu_term));
    self->starts = frl_cpu_reserve(build, (lines + 1) * sizeof(uint32_t));
    self->line_divisors = frl_cpu_reserve(build, lines * sizeof(float));
    if (self->stages) {
        self->staged_stride =
            frl_round_up(staged_pixels * self->channels * sizeof(float), FRL_CACHE_LINE);
        self->staged = frl_cpu_reserve(build, (self->lanes.taps ? lines : 1) * self->staged_stride +
                                                  SLACK_BYTES);
    }
    if (self->across.divisors)
        self->divisors = frl_cpu_reserve(build, line_elements * sizeof(float));
    if (self->rank)
        self->unranked = frl_cpu_reserve(build, lines * line_elements * sizeof(float));
    else
        frl_cpu_chain_reserve(build, &self->chain, lines * line_elements);
}

static frl_error *plan_blocks(frl_cpu_build *build, frl_cpu_separable *self, size_t input_width,
                              size_t least_lines)
{
    if (self->channels < LEAST_WIDE_CHANNELS && self->element_bytes == sizeof(float))
        FRL_TRY(list_lanes(build, self, input_width * self->channels));
    else if (self->mix == FRL_CPU_MIX_COPY)
        FRL_TRY(list_offsets(build, self));
    choose_blocks(build, self, input_width, least_lines);
    size_t widest = 0;
    FRL_TRY(find_sources(build, self, &widest));
    reserve_scratch(build, self, widest);
    self->step.run = frl_cpu_separable_run;
    return NULL;
}

static void describe_ranking(const frl_cpu_build *build, frl_cpu_separable *self)
{
    const frl_layer *layer = build->layer;
    const frl_cpu_kernels *kernels = &build->cpu->kernels;
    self->rank = self->is_planar ? kernels->rank_across_f32 : kernels->rank_along_f32;
    self->ranking = (frl_cpu_ranking){
        .length = frl_cpu_dim(frl_layer_input(layer, 0), (int)frl_layer_int(layer, FRL_ATTR_AXIS)),
        .flip = frl_layer_int(layer, FRL_ATTR_FUNCTION) == FRL_FN_ARG_MIN ? INT32_MIN : 0,
        .last_wins = frl_layer_int(layer, FRL_ATTR_REVERSE),
        .is_wide = frl_cpu_element_bytes(frl_layer_output(layer, 0)) == sizeof(int64_t),
    };
}

static frl_error *create(frl_cpu_build *build, const char **kernel)
{
    frl_cpu_separable *self = (frl_cpu_separable *)build->step;
    const frl_layer *layer = frl_cpu_member(build->whole, 0);
    const frl_tensor *x = frl_layer_input(layer, 0);
    const bool is_pool = frl_layer_op(layer) == FRL_OP_POOL;
    const bool is_max = is_pool && frl_layer_int(layer, FRL_ATTR_FUNCTION) == FRL_FN_MAX;
    self->mix = is_nearest(layer) ? FRL_CPU_MIX_COPY : is_max ? FRL_CPU_MIX_MAX : FRL_CPU_MIX_SUM;
    self->is_planar = is_planar(layer);
    self->channels = self->is_planar ? 1 : frl_cpu_dim(x, -1);
    self->element_bytes = frl_cpu_element_bytes(x);
    self->clamp = (frl_cpu_math){.least = frl_cpu_least(layer), .most = frl_cpu_most(layer)};
    self->staged_stride = frl_cpu_row_stride(x) * (self->is_planar ? 1 : frl_cpu_dim(x, -2));
    if (layer == build->layer)
        FRL_TRY(frl_cpu_chain_create(build, &self->chain));
    else
        describe_ranking(build, self);
    const bool ranks_lines = self->rank && self->is_planar;
    FRL_TRY(list_axes(build, self, layer,
                      ranks_lines ? (int)frl_layer_int(build->layer, FRL_ATTR_AXIS) : -1));
    *kernel = self->rank ? "resize and rank" : is_pool ? "separable pool" : "separable resize";
    return plan_blocks(build, self, frl_cpu_dim(x, self->is_planar ? -1 : -2),
                       ranks_lines ? self->ranking.length : 0);
}

static frl_error *create_gathered_sum(frl_cpu_build *build, const char **kernel)
{
    frl_cpu_separable *self = (frl_cpu_separable *)build->step;
    const frl_tensor *x = frl_layer_input(frl_cpu_member(build->whole, 0), 0);
    const frl_tensor *indices = frl_layer_input(frl_cpu_member(build->whole, 1), 1);
    self->mix = FRL_CPU_MIX_SUM;
    self->is_planar = true;
    self->channels = self->outer_count = self->line_terms = 1;
    self->element_bytes = sizeof(float);
    self->clamp =
        (frl_cpu_math){.least = frl_cpu_least(build->layer), .most = frl_cpu_most(build->layer)};
    self->lines.units = frl_cpu_dim(x, 0);
    self->pixels.units = frl_cpu_dim(indices, 1);
    self->staged_stride = frl_cpu_row_stride(x);
    self->outer[0] = (frl_cpu_axis_terms){self->lines.units, self->staged_stride, 1};
    FRL_TRY(frl_cpu_chain_create(build, &self->chain));
    FRL_TRY(frl_cpu_list_gathered_terms(build, indices, frl_cpu_dim(x, 1), &self->across));
    *kernel = "gather and sum";
    return plan_blocks(build, self, frl_cpu_dim(x, 1), 0);
}

/* ---- Choosing -------------------------------------------------------------------------------- */

static bool suits_resize(const frl_layer *layer)
{
    const frl_tensor *x = frl_layer_input(layer, 0);
    const int rank = frl_tensor_rank(x);
    if (!rank || (!is_nearest(layer) && !frl_cpu_is_f32(x)))
        return false;
    for (int axis = 0; axis < rank - 3; axis++)
        if (frl_cpu_works_along(layer, axis))
            return true;
    return is_planar(layer) || frl_cpu_dim(frl_layer_output(layer, 0), -3) == 1 ||
           (frl_cpu_is_f32(x) && has_few_channels(layer)) ||
           frl_layer_int(layer, FRL_ATTR_INTERPOLATION) == FRL_INTERPOLATION_CUBIC ||
           frl_layer_int(layer, FRL_ATTR_COORDINATES) == FRL_COORDINATES_REGION ||
           frl_layer_int(layer, FRL_ATTR_ANTIALIAS);
}

static bool suits_pool(const frl_layer *layer)
{
    const frl_tensor *y = frl_layer_output(layer, 0);
    const frl_function function = (frl_function)frl_layer_int(layer, FRL_ATTR_FUNCTION);
    if (!frl_cpu_is_f32(frl_layer_input(layer, 0)) || !frl_cpu_is_f32(y) || function == FRL_FN_L2)
        return false;
    if (frl_tensor_rank(y) != 4)
        return true;
    const double down = frl_cpu_most_terms(layer, 1);
    const double across = frl_cpu_most_terms(layer, 2);
    if (down > LONGEST_WINDOW || across > LONGEST_WINDOW)
        return false;
    const double stride =
        (double)frl_cpu_dim(frl_layer_input(layer, 0), 2) / (double)frl_cpu_dim(y, 2);
    return has_few_channels(layer) || down * across > 1.5 * (down * stride + across + 2);
}

bool frl_cpu_is_separable(const frl_layer *layer)
{
    if (frl_layer_op(layer) == FRL_OP_POOL)
        return suits_pool(layer) && (frl_tensor_rank(frl_layer_input(layer, 0)) != 4 ||
                                     frl_cpu_check_terms(layer, NULL));
    return frl_layer_op(layer) == FRL_OP_RESIZE && suits_resize(layer);
}

static bool supports(const frl_cpu *cpu, const frl_layer *layer, frl_reason *reason)
{
    return (is_nearest(layer) || frl_cpu_check_same_type(layer, reason)) &&
           frl_cpu_check_terms(layer, reason);
}

/* Lanes take a line of few channels as one run of floats. */
static void needs(const frl_layer *whole, frl_needs *needs)
{
    const frl_layer *layer = frl_cpu_member(whole, 0);
    const frl_layer *last = frl_cpu_member(whole, frl_cpu_member_count(whole) - 1);
    for (size_t i = 0; i < frl_layer_input_count(whole); i++) {
        const frl_tensor *input = frl_layer_input(whole, i);
        if (input && (input != frl_layer_input(layer, 0) || !has_few_channels(layer)))
            frl_needs_layout(needs, input, FRL_LAYOUT_ROWS);
    }
    if (!has_few_channels(layer) && frl_layer_op(last) != FRL_OP_ARG_REDUCE)
        frl_needs_layout(needs, frl_layer_output(whole, 0), FRL_LAYOUT_ROWS);
}

const frl_cpu_op frl_cpu_separable_op = {supports, needs, create, sizeof(frl_cpu_separable),
                                         true,     true};
static const frl_cpu_op ranking_op = {NULL, needs, create, sizeof(frl_cpu_separable), false, true};

const frl_cpu_op *frl_cpu_resize_with(const frl_layer *resize, const frl_layer *user)
{
    const frl_tensor *y = frl_layer_output(resize, 0);
    if (frl_layer_op(user) != FRL_OP_ARG_REDUCE || !frl_cpu_is_f32(y) ||
        !supports(NULL, resize, NULL))
        return NULL;
    const int axis = (int)frl_layer_int(user, FRL_ATTR_AXIS);
    const bool is_last = axis == frl_tensor_rank(y) - 1;
    const bool can_rank = is_planar(resize) ? !is_last : is_last;
    return can_rank && frl_cpu_dim(y, axis) <= MOST_RANKED ? &ranking_op : NULL;
}

static const frl_layer *only_user_of(const frl_part *part, const frl_layer *layer, frl_op op)
{
    const frl_tensor *y = frl_layer_output(layer, 0);
    const frl_layer *user = frl_tensor_use_count(y) == 1 ? frl_tensor_user(y, 0) : NULL;
    return frl_part_contains(part, user) && frl_layer_op(user) == op ? user : NULL;
}

static bool appends_zero(const frl_layer *pad)
{
    static const int64_t one_after[] = {0, 0, 0, 1};
    const frl_tensor *x = frl_layer_input(pad, 0);
    return frl_cpu_is_f32(x) && frl_tensor_rank(x) == 2 && frl_tensor_count(x) &&
           frl_cpu_dim(x, 1) < INT32_MAX && !frl_layer_input(pad, 1) &&
           frl_layer_int(pad, FRL_ATTR_BORDER) == FRL_BORDER_CONSTANT &&
           !memcmp(frl_layer_ints(pad, FRL_ATTR_PADS, NULL), one_after, sizeof one_after);
}

frl_error *frl_cpu_join_gathered_sum(frl_part *part, const frl_layer *pad)
{
    static const frl_cpu_op op = {NULL, NULL, create_gathered_sum, sizeof(frl_cpu_separable)};
    const frl_layer *gather = appends_zero(pad) ? only_user_of(part, pad, FRL_OP_GATHER) : NULL;
    const frl_layer *sum = gather ? only_user_of(part, gather, FRL_OP_REDUCE) : NULL;
    if (!sum)
        return NULL;
    const frl_tensor *indices = frl_layer_input(gather, 1);
    size_t count = 0;
    const int64_t *axes = frl_layer_ints(sum, FRL_ATTR_AXES, &count);
    if (!frl_tensor_is_constant(indices) || frl_tensor_type(indices) != FRL_INT64 ||
        frl_tensor_rank(indices) != 2 || !frl_tensor_count(indices) ||
        frl_tensor_count(indices) > MOST_GATHERED_TERMS ||
        frl_cpu_dim(indices, 0) > LONGEST_WINDOW || frl_layer_int(gather, FRL_ATTR_AXIS) != 1 ||
        frl_layer_int(gather, FRL_ATTR_BATCH_DIMS) || count != 1 || axes[0] != 1 ||
        frl_layer_int(sum, FRL_ATTR_FUNCTION) != FRL_FN_ADD ||
        !frl_cpu_is_f32(frl_layer_output(sum, 0)))
        return NULL;
    return frl_part_substitute(part, "gather and sum", 3, (const frl_layer *[]){pad, gather, sum},
                               (void *)&op, NULL);
}
