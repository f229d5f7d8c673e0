/* The formulas of frl_rounding, and the layers that change how values are stored. */
#include "formats/tosa/lower/build.h"

static const frl_multiplier unity = {1 << 30, 30};

typedef struct rescaling {
    size_t count;
    const int64_t *multipliers;
    const int64_t *shifts;
    frl_rounding rounding;
    int64_t zero_points[2]; /* of the input and the output */
    bool is_unsigned[2];
} rescaling;

static tosa_value *emit_rescale(tosa_value *x, const rescaling *by, tosa_type type)
{
    tosa_program *program = x->program;
    bool doubles = false;
    for (size_t i = 0; i < by->count; i++)
        doubles |= by->rounding == FRL_ROUNDING_DOUBLE && by->shifts[i] > 31;
    tosa_attributes attributes = {.rounding = doubles ? TOSA_DOUBLE_ROUND : TOSA_SINGLE_ROUND,
                                  .scale32 = x->type != TOSA_INT48,
                                  .per_channel = by->count > 1,
                                  .input_unsigned = by->is_unsigned[0],
                                  .output_unsigned = by->is_unsigned[1]};
    tosa_type width = attributes.scale32 ? TOSA_INT32 : TOSA_INT16;
    return frl_tosa_emit(TOSA_RESCALE, type, &attributes,
                         TOSA_VALUES(x, frl_tosa_ints(program, width, by->count, by->multipliers),
                                     frl_tosa_ints(program, TOSA_INT8, by->count, by->shifts),
                                     frl_tosa_ints(program, x->type, 1, &by->zero_points[0]),
                                     frl_tosa_ints(program, type, 1, &by->zero_points[1])));
}

tosa_value *frl_tosa_rescale(tosa_value *x, int64_t zero_point, frl_multiplier by,
                             frl_rounding rounding, tosa_type type)
{
    rescaling once = {1, &(int64_t){by.multiplier}, &(int64_t){by.shift}, rounding, {zero_point}};
    return emit_rescale(x, &once, type);
}

/* Any two zero points that differ by the offset would do. The tensor's own tell a reader more. */
tosa_value *frl_tosa_cross_border(tosa_value *x, const frl_tensor *port, bool inward)
{
    int64_t offset = frl_tosa_offset_of(port);
    if (!offset)
        return x;
    rescaling by = {1, &(int64_t){unity.multiplier}, &(int64_t){unity.shift}};
    by.is_unsigned[!inward] = true;
    by.zero_points[!inward] = x->type == TOSA_INT8 ? frl_tensor_zero_point(port, 0) : offset;
    by.zero_points[inward] = by.zero_points[!inward] - offset;
    return emit_rescale(x, &by, x->type);
}

tosa_value *frl_tosa_centre(tosa_value *x, int64_t zero_point)
{
    if (x->type == TOSA_INT8 || (x->type == TOSA_INT16 && !zero_point))
        return frl_tosa_rescale(x, zero_point, unity, FRL_ROUNDING_SINGLE, TOSA_INT32);
    return frl_tosa_binary_by(TOSA_SUB, frl_tosa_cast(x, TOSA_INT32), (double)zero_point);
}

tosa_value *frl_tosa_uncentre(tosa_value *steps, int64_t zero_point)
{
    rescaling by = {1, &(int64_t){unity.multiplier}, &(int64_t){unity.shift},
                    .zero_points = {0, zero_point}};
    return emit_rescale(steps, &by, TOSA_INT8);
}

tosa_value *frl_tosa_centred(tosa_lowering *self, size_t input)
{
    tosa_value *x = frl_tosa_operand(self, input);
    return frl_tosa_centre(x, frl_tosa_zero_of(self, frl_input(self->layer, input)));
}

/* ---- Finishing a layer ---- */

tosa_value *frl_tosa_clamped(tosa_lowering *self, tosa_value *y)
{
    double offset = (double)frl_tosa_offset_of(frl_tosa_result(self));
    return frl_tosa_clamp(y, frl_layer_float(self->layer, FRL_ATTR_MIN) - offset,
                          frl_layer_float(self->layer, FRL_ATTR_MAX) - offset);
}

