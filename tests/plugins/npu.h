/* A make-believe accelerator that is as awkward as real ones are. The host cannot address its
 * memory, its rows are padded, it caches what it imports, and it knows only a few layers. Its
 * options make any of its calls fail.
 *
 * It is also built against the headers of the first release. With later ones it completes
 * asynchronously, and compiles its parts into blobs that hold their constants. */
#ifndef FRL_TESTS_NPU_H
#define FRL_TESTS_NPU_H

#include <pthread.h>
#include <stdatomic.h>
#include <sys/types.h>

#include "ferrule/backend.h"

enum {
    NPU_ROW_ALIGNMENT = 32,
    NPU_ALIGNMENT = 128
};

enum {
    NPU_LAYERS,
    NPU_SUBMISSIONS,
    NPU_ATTACHMENTS,
    NPU_BUFFER_CALLS
};

/* For the handle npu.gate: the device holds each submission until the descriptor is readable. */
typedef struct npu_gate {
    int descriptor;
    atomic_size_t arrivals;
} npu_gate;

typedef struct npu_device {
    frl_context *context;
    const char *failing_call;  /* npu.fail */
    const char *failing_layer; /* npu.fail_on: part of a layer's name */
    bool compiles;             /* npu.compile: each part becomes one layer */
    int latency_ms;            /* npu.latency_ms: how long each submission takes at least */
    npu_gate *gate;
} npu_device;

/* One runner's side of the device (npu_queue.c). */
typedef struct npu_queue {
    const npu_device *device;
    size_t layers, buffer_calls; /* that have yet to be counted */
    const frl_call *const *calls;
    atomic_size_t count; /* of those; 0 once they are done */
    frl_error *error;
    pid_t process; /* in which the thread runs */
    pthread_t thread;
    int doorbell, abort, done; /* eventfds */
} npu_queue;

frl_error *npu_open_queue(void *state, void **runner_state);
void npu_close_queue(void *state, void *runner_state);
frl_error *npu_run_segment(void *state, const frl_call *const *calls, size_t count);
frl_error *npu_submit(void *state, const frl_call *const *calls, size_t count, int *descriptor);
frl_error *npu_wait(void *state, const frl_call *const *calls, size_t count, int *descriptor);

/* A compiled part (npu_compiler.c). Its constants' values follow the table. */
typedef struct npu_program {
    size_t scratch_bytes;
    struct {
        size_t output;       /* where in scratch, if it is not one of the layer's */
        size_t constants[3]; /* where in the program each input is, or 0 */
        size_t output_bytes;
    } members[];
} npu_program;

/* Substitutes one layer for the whole part. */
frl_error *npu_compile(const npu_device *device, frl_part *part);
frl_error *npu_allocate(const npu_device *device, size_t bytes, void **memory);

/* An error if the options say that this call fails, for this layer or for none in particular. */
frl_error *npu_fault(const npu_device *device, const char *call, const frl_layer *layer);

extern const frl_buffer_kind npu_memory;

/* A tensor in the device's memory, or in a program. */
typedef struct npu_tensor {
    const frl_tensor *tensor;
    void *buffer;
    size_t offset;
    const char *values;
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
