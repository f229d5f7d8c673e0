/* A make-believe accelerator that is as awkward as real ones are. The host cannot address its
 * memory, its rows are padded, it caches what it imports, and it knows only a few layers. Its
 * options make any of its calls fail. */
#ifndef FRL_TESTS_NPU_H
#define FRL_TESTS_NPU_H

#include "ferrule/backend.h"

enum {
    NPU_ROW_ALIGNMENT = 32,
    NPU_ALIGNMENT = 128
};

typedef struct npu_device {
    frl_context *context;
    const char *failing_call;  /* npu.fail */
    const char *failing_layer; /* npu.fail_on: part of a layer's name */
    bool compiles;             /* npu.compile: each part becomes one layer */
} npu_device;

/* An error if the options say that this call fails, for this layer or for none in particular. */
frl_error *npu_fault(const npu_device *device, const char *call, const frl_layer *layer);

extern const frl_buffer_kind npu_memory;

/* A tensor in the device's memory. */
typedef struct npu_tensor {
    const frl_tensor *tensor;
    void *buffer;
    size_t offset;
} npu_tensor;

size_t npu_tensor_bytes(const frl_tensor *tensor);
/* The device's own access, which fails if the buffer is mapped or the range is not inside it. */
bool npu_read(void *buffer, size_t offset, size_t bytes, void *to);
bool npu_write(void *buffer, size_t offset, size_t bytes, const void *from);

bool npu_supports(void *state, const frl_layer *layer, frl_reason *reason);
/* Operands are the layer's inputs, of which there are at most three, and then its output. */
frl_error *npu_execute(const npu_device *device, const frl_layer *layer,
                       const npu_tensor *operands);

#endif
