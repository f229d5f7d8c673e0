/* One node of the file, as its lowering sees it. */
#ifndef FRL_FORMATS_ONNX_NODE_H
#define FRL_FORMATS_ONNX_NODE_H

#include "formats/onnx/scope.h"

/* `inputs` and `outputs` have at least this many places, so those left out read as NULL. */
#define ONNX_OPERAND_PLACES 12

typedef struct onnx_attribute {
    frl_proto name;
    frl_proto message;
    bool consumed;
} onnx_attribute;

struct onnx_node {
    onnx_scope *scope;
    frl_graph *graph;
    frl_proto message;
    size_t index;
    const char *name;
    const char *operator_name; /* "Conv", or "com.microsoft:QGemm" */
    int64_t opset;             /* of its domain */
    int variant;               /* from its row of the table */

    size_t input_count;
    frl_tensor **inputs;
    size_t output_count;
    frl_proto *output_names;
    frl_tensor **outputs;
    size_t attribute_count;
    onnx_attribute *attributes;
};

/* ---- node.c ---- */

/* A domain's name, with the default domain always as the empty one. */
frl_proto frl_onnx_domain(frl_proto message, uint32_t field);
void frl_onnx_lower_node(onnx_scope *scope, frl_proto message, size_t index);

/* These fail the graph and return NULL: for a node that is sound but not implemented, which then
 * becomes a custom layer, and for one that is wrong. */
frl_tensor *frl_onnx_refuse(onnx_node *node, const char *format, ...) FRL_PRINTF(2, 3);
frl_tensor *frl_onnx_reject(onnx_node *node, const char *format, ...) FRL_PRINTF(2, 3);

static inline bool frl_onnx_wants(const onnx_node *node, size_t output)
{
    return output < node->output_count && node->output_names[output].size;
}

/* ---- attributes.c ----
 *
 * Asking for an attribute consumes it, and a node that has one left over is refused. */

bool frl_onnx_read_attributes(onnx_node *node);
/* The attribute's message, which has no bytes if it is absent. */
frl_proto frl_onnx_attribute(onnx_node *node, const char *name, onnx_kind kind);
/* Consumes an attribute whatever its kind. Alone, it is for one that makes no difference. */
bool frl_onnx_has(onnx_node *node, const char *name);
/* Rejects the node if it lacks the attribute. */
bool frl_onnx_require(onnx_node *node, const char *name);

int64_t frl_onnx_int(onnx_node *node, const char *name, int64_t fallback);
/* An integer that is rejected if it is no axis of any tensor, or if it is below `least`. These two
 * give a harmless value then, so that arithmetic on them is safe. */
int64_t frl_onnx_axis(onnx_node *node, const char *name, int64_t fallback);
int64_t frl_onnx_size(onnx_node *node, const char *name, int64_t fallback, int64_t least);
float frl_onnx_float(onnx_node *node, const char *name, float fallback);
/* NULL if absent. */
int64_t *frl_onnx_ints(onnx_node *node, const char *name, size_t *count);
/* A list of integers, or of floats, as a constant; NULL if absent. */
frl_tensor *frl_onnx_list(onnx_node *node, const char *name);
frl_tensor *frl_onnx_float_list(onnx_node *node, const char *name);
/* A list of integers, or else a list of one that broadcasts in its place. */
frl_tensor *frl_onnx_list_or(onnx_node *node, const char *name, int64_t fallback);
/* The input, or else the list that it was in earlier opsets. */
frl_tensor *frl_onnx_input_or_list(onnx_node *node, size_t input, const char *name);
/* An element type, given as ONNX numbers them. */
frl_type frl_onnx_type(onnx_node *node, const char *name, frl_type fallback);

typedef struct onnx_choice {
    const char *text;
    int value;
} onnx_choice;

/* The value that a string stands for. The first choice is the default, and the last has no text. */
int frl_onnx_choose(onnx_node *node, const char *name, const onnx_choice *choices);

/* These give a layer one of the node's attributes. An absent list is left unset. */
void frl_onnx_pass_int(onnx_node *node, const char *name, int64_t fallback, frl_layer *layer,
                       frl_attr attr);
void frl_onnx_pass_flag(onnx_node *node, const char *name, bool fallback, frl_layer *layer,
                        frl_attr attr);
void frl_onnx_pass_ints(onnx_node *node, const char *name, frl_layer *layer, frl_attr attr);

#endif