tosa_value *frl_tosa_saturated(tosa_lowering *self, tosa_value *steps)
{
    tosa_type type = frl_tosa_type_of(self, frl_tosa_result(self));
    frl_type host = frl_tosa_host_type(type);
    double zero_point = (double)frl_tosa_zero_of(self, frl_tosa_result(self));
    steps = frl_tosa_clamp(steps, (double)frl_type_min(host) - zero_point,
                           (double)frl_type_max(host) - zero_point);
    return frl_tosa_clamped(self,
                            frl_tosa_cast(frl_tosa_binary_by(TOSA_ADD, steps, zero_point), type));
}

static tosa_value *times_scales(tosa_value *steps, size_t count, const double *scales)
{
    return frl_tosa_multiply(frl_tosa_cast(steps, TOSA_FP32),
                             frl_tosa_reals(steps->program, TOSA_FP32, count, scales), 0);
}

static rescaling rescaling_of(const tosa_lowering *self)
{
    rescaling by = {.shifts = frl_layer_ints(self->layer, FRL_ATTR_SHIFTS, NULL),
                    .rounding = (frl_rounding)frl_tosa_attribute(self, FRL_ATTR_ROUNDING)};
    by.multipliers = frl_layer_ints(self->layer, FRL_ATTR_MULTIPLIERS, &by.count);
    return by;
}

/* A sum of 48 bits can only be rescaled as it is by short multipliers, with one rounding. */
static bool suits_int48(const rescaling *by)
{
    for (size_t i = 0; i < by->count; i++) {
        if (by->multipliers[i] > INT16_MAX)
            return false;
    }
    return by->rounding == FRL_ROUNDING_SINGLE;
}

static tosa_value *requantise(tosa_lowering *self, tosa_value *sum, rescaling by)
{
    if (sum->type == TOSA_INT48 && !suits_int48(&by))
        sum = frl_tosa_rescale(sum, 0, (frl_multiplier){1 << 14, 14}, 0, TOSA_INT32);
    if (by.rounding == FRL_ROUNDING_FLOAT) {
        const double *scales = frl_layer_floats(self->layer, FRL_ATTR_SCALES, NULL);
        sum = times_scales(frl_tosa_centre(sum, by.zero_points[0]), by.count, scales);
        return frl_tosa_saturated(self, frl_tosa_cast(sum, TOSA_INT32));
    }
    /* Only int8 may have zero points in a RESCALE. */
    if (sum->type != TOSA_INT8 && by.zero_points[0]) {
        sum = frl_tosa_centre(sum, by.zero_points[0]);
        by.zero_points[0] = 0;
    }
    tosa_type type = frl_tosa_type_of(self, frl_tosa_result(self));
    int64_t zero_point = frl_tosa_zero_of(self, frl_tosa_result(self));
    if (type != TOSA_INT8 && zero_point)
        return frl_tosa_saturated(self, emit_rescale(sum, &by, TOSA_INT32));
    by.zero_points[1] = zero_point;
    return frl_tosa_clamped(self, emit_rescale(sum, &by, type));
}

tosa_value *frl_tosa_requantised(tosa_lowering *self, tosa_value *sum, int64_t zero_point)
{
    rescaling by = rescaling_of(self);
    by.zero_points[0] = zero_point;
    return requantise(self, sum, by);
}

/* ---- Layers ---- */

