/* From a checked program to layers.
 *
 * TOSA's tensors have no zero points; its operators do. Here a result keeps the zero point that its
 * operator gave it, under a scale of 1, and an operand is relabelled only if its reader wants
 * another. So a chain of quantised operators becomes the layers that a TFLite model would. */
#ifndef FRL_FORMATS_TOSA_RAISE_RAISE_H
#define FRL_FORMATS_TOSA_RAISE_RAISE_H

#include "formats/tosa/operators.h"
#include "graph/compose.h"

typedef struct tosa_raiser {
    tosa_program *program;
    frl_graph *graph;
    frl_tensor **variables; /* what each holds at this point */
    int depth;              /* of blocks within blocks */
    size_t *budget;         /* of operators: a block is raised again wherever it is used */
} tosa_raiser;

/* Into the raiser's graph, with `arguments` for the block's inputs (blocks.c). */
void frl_tosa_raise_block(const tosa_raiser *outer, const tosa_block *block,
                          frl_tensor *const *arguments);
/* What that takes from the budget, besides one for each variable. */
size_t frl_tosa_block_size(const tosa_block *block);

/* Gives the first output. */
typedef frl_tensor *tosa_raise_fn(const tosa_raiser *self, const tosa_op *op);

/* An operand under whatever zero point it has; under none; and under this one (values.c). */
frl_tensor *frl_tosa_stored(const tosa_raiser *self, const tosa_op *op, size_t input);
frl_tensor *frl_tosa_plain(const tosa_raiser *self, const tosa_op *op, size_t input);
frl_tensor *frl_tosa_encoded(const tosa_raiser *self, tosa_value *value, frl_type type,
                             int64_t zero_point);
/* The same for any value. It may still be unsigned. */
frl_tensor *frl_tosa_tensor(const tosa_raiser *self, tosa_value *value);
frl_tensor *frl_tosa_signless(const tosa_raiser *self, tosa_value *value);
frl_tensor *frl_tosa_constant(frl_graph *graph, const tosa_value *value);
frl_tensor *frl_tosa_add_input(frl_graph *graph, const tosa_value *value, frl_type type);
void frl_tosa_assign(const tosa_raiser *self, tosa_value *value, frl_tensor *tensor);
/* A tensor that only tells of an encoding. Types of more than 16 bits get no scale. */
const frl_tensor *frl_tosa_encoding(frl_graph *graph, frl_type type, int64_t zero_point);
frl_type frl_tosa_unsigned_type(tosa_type type);
frl_type frl_tosa_result_type(const tosa_op *op);
/* Sets PADS from pairs of before and after. */
void frl_tosa_set_pads(frl_layer *layer, size_t axes, const int64_t *pairs);

/* elementwise.c */
tosa_raise_fn frl_tosa_raise_unary, frl_tosa_raise_binary, frl_tosa_raise_mul, frl_tosa_raise_clamp,
    frl_tosa_raise_table;
/* rescale.c */
tosa_raise_fn frl_tosa_raise_rescale;
/* The softmax that this RESCALE ends, or NULL (softmax.c). */
tosa_raise_fn frl_tosa_raise_softmax;
/* windows.c */
tosa_raise_fn frl_tosa_raise_product, frl_tosa_raise_pool, frl_tosa_raise_reduce,
    frl_tosa_raise_argmax;
/* A convolution or a matrix product of integers, still to be given its output. */
frl_layer *frl_tosa_begin_product(const tosa_raiser *self, const tosa_op *op);
/* resize.c */
tosa_raise_fn frl_tosa_raise_resize;
/* fourier.c */
tosa_raise_fn frl_tosa_raise_fft;
/* movement.c */
tosa_raise_fn frl_tosa_raise_movement;
/* These assign their outputs themselves (control.c). */
void frl_tosa_raise_if(const tosa_raiser *self, const tosa_op *op);
void frl_tosa_raise_while(const tosa_raiser *self, const tosa_op *op);
void frl_tosa_raise_custom(const tosa_raiser *self, const tosa_op *op);

#endif
