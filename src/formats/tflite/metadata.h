/* What a .tflite file says about its inputs and outputs: normalisation, sample rate and labels. */
#ifndef FRL_FORMATS_TFLITE_METADATA_H
#define FRL_FORMATS_TFLITE_METADATA_H

#include "formats/tflite/record.h"

/* Adds it to the ports of the lowered model. A model runs without it, so what is damaged is left
 * out. An error is left in the model's builder. */
void frl_lite_read_metadata(const frl_lite_model *records, const uint8_t *bytes, size_t size,
                            frl_model *model);

#endif
