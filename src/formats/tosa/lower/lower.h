/* From resolved layers to a program, for the `tosa` backend and for export. Integer layers keep
 * their bits. Whatever breaks one of TOSA's rules is refused with that rule. */
#ifndef FRL_FORMATS_TOSA_LOWER_LOWER_H
#define FRL_FORMATS_TOSA_LOWER_LOWER_H

#include "base/name_map.h"
#include "formats/tosa/program.h"

/* Gives a constant's values, which must last until the program has been encoded. */
typedef frl_error *tosa_read_fn(void *user, const frl_tensor *constant, const void **data);

typedef struct tosa_lowering {
    tosa_program program;
    tosa_read_fn *read; /* NULL in a trial, which needs no values */
    void *user;
    frl_name_map values; /* by the tensor's id */
    const frl_layer *layer;
} tosa_lowering;

/* Why the layer cannot be lowered, or NULL. */
frl_error *frl_tosa_try_layer(const frl_layer *layer, const frl_allocator *allocator);

/* Begin, add the inputs, states, layers and outputs in that order, end, and frl_tosa_finish the
 * program, which gives the first error. */
void frl_tosa_begin_lowering(tosa_lowering *self, const frl_allocator *allocator,
                             tosa_read_fn *read, void *user);
void frl_tosa_lower_input(tosa_lowering *self, const frl_tensor *tensor, const char *name);
/* Returns the variable. */
tosa_value *frl_tosa_lower_state(tosa_lowering *self, const frl_tensor *tensor,
                                 const void *initial);
void frl_tosa_lower_layer(tosa_lowering *self, const frl_layer *layer);
/* An int64 tensor, which can only be an ARG_REDUCE's, comes out as int32. */
void frl_tosa_lower_output(tosa_lowering *self, const frl_tensor *tensor, const char *name);
void frl_tosa_lower_update(tosa_lowering *self, tosa_value *variable, const frl_tensor *next);
/* The file, in the program's memory; NULL if the program has failed. */
const uint8_t *frl_tosa_end_lowering(tosa_lowering *self, size_t *size);

/* Adds the operators of an 8-bit SOFTMAX with that TABLE. The reader looks for them too. */
tosa_value *frl_tosa_softmax8(tosa_value *x, int64_t axis, const int64_t *table);

#endif
