/* What LiteRT's C interface looks like in memory, from version 1.1 on. Its wheel has no headers,
 * and a delegate links nothing: it reaches the host through the pointers in the context. A struct
 * that only the host creates stops at the last field that is used here. */
#ifndef FRL_DELEGATE_HOST_H
#define FRL_DELEGATE_HOST_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

typedef struct host_context host_context;
typedef struct host_delegate host_delegate;

typedef enum host_status {
    HOST_OK = 0,
    HOST_ERROR = 1,
} host_status;

/* The host frees these with free(). */
typedef struct host_ints {
    int count;
    int values[];
} host_ints;

typedef struct host_floats {
    int count;
    float values[];
} host_floats;

enum {
    HOST_STORED_IN_FILE = 1,
    HOST_STORED_ON_HEAP = 4, /* and resized while the model runs */
    HOST_STORED_BY_PREPARE = 5,
};

enum {
    HOST_NOT_QUANTISED = 0,
    HOST_AFFINE = 1,
};

typedef struct host_affine {
    const host_floats *scales;
    const host_ints *zero_points;
    int32_t axis;
} host_affine;

typedef struct host_level {
    int compressed;
    int dense_size;
    const host_ints *segments;
    const host_ints *indices;
} host_level;

typedef struct host_sparsity {
    const host_ints *order;
    const host_ints *block_map;
    const host_level *levels;
    int level_count;
} host_sparsity;

typedef struct host_tensor {
    int type;
    void *data;
    host_ints *dims;
    float only_scale;
    int32_t only_zero_point;
    int storage;
    size_t bytes;
    const void *file;
    const char *name;
    host_delegate *delegate;
    int buffer_handle;
    bool is_stale;
    bool is_variable;
    struct {
        int kind;
        const void *details;
    } quantisation;
    const host_sparsity *sparsity;
    const host_ints *signature;
} host_tensor;

typedef struct host_node {
    const host_ints *inputs;
    const host_ints *outputs;
    const host_ints *intermediates;
    const host_ints *temporaries;
    void *state;
    const void *options;
    const void *custom_data;
    int custom_size;
    host_delegate *delegate;
} host_node;

/* FULLY_CONNECTED's options. */
typedef struct host_dense_options {
    int activation;
    int weights_format;
    bool keeps_dims;
    bool quantises_asymmetrically;
    int bias_type;
    const uint8_t *quantisation_spec;
    int quantisation_spec_size;
} host_dense_options;

typedef struct host_kernel {
    void *(*create)(host_context *context, const char *parameters, size_t size);
    void (*destroy)(host_context *context, void *state);
    host_status (*prepare)(host_context *context, host_node *node);
    host_status (*invoke)(host_context *context, host_node *node);
    void *describe;
    int32_t code;
    const char *custom_name;
    int version;
    void *opaque_kernel;
    void *asynchronous_kernel;
    uint64_t in_place;
} host_kernel;

/* Nodes that become one, with the tensors that cross their border. */
typedef struct host_subset {
    host_delegate *delegate;
    const host_ints *nodes;
    const host_ints *inputs;
    const host_ints *outputs;
} host_subset;

/* The functions about nodes may only be called while a delegate claims them. */
struct host_context {
    size_t tensor_count;
    host_status (*list_nodes)(host_context *context, host_ints **nodes);
    host_tensor *tensors;
    void *subgraph;
    host_status (*resize)(host_context *context, host_tensor *tensor, host_ints *taken_dims);
    void (*report)(host_context *context, const char *format, ...);
    void *add_tensors;
    host_status (*find_node)(host_context *context, int index, host_node **node,
                             host_kernel **kernel);
    host_status (*replace_nodes)(host_context *context, host_kernel kernel, const host_ints *nodes,
                                 host_delegate *delegate);
    int threads; /* -1 if the application has not chosen */
    void *external_contexts[2];
    bool allows_fp16;
    void *profiler;
    void *for_microcontrollers[5];
    /* The subsets last until the next call. */
    host_status (*preview_subsets)(host_context *context, const host_ints *nodes,
                                   host_subset **subsets, int *count);
};

enum {
    HOST_FOLLOWS_RESIZES = 1
};

struct host_delegate {
    void *state;
    host_status (*claim)(host_context *context, host_delegate *delegate);
    void *buffer_functions[3];
    int64_t flags;
    void *opaque_builder;
};

#if UINTPTR_MAX == UINT64_MAX
_Static_assert(sizeof(host_tensor) == 112 && sizeof(host_kernel) == 88 &&
                   sizeof(host_delegate) == 56 && offsetof(host_context, preview_subsets) == 152,
               "these are LiteRT's sizes");
#endif

#endif
