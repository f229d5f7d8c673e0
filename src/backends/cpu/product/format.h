/* What the product engine needs to know of a format. FRL_CPU_EACH_FORMAT lists them. */
#ifndef FRL_CPU_PRODUCT_FORMAT_H
#define FRL_CPU_PRODUCT_FORMAT_H

#include "backends/cpu/product/product.h"

typedef struct frl_cpu_format {
    /* Asked only if the level has the format's microkernels. */
    bool (*suits)(const frl_cpu_build *build, const frl_cpu_product *product);
    /* For each column of a panel. */
    size_t (*column_bytes)(const frl_cpu_kernels *kernels, const frl_cpu_matrix *matrix);
    /* Fills a panel, whose first line already holds the bias and whose spare columns are zero. */
    void (*pack)(const frl_cpu_kernels *kernels, const frl_cpu_matrix *matrix,
                 const frl_cpu_columns *columns, frl_cpu_span span, void *panel);
    frl_cpu_input_form (*input_form)(const frl_cpu_build *build, const frl_cpu_product *product);
    /* What one row costs, for each vector of the packed weights. */
    double cycles;
    /* Optional: the constant to pack in place of the layer's own weights. It may fill in more of
     * the `count` columns. */
    const frl_tensor *(*stored_weights)(const frl_tensor *weights, const frl_cpu_columns *columns,
                                        size_t count);
    frl_cpu_format_id wide; /* what the kernel `widen_panel` makes, if the format has one */
    /* Optional: packs the weights and cuts the tasks in the engine's place. Such a format needs
     * nothing else here but `suits`. */
    frl_error *(*plan)(frl_cpu_build *build, frl_cpu_product *product);
} frl_cpu_format;

#define FRL_CPU_DECLARE_FORMAT(NAME, name) extern const frl_cpu_format frl_cpu_format_##name;
FRL_CPU_EACH_FORMAT(FRL_CPU_DECLARE_FORMAT)

const frl_cpu_format *frl_cpu_format_of(const frl_cpu_matrix *matrix);
frl_cpu_format_id frl_cpu_choose_format(const frl_cpu_build *build, const frl_cpu_product *product);

/* ---- What the formats share ---- */

enum {
    /* Lines that are filled together, so that they stay in the cache from column to column. */
    FRL_CPU_PACKED_LINES = 32,
    FRL_CPU_WIDEST_PANEL = FRL_CPU_MOST_PANEL_VECTORS * FRL_CPU_MOST_LANES,
};

/* The layer's weights, or for a dynamic product the bytes behind them. */
static inline const frl_tensor *frl_cpu_multiplied_weights(const frl_cpu_build *build,
                                                           const frl_cpu_product *product)
{
    const frl_tensor *weights = frl_layer_input(build->layer, 1);
    return product->scope ? frl_tensor_quantised_source(weights) : weights;
}

/* Whether weights that are narrower than the arithmetic are worth keeping so (format.c). */
bool frl_cpu_gains_by_narrow_weights(const frl_cpu_build *build, const frl_cpu_product *product);
/* A line of `width` floats for each step of the matrix's depth (float32.c). */
void frl_cpu_pack_floats(const frl_cpu_matrix *matrix, frl_cpu_span span, size_t width,
                         float *lines);
frl_cpu_input_form frl_cpu_floats_in_place(const frl_cpu_build *build,
                                           const frl_cpu_product *product);
/* A line of words for each four steps of one segment of int8 (int8.c). */
void frl_cpu_pack_quads(size_t lanes, const frl_cpu_matrix *matrix, frl_cpu_span span,
                        uint32_t *lines);

typedef uint32_t four_words __attribute__((vector_size(16)));

/* Sixteen bytes of each of four columns, as four lines. */
static inline void load_square(const void *from, size_t stride, four_words *lines)
{
    four_words in[4];
#pragma GCC unroll 4
    for (size_t i = 0; i < 4; i++)
        memcpy(&in[i], (const char *)from + i * stride, sizeof in[i]);
    const four_words a = {in[0][0], in[1][0], in[0][1], in[1][1]};
    const four_words b = {in[2][0], in[3][0], in[2][1], in[3][1]};
    const four_words c = {in[0][2], in[1][2], in[0][3], in[1][3]};
    const four_words d = {in[2][2], in[3][2], in[2][3], in[3][3]};
    lines[0] = (four_words){a[0], a[1], b[0], b[1]};
    lines[1] = (four_words){a[2], a[3], b[2], b[3]};
    lines[2] = (four_words){c[0], c[1], d[0], d[1]};
    lines[3] = (four_words){c[2], c[3], d[2], d[3]};
}

#endif
