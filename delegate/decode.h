/* Decodes the host's tensors and nodes into the records that the TFLite reader lowers. */
#ifndef FRL_DELEGATE_DECODE_H
#define FRL_DELEGATE_DECODE_H

#include "formats/tflite/decode.h"
#include "host.h"

/* Whether a layer can hold the tensor. */
bool frl_host_tensor_suits(const host_tensor *tensor);
/* Whether its last axis in Ferrule is one that the host does not have. */
bool frl_host_is_complex(const host_tensor *tensor);
frl_error *frl_host_decode_tensor(frl_lite_decoder *decoder, const host_tensor *tensor,
                                  frl_lite_tensor *record);

frl_lite_ints frl_host_decode_ints(frl_lite_decoder *decoder, const host_ints *list);
void frl_host_decode_node(frl_lite_decoder *decoder, const host_node *node,
                          const host_kernel *kernel, frl_lite_operator *record);
/* NULL if the decoder understands all of the named operator's options, or else the reason. */
const char *frl_host_why_too_new(const char *name, const host_node *node,
                                 const host_kernel *kernel);

#endif
