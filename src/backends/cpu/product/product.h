/* The one engine behind convolutions, transposed convolutions and matrix products.
 *
 * Each is a window over images, whose patches are the rows of a matrix product; a plain product is
 * a window of one pixel over an image of one line. A task takes a block of output pixels through
 * some of the panels. It reads the input in place where it can. Otherwise it first packs what the
 * block needs into scratch, once, with the padding filled in and values in the microkernel's own
 * form. Rows are lists of offsets into that, so there is no im2col buffer. */
#ifndef FRL_CPU_PRODUCT_PRODUCT_H
#define FRL_CPU_PRODUCT_PRODUCT_H

#include "dynamic.h"

enum {
    /* With more spills than one in so many inputs, widening the quads is the quicker way. */
    FRL_CPU_BYTES_PER_SPILL = 40
};

/* One axis of a transposed convolution: place p of the product's pixel q is the output's pixel
 * q * places + p - crop. */
typedef struct frl_cpu_spread {
    size_t places, crop, output;
    size_t taps; /* of the layer's filter */
} frl_cpu_spread;

/* How a format's microkernels take the input. */
typedef struct frl_cpu_input_form {
    size_t pixel_bytes;
    bool is_packed; /* they cannot read it in place */
    bool needs_row_sums;
    uint64_t padding; /* eight bytes of real zeros */
    uint64_t ones;    /* likewise of the integer 1 */
} frl_cpu_input_form;

/* The rows of one task. */
typedef struct frl_cpu_place {
    size_t image, group;
    frl_cpu_span lines, pixels;
} frl_cpu_place;

typedef struct frl_cpu_product {
    frl_cpu_step step;
    frl_cpu_chain chain;

    /* The operator describes these. Channels and columns are those of one group. */
    size_t images, groups, channels, columns;
    frl_cpu_axis down, across;
    size_t pixel_stride, line_stride, image_stride;
    size_t channel_stride; /* if channels are not neighbours, which only floats can take */
    frl_cpu_matrix matrix;
    /* For weights that each task packs for itself: images are planes of the input and of them. */
    const frl_cpu_space *batches;
    bool spreads;
    frl_cpu_spread spread_down, spread_across;
    /* Optional: writes the weights that `matrix` describes, from those of the layer. */
    void (*rearrange)(const frl_cpu_build *build, const frl_cpu_columns *columns, const void *from,
                      void *to);

    /* frl_cpu_product_plan fills in the rest. */
    size_t x_slot, weights_slot;
    frl_cpu_scope scope;
    frl_cpu_element element; /* of the input as it is multiplied */
    size_t value_bytes;      /* of an element as the input has it */
    frl_cpu_source source;
    frl_cpu_finish finish;
    const char *panels;
    size_t panel_bytes, group_bytes;
    frl_cpu_split panel_columns, task_panels, block_lines, block_pixels;
    size_t panels_at_once; /* which each tile of rows goes through before the next */
    bool is_gemv, is_paired;
    /* If there are too many rows for a narrow format, what its panels are widened to. */
    frl_cpu_format_id wide_format;
    size_t wide_panel_bytes; /* or else 0 */
    size_t sparse_panels;    /* how many go together if the input has many zeros; or 0 */
    frl_cpu_patches patches;
    frl_cpu_input_form input;
    size_t packed_line;
    bool prefetches_input;
    size_t packed_input, row_sums, late_panel, wide_panels, sparse_sums, unspread; /* in scratch */
    size_t paired_input;                                                           /* likewise */
    size_t most_spills, spills, spill_starts; /* for quads; the last two are in scratch */
    size_t encodings, limits, last_place;     /* likewise, if it has a scope */
    const void *own;                          /* of a format that makes its own plan */
} frl_cpu_product;

static inline ptrdiff_t frl_cpu_batch_offset(const frl_cpu_product *product, size_t operand,
                                             size_t image)
{
    const frl_cpu_space *space = product->batches;
    return frl_cpu_plane_offset(space->rank, space->dims, space->strides[operand], image);
}

/* Describes the input of a layer whose window is already in `down` and `across`. */
void frl_cpu_product_take_images(const frl_cpu_build *build, frl_cpu_product *product);
frl_error *frl_cpu_product_plan(frl_cpu_build *build, frl_cpu_product *product);
void frl_cpu_product_run(const void *step, const frl_cpu_task *task);
/* Packs the input if need be, and gives the job its patches, row sums and spills. */
void frl_cpu_product_input(const frl_cpu_product *product, const frl_cpu_task *task,
                           const frl_cpu_place *place, frl_cpu_gemm *job);
/* The first of two rounds, in which threads share the search for a large input's limits. */
void frl_cpu_product_find_limits(const frl_cpu_product *product, const frl_cpu_task *task);
/* A product that spreads fills out its filter and its input with zeros, which make a NaN of any
 * infinity or NaN that they meet. This sums such results of a block again, without those zeros. */
void frl_cpu_mend_unspread(const frl_cpu_product *product, const frl_cpu_task *task, size_t image,
                           frl_cpu_span lines, frl_cpu_span pixels);

#endif
