/* Decodes the tables of a .tflite file into records. */
#ifndef FRL_FORMATS_TFLITE_DECODE_H
#define FRL_FORMATS_TFLITE_DECODE_H

#include "formats/flatbuffer.h"
#include "formats/tflite/record.h"

typedef struct frl_lite_decoder {
    frl_flatbuffer file;
    frl_flat_vector buffers;
    frl_flat_vector codes;
    frl_arena scratch;  /* for the records */
    frl_arena *lasting; /* the model's */
    /* Tables may share their lists, so a small file could otherwise decode to any size. */
    uint64_t budget;
    frl_error *error; /* the first failure to allocate */
} frl_lite_decoder;

/* A zeroed array, or NULL with the decoder's error set. */
void *frl_lite_allocate(frl_lite_decoder *decoder, frl_arena *arena, size_t count, size_t size);
frl_lite_ints frl_lite_decode_ints(frl_lite_decoder *decoder, frl_flat_vector list);
/* Bytes that are either in the vector `field`, or after the FlatBuffer, at the offset and size that
 * are in the field `outside` and the next. */
const uint8_t *frl_lite_decode_bytes(frl_flat_table table, size_t field, size_t outside,
                                     size_t *size);

/* A tensor's parts, in this order. The delegate has them from elsewhere than a table. */
void frl_lite_decode_type(uint64_t code, frl_lite_tensor *tensor);
frl_error *frl_lite_decode_shape(frl_flat_vector shape, frl_flat_vector signature,
                                 frl_lite_tensor *tensor);
frl_error *frl_lite_decode_scales(frl_lite_decoder *decoder, frl_flat_vector stored_scales,
                                  frl_flat_vector stored_zeros, int64_t stored_axis,
                                  frl_lite_tensor *tensor);

frl_error *frl_lite_decode_tensors(frl_lite_decoder *decoder, frl_flat_vector tables,
                                   frl_lite_subgraph *subgraph);
void frl_lite_decode_options(frl_lite_decoder *decoder, frl_flat_table table,
                             frl_lite_operator *record);
/* After the whole file has been decoded without error. */
frl_error *frl_lite_keep_declarations(frl_lite_decoder *decoder, const frl_lite_model *records,
                                      frl_model *model);

#endif
