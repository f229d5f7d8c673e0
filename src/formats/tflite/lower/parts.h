/* What several families of lowerings share, beyond algebra.h. These too take and pass on NULL. */
#ifndef FRL_FORMATS_TFLITE_LOWER_PARTS_H
#define FRL_FORMATS_TFLITE_LOWER_PARTS_H

#include "formats/algebra.h"
#include "formats/flexbuffer.h"
#include "formats/tflite/operators.h"

/* ---- Shapes and complex values (parts.c) ---- */

/* An int64 list as long as `list`, of one value. */
frl_tensor *frl_lite_all(frl_tensor *list, int64_t value);
/* `pads` are the leading ones of `axes`, then the trailing ones. */
frl_tensor *frl_lite_pad_axes(frl_tensor *x, size_t count, const int64_t *axes, frl_tensor *pads);

/* Part 0 is the real one. */
frl_tensor *frl_lite_part(frl_tensor *x, int part);
frl_tensor *frl_lite_complex(frl_tensor *real, frl_tensor *imaginary);

/* ---- A custom operator's FlexBuffer of options (parts.c). A fault fails the call. ---- */

frl_flex_map frl_lite_custom_options(frl_lite_call *call);
double frl_lite_number_option(frl_lite_call *call, const frl_flex_map *map, const char *key);
/* From `least`, which is also the result of a failure, to INT32_MAX. */
int64_t frl_lite_count_option(frl_lite_call *call, const frl_flex_map *map, const char *key,
                              int64_t least);

/* ---- Quantised values and activations (arithmetic.c) ---- */

/* The stored values under the output's scale, for operators that take the two to be the same. */
frl_tensor *frl_lite_as_output(frl_lite_call *call, frl_tensor *x);
/* A scalar of the type and scale of `like`, which stands for 0. */
frl_tensor *frl_lite_zero(frl_graph *graph, const frl_tensor *like);
/* The stored values less their zero point, as plain int32. */
frl_tensor *frl_lite_centre(frl_tensor *x);
/* As frl_make_weights_for, with LiteRT's reading of unsigned weights. */
frl_tensor *frl_lite_weights_for(const frl_tensor *x, frl_tensor *weights);
/* Real values in the output's encoding. */
frl_tensor *frl_lite_encode(frl_lite_call *call, frl_tensor *real);

/* Ends a layer that can clamp, as the operator's output with its fused activation. */
frl_tensor *frl_lite_finish(frl_lite_call *call, frl_layer *layer);
/* Applies the fused activation to values in the output's encoding. */
frl_tensor *frl_lite_activate(frl_lite_call *call, frl_tensor *x);

/* ---- Tables that hold what LiteRT computes for each stored value (tables.c) ---- */

frl_tensor *frl_lite_unary_table(frl_lite_call *call, frl_function function);
/* Takes uint8 values to another scale as CONCATENATION does. */
frl_tensor *frl_lite_joining_table(frl_tensor *x, const frl_tensor *like);

#endif