/* An operand of a sum, in the scale that the two share. */
static tosa_value *term_of(tosa_lowering *self, size_t input, const rescaling *by)
{
    const frl_tensor *operand = frl_input(self->layer, input);
    if (by->rounding == FRL_ROUNDING_FLOAT)
        return times_scales(frl_tosa_centred(self, input), 1,
                            frl_layer_floats(self->layer, FRL_ATTR_SCALES, NULL) + input);
    int32_t bits = (int32_t)frl_tosa_attribute(self, FRL_ATTR_LEFT_SHIFT);
    if (bits + 8 * (int)frl_type_size(operand->type) > 31)
        return frl_tosa_refuse(&self->program, "%s shifted left by %d does not fit in int32",
                               frl_type_name(operand->type), bits);
    /* A RESCALE's input must be below 2^(shift - 1). */
    tosa_value *x = frl_tosa_operand(self, input);
    if (x->type == TOSA_INT8 && bits <= 21)
        x = frl_tosa_rescale(x, frl_tosa_zero_of(self, operand),
                             (frl_multiplier){unity.multiplier, unity.shift - bits}, 0, TOSA_INT32);
    else
        x = frl_tosa_binary_by(TOSA_MUL, frl_tosa_centred(self, input), ldexp(1, bits));
    frl_multiplier own = {(int32_t)by->multipliers[input], (int32_t)by->shifts[input]};
    return frl_tosa_rescale(x, 0, own, by->rounding, TOSA_INT32);
}

/* A RESCALE needs a shift of 2 or more, and an input below 2^(shift - 1). A product that is larger
 * saturates, and so does any but 0 when the factor is 2^17 or more. */
static tosa_value *requantise_product(tosa_lowering *self, tosa_value *product, rescaling by)
{
    enum {
        SATURATING_SHIFT = 13
    };
    const size_t bytes = frl_type_size(frl_input(self->layer, 0)->type) +
                         frl_type_size(frl_input(self->layer, 1)->type);
    if (by.rounding == FRL_ROUNDING_FLOAT || by.count != 1 ||
        by.shifts[0] > FRL_MIN(8 * (int64_t)bytes, 31) || by.multipliers[0] < unity.multiplier ||
        frl_type_size(frl_tosa_result(self)->type) > 2)
        return requantise(self, product, by);
    const int64_t shift = FRL_MAX(by.shifts[0], SATURATING_SHIFT);
    const double most = ldexp(1, (int)shift - 2);
    by.shifts = &shift;
    return requantise(self, frl_tosa_clamp(product, -most, most), by);
}

tosa_value *frl_tosa_lower_quantised_binary(tosa_lowering *self)
{
    rescaling by = rescaling_of(self);
    int64_t function = frl_tosa_attribute(self, FRL_ATTR_FUNCTION);
    tosa_value *terms[2];
    for (size_t i = 0; i < 2; i++)
        terms[i] = function == FRL_FN_MUL ? frl_tosa_centred(self, i) : term_of(self, i, &by);
    if (function == FRL_FN_MUL)
        return requantise_product(self, frl_tosa_multiply(terms[0], terms[1], 0), by);
    tosa_value *sum =
        frl_tosa_binary(function == FRL_FN_ADD ? TOSA_ADD : TOSA_SUB, terms[0], terms[1]);
    if (by.rounding == FRL_ROUNDING_FLOAT)
        return frl_tosa_saturated(self, frl_tosa_cast(sum, TOSA_INT32));
    return requantise(self, sum, (rescaling){1, by.multipliers + 2, by.shifts + 2, by.rounding});
}

tosa_value *frl_tosa_lower_rescale(tosa_lowering *self)
{
    tosa_value *x = frl_tosa_operand(self, 0);
    return frl_tosa_requantised(self, x, frl_tosa_zero_of(self, frl_input(self->layer, 0)));
}

tosa_value *frl_tosa_lower_dequantise(tosa_lowering *self)
{
    const frl_tensor *x = frl_input(self->layer, 0);
    tosa_shape shape = {1, {(int64_t)FRL_MAX(x->quantisation.count, 1)}};
    for (int axis = x->quantisation.axis + 1; shape.dims[0] > 1 && axis < x->rank; axis++)
        shape.dims[shape.rank++] = 1;
    tosa_value *real = frl_tosa_cast(frl_tosa_centred(self, 0), TOSA_FP32);
    if (frl_is_quantised(x)) {
        tosa_value *scales = frl_tosa_new_constant(&self->program, TOSA_FP32, shape, NULL);
        scales->data = x->quantisation.scales;
        real = frl_tosa_multiply(real, scales, 0);
    }
    return frl_tosa_cast(real, frl_tosa_type_of(self, frl_tosa_result(self)));
}

