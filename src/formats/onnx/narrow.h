/* The element types that the library lacks: floats of 8 and 4 bits, and integers of 4 and 2.
 *
 * A tensor of one holds the same values as float32, or as int8 or uint8, and has a note of its type
 * in the file. */
#ifndef FRL_FORMATS_ONNX_NARROW_H
#define FRL_FORMATS_ONNX_NARROW_H

#include "formats/onnx/node.h"

typedef struct onnx_narrow {
    int64_t element;
    frl_type holder;
    int bits;
    /* Of a float. */
    int fraction_bits, bias;
    bool has_infinity, has_nan;
    bool has_one_zero; /* what would be -0 is its only NaN */
    float most;
} onnx_narrow;

/* NULL for any other element type. */
const onnx_narrow *frl_onnx_narrow(int64_t element);
/* The float32 values of such floats, from a uint8 for each. */
frl_tensor *frl_onnx_widen(const onnx_narrow *type, frl_tensor *codes);
/* Notes the type, which may be NULL, of a tensor that nothing else names. Returns it. */
frl_tensor *frl_onnx_note_narrow(onnx_scope *scope, frl_tensor *x, const onnx_narrow *type);
/* The attribute's type if it is set, and otherwise that of `like`; NULL if that is not narrow. */
const onnx_narrow *frl_onnx_narrow_target(onnx_node *node, const char *name,
                                          const frl_tensor *like);
/* As Cast does, by the node's `saturate`: floats round, and integers wrap. */
frl_tensor *frl_onnx_cast_narrow(onnx_node *node, frl_tensor *x, const onnx_narrow *type);
/* Holds bytes within a narrow integer type's range. */
frl_tensor *frl_onnx_saturate_narrow(frl_tensor *x, const onnx_narrow *type);

#endif
