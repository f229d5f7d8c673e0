/* What convolutions and matrix products have in common: weights, a bias and a rescale. */
#ifndef FRL_CPU_PRODUCT_WEIGHTS_H
#define FRL_CPU_PRODUCT_WEIGHTS_H

#include "backends/cpu/axis.h"
#include "backends/cpu/fusion/chain.h"

/* Arrays with an entry for each column of the result. They lie at the start of the packed weights.
 */
typedef struct frl_cpu_columns {
    int32_t *bias; /* or the bits of a float */
    float *scales;
    int32_t *multipliers, *shifts;
    int32_t *zeros;  /* of the weights; for float32, whether a panel from here is not finite */
    int32_t *totals; /* optional: where packing integers puts the sum of each column's weights */
} frl_cpu_columns;

size_t frl_cpu_columns_bytes(size_t count);
frl_cpu_columns frl_cpu_columns_at(const void *memory, size_t count);
void frl_cpu_columns_set_scale(frl_cpu_columns columns, size_t index, frl_cpu_scale by);
/* Column i is the layer's output channel i % `channels`. */
frl_error *frl_cpu_columns_fill(const frl_cpu_build *build, frl_cpu_columns columns, size_t count,
                                size_t channels);

/* Weights as the model has them. Steps are in elements. */
typedef struct frl_cpu_matrix {
    const void *data;
    frl_cpu_element element;
    size_t column_step, depth_step;
    size_t segments, segment_length;
    int32_t input_zero; /* as in frl_cpu_source */
    frl_cpu_format_id format;
} frl_cpu_matrix;

size_t frl_cpu_panel_bytes(const frl_cpu_kernels *kernels, const frl_cpu_matrix *matrix,
                           size_t columns);
void frl_cpu_pack_panel(const frl_cpu_kernels *kernels, const frl_cpu_matrix *matrix,
                        const frl_cpu_columns *columns, frl_cpu_span span, void *panel);
/* Whether a product with these 8-bit weights must be given the sums of its rows. */
bool frl_cpu_needs_row_sums(const frl_cpu_kernels *kernels, const frl_tensor *weights);
/* Sees that no input can take a column's sum beyond 32 bits, or fails. Converters give a dead
 * channel a bias at the very limit, which this moves inwards if that changes no result. Without
 * `matrix->data`, it assumes the worst of the weights. */
frl_error *frl_cpu_fit_sums(const frl_layer *layer, const frl_cpu_matrix *matrix,
                            const frl_cpu_columns *columns, size_t count);

/* `axis` is that of the weights' output channels. */
bool frl_cpu_check_weighted(const frl_layer *layer, int axis, frl_reason *reason);
/* Whether it is a convolution of floats whose groups have only a few outputs (few_columns.c). */
bool frl_cpu_has_few_columns(const frl_cpu *cpu, const frl_layer *layer);
bool frl_cpu_conv_supports(const frl_cpu *cpu, const frl_layer *layer, frl_reason *reason);
void frl_cpu_conv_needs(const frl_layer *whole, frl_needs *needs);
/* Claims the constants of every member that has weights. */
void frl_cpu_weighted_needs(const frl_layer *whole, frl_needs *needs);

/* How sums become the layer's result: in the kernel itself, or by `rescale_sums` after it. */
typedef struct frl_cpu_finish {
    frl_cpu_result result;
    bool rescales;
    frl_rounding rounding;
    frl_cpu_columns columns;
    size_t sums; /* in scratch, if it rescales */
} frl_cpu_finish;

frl_cpu_finish frl_cpu_finish_of(const frl_layer *layer);
/* What to give the kernel, so that frl_cpu_finish_block leaves the result at `target`. */
frl_cpu_result frl_cpu_begin_block(const frl_cpu_finish *finish, const frl_cpu_task *task,
                                   frl_cpu_target target, size_t columns);
void frl_cpu_finish_block(const frl_cpu_finish *finish, const frl_cpu_task *task,
                          frl_cpu_target target, size_t rows, frl_cpu_span columns);

#endif
