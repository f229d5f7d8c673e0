/* What a model's file says of itself, in its own terms and with its own numbering. None of it
 * changes how the model runs. It is for tools, and for programs written against another runtime.
 *
 * All that these functions give belongs to the model and lasts as long as it does, whatever happens
 * to the file. Texts are never NULL. The structs only ever grow at their ends. TFLite and ONNX
 * files have this information; a model in another format has none, and frl_model_save does not keep
 * it. */
#ifndef FERRULE_METADATA_H
#define FERRULE_METADATA_H

#include "ferrule.h"

#ifdef __cplusplus
extern "C" {
#endif

typedef struct frl_metadata {
    size_t size;
    const char *producer; /* the program that wrote it */
    const char *producer_version;
    const char *domain;
    const char *description;
    bool has_version;
    int64_t version; /* the author's number for the model */

    /* ONNX's custom metadata, in the file's order. */
    size_t entry_count;
    const char *const *keys;
    const char *const *values;
} frl_metadata;

/* Never NULL. */
FRL_API const frl_metadata *frl_model_metadata(const frl_model *model);

/* One of a TFLite file's subgraphs, or an ONNX file's main graph. */
typedef struct frl_declared_graph {
    size_t size;
    const char *name;
    const char *description;
    /* Every tensor of a TFLite subgraph; an ONNX graph's inputs, outputs and then defaults. */
    size_t tensor_count;
    /* Indices of tensors, in the order of the inputs and outputs of a network that runs it. */
    size_t input_count;
    const size_t *inputs;
    size_t output_count;
    const size_t *outputs;
    /* ONNX's inputs that have a default value. They are constants unless the option `feed` names
     * them. */
    size_t default_count;
    const size_t *defaults;
} frl_declared_graph;

typedef struct frl_declared_tensor {
    size_t size;
    const char *name;
    int type_code; /* TFLite's TensorType, or ONNX's TensorProto.DataType */

    int rank;                     /* may be FRL_OPEN */
    const int64_t *dims;          /* FRL_OPEN where the file leaves one open */
    const int64_t *example_dims;  /* TFLite's sizes before any resizing; NULL in ONNX */
    const char *const *dim_names; /* ONNX's symbolic names, or "" for none; NULL in TFLite */

    /* As stored, even where Ferrule has no use for them. */
    size_t scale_count;
    int scale_axis;
    const float *scales;
    const int32_t *zero_points;

    bool is_variable; /* in TFLite, it keeps its value from run to run */
} frl_declared_tensor;

/* One of a TFLite file's SignatureDefs. Its ports are in the file's order. */
typedef struct frl_declared_signature {
    size_t size;
    const char *name; /* for the option `signature` */
    size_t graph;
    size_t input_count;
    const char *const *input_names;
    const size_t *inputs; /* indices of tensors */
    size_t output_count;
    const char *const *output_names;
    const size_t *outputs;
} frl_declared_signature;

FRL_API size_t frl_model_declared_graph_count(const frl_model *model);
FRL_API size_t frl_model_declared_signature_count(const frl_model *model);
/* NULL if an index is out of range. */
FRL_API const frl_declared_graph *frl_model_declared_graph(const frl_model *model, size_t index);
FRL_API const frl_declared_tensor *frl_model_declared_tensor(const frl_model *model, size_t graph,
                                                             size_t index);
FRL_API const frl_declared_signature *frl_model_declared_signature(const frl_model *model,
                                                                   size_t index);

#ifdef __cplusplus
}
#endif

#endif