static bool exceeds(float x, float scale, int64_t step, bool ties_away)
{
    float steps = x / scale;
    return (ties_away ? roundf(steps) : nearbyintf(steps)) > (float)step;
}

/* The least float that is quantised to more than `step`. */
static float threshold_of(int64_t step, float scale, bool ties_away)
{
    float x = (float)(((double)step + 0.5) * scale);
    while (exceeds(x, scale, step, ties_away))
        x = nextafterf(x, -INFINITY);
    while (!exceeds(x, scale, step, ties_away))
        x = nextafterf(x, INFINITY);
    return x;
}

/* TOSA cannot divide, and a product by the reciprocal would round differently near a tie. So that
 * only finds the step below, and a table of thresholds says whether to take the next. */
tosa_value *frl_tosa_lower_quantise(tosa_lowering *self)
{
    const frl_tensor *y = frl_tosa_result(self);
    tosa_program *program = &self->program;
    float scale = frl_is_quantised(y) ? frl_tensor_scale(y, 0) : 1;
    if (y->quantisation.count > 1 || frl_type_size(y->type) > 2 ||
        !(scale > 0x1p-100F && scale < 0x1p100F))
        return frl_tosa_refuse(program, "it only quantises to 8 or 16 bits, by one moderate scale");
    int64_t least = frl_type_min(y->type) - frl_tensor_zero_point(y, 0);
    int64_t count = frl_type_max(y->type) - frl_type_min(y->type);
    bool ties_away = frl_tosa_attribute(self, FRL_ATTR_TIES_AWAY);
    void *data = NULL;
    tosa_value *thresholds = frl_tosa_new_constant(program, TOSA_FP32, (tosa_shape){1, {count}},
                                                   self->read ? &data : NULL);
    for (int64_t i = 0; data && i < count; i++)
        ((float *)data)[i] = threshold_of(least + i, scale, ties_away);

    tosa_value *x = frl_tosa_cast(frl_tosa_operand(self, 0), TOSA_FP32);
    x = frl_tosa_select(frl_tosa_binary(TOSA_EQUAL, x, x), x, frl_tosa_number(x, 0));
    tosa_value *below = frl_tosa_unary(TOSA_FLOOR, frl_tosa_binary_by(TOSA_MUL, x, 1.0 / scale));
    below = frl_tosa_clamp(below, (double)least, (double)(least + count - 1));
    tosa_value *index =
        frl_tosa_binary_by(TOSA_SUB, frl_tosa_cast(below, TOSA_INT32), (double)least);
    tosa_value *above = frl_tosa_binary(TOSA_GREATER_EQUAL, x, frl_tosa_look_up(thresholds, index));
    index = frl_tosa_binary(TOSA_ADD, index, frl_tosa_cast(above, TOSA_INT32));
    return frl_tosa_cast(frl_tosa_binary_by(TOSA_SUB, index, (double)(count + 1) / 2),
                         frl_tosa_type_of(self, y));
}

tosa_value *frl_tosa_lower_table(tosa_lowering *self)
{
    tosa_value *x = frl_tosa_operand(self, 0);
    tosa_value *table = frl_tosa_operand(self, 1);
    table = frl_tosa_reshape(table, FRL_INTS((int64_t)frl_tosa_count(table)));
    if (x->type == TOSA_INT8 && table->type == TOSA_INT8 && table->is_constant)
        return frl_tosa_emit(TOSA_TABLE, TOSA_INT8, NULL, TOSA_VALUES(x, table));
    return frl_tosa_look_up(table, frl_tosa_centre(x, frl_type_min(frl_tosa_host_type(x->type))));
}
