/* A TFLite model as plain records. A decoder fills them in, from a file or from a running
 * interpreter, and frl_lite_lower turns them into layers without knowing which. */
#ifndef FRL_FORMATS_TFLITE_RECORD_H
#define FRL_FORMATS_TFLITE_RECORD_H

#include "graph/model.h"

typedef struct frl_lite_ints {
    size_t count;
    const int64_t *values; /* NULL if the list is absent, which an empty one is not */
} frl_lite_ints;

/* One level of a sparse tensor: dense, or else compressed as the rows of a CSR matrix are. */
typedef struct frl_lite_level {
    bool compressed;
    int64_t dense_size;
    frl_lite_ints segments;
    frl_lite_ints indices;
} frl_lite_level;

typedef struct frl_lite_sparsity {
    frl_lite_ints order;     /* the axis of each level; those past the rank lie within a block */
    frl_lite_ints block_map; /* the tensor's axis for each axis of the block */
    const frl_lite_level *levels; /* as many as `order` has */
} frl_lite_sparsity;

typedef struct frl_lite_tensor frl_lite_tensor;

struct frl_lite_tensor {
    /* The name, type, scales and stored shape. The scales must last as long as the model. A complex
     * tensor is a float one with a further axis of 2. */
    frl_tensor declared;
    uint32_t open_axes; /* a bit for each axis whose stored size is only an example */
    bool open_rank;
    bool is_complex;
    bool is_resource;
    bool is_variable;
    const char *foreign; /* what it is, if no layer can hold it: "string" */

    const uint8_t *data; /* of a constant; it must last as long as the model */
    size_t data_size;
    int packed_bits; /* 2 or 4 if several values share a byte, lowest bits first */
    const frl_lite_sparsity *sparsity;
    int64_t block_size; /* each run of this many along the last axis has its own scale */
    const frl_lite_tensor *block_scales;
    const frl_lite_tensor *block_zero_points; /* may be NULL */
};

enum {
    FRL_LITE_SAME = 0,
    FRL_LITE_VALID = 1
};

enum {
    FRL_LITE_LINEAR = 0,
    FRL_LITE_RELU = 1,
    FRL_LITE_RELU_N1_TO_1 = 2,
    FRL_LITE_RELU6 = 3,
    FRL_LITE_TANH = 4,
};

/* Every operator's options, with the enumerations of the file's schema. */
typedef struct frl_lite_options {
    int64_t activation;
    int64_t padding;
    int64_t strides[3]; /* depth, height, width */
    int64_t dilations[3];
    int64_t window[3];
    int64_t axis;
    int64_t batch_axis; /* or the number of batch axes */
    int64_t keep_dims;
    int64_t size; /* a block's side, a radius, a rank, or a number of bits */
    int64_t mode; /* a mirror's, a combiner, a reduction, a weights' format or a kernel type */
    int64_t align_corners;
    int64_t half_pixel;
    int64_t transpose[2];
    int64_t exclusive;
    int64_t reverse;
    int64_t approximate;
    int64_t narrow_range;
    int64_t time_major;
    int64_t merge_outputs;
    int64_t diagonal;
    int64_t begin_mask;
    int64_t end_mask;
    int64_t ellipsis_mask;
    int64_t new_axis_mask;
    int64_t shrink_mask;
    int64_t end_is_offset;
    int64_t subgraphs[2]; /* then and else; condition and body; or the only one. Otherwise -1. */
    float alpha;
    float beta;
    float bias;
    float min;
    float max;
    float cell_clip;
    float projection_clip;
    int64_t seeds[2];
    frl_lite_ints dims;
    frl_lite_ints lists[5];    /* a StableHLO operator's, in the schema's order */
    frl_lite_ints branches;    /* the subgraphs of a case */
    const uint8_t *boundaries; /* float32, at any address */
    size_t boundary_count;
    const char *container;
    const char *name; /* of a variable or a composite */
} frl_lite_options;

#define FRL_LITE_DEFAULT_OPTIONS \
    ((frl_lite_options){.dilations = {1, 1, 1}, .subgraphs = {-1, -1}, .container = "", .name = ""})

/* The operators' codes that are named outside their table. */
enum {
    FRL_LITE_DEQUANTIZE = 6,
    FRL_LITE_EMBEDDING_LOOKUP = 7,
    FRL_LITE_FULLY_CONNECTED = 9,
    FRL_LITE_RESHAPE = 22,
    FRL_LITE_CUSTOM = 32,
    FRL_LITE_DENSIFY = 124,
    FRL_LITE_CALL_ONCE = 129,
};

/* Operands are indices of the subgraph's tensors, which the decoder has checked. */
typedef struct frl_lite_operator {
    int64_t code;
    const char *custom_name;
    int64_t version;
    frl_lite_ints inputs; /* -1 for one that is omitted */
    frl_lite_ints outputs;
    frl_lite_ints intermediates;
    frl_lite_options options;
    bool has_unknown_options; /* from a later schema than the decoder's */
    const uint8_t *custom_data;
    size_t custom_size;
} frl_lite_operator;

typedef struct frl_lite_subgraph {
    size_t tensor_count;
    const frl_lite_tensor *tensors;
    size_t operator_count;
    const frl_lite_operator *operators;
    const size_t *operator_numbers; /* for errors and reports; NULL numbers them from 0 */
    frl_lite_ints inputs;
    frl_lite_ints outputs;
} frl_lite_subgraph;

typedef struct frl_lite_signature {
    const char *name;
    size_t subgraph;
    /* For each of the subgraph's inputs and outputs; where there is none, the tensor's own. */
    const char **input_names;
    const char **output_names;
} frl_lite_signature;

typedef struct frl_lite_model {
    size_t subgraph_count;
    const frl_lite_subgraph *subgraphs;
    size_t signature_count;
    const frl_lite_signature *signatures;
    uint64_t fill_limit; /* of the bytes of all the values that are unpacked, or only described */
} frl_lite_model;

/* Adds the signatures to `model`. An error may be returned, or left in the model's builder. */
frl_error *frl_lite_lower(const frl_lite_model *records, frl_model *model);

#endif
