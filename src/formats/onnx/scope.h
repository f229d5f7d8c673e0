/* The state of reading one file, and the named values of each graph or function in it. Functions
 * here fail the scope's graph, as the builder's do, and take the NULLs that they return. */
#ifndef FRL_FORMATS_ONNX_SCOPE_H
#define FRL_FORMATS_ONNX_SCOPE_H

#include "base/name_map.h"
#include "formats/onnx/schema.h"
#include "formats/protobuf.h"
#include "graph/compressed.h"
#include "graph/model.h"

typedef struct onnx_node onnx_node;
typedef struct onnx_scope onnx_scope;

typedef struct onnx_function {
    frl_proto message;
    frl_name_map opsets;
    struct onnx_function *namesake; /* in another domain, or another overload */
} onnx_function;

typedef struct onnx_reader {
    frl_model *model;
    frl_arena scratch; /* lasts until the file has been read */
    frl_proto_fault fault;
    frl_name_map functions;     /* of onnx_function */
    frl_name_map files;         /* of frl_file, by location */
    frl_name_map dynamic_notes; /* by tensor, for quantised/dynamic.c */
    frl_name_map notes;         /* of onnx_note, by tensor */
    size_t node_count;          /* with those of a function counted at each call */
    bool guessed_types;         /* of some operator that could not be lowered */
} onnx_reader;

/* What a tensor stands for, if the file's value is of a kind that the library lacks. */
typedef struct onnx_note {
    const frl_tensor *tensor;
    const struct onnx_narrow *narrow;
    const struct onnx_container *container;
} onnx_note;

typedef struct onnx_value {
    const char *name;
    frl_tensor *tensor;
    frl_proto initialiser; /* decoded when it is first used */
    bool is_sparse;
    const struct onnx_narrow *narrow; /* its type in the file, if the library lacks it */
    frl_fields fields; /* if it has bits, `tensor` is its bytes; otherwise a byte for each value */
    bool is_omitted;   /* a parameter of a function that the call left out */
    frl_proto type;    /* what the file says of it, if anything */
    struct onnx_pending *producer;
} onnx_value;

/* The tensors that the bodies of one node take from around it. Each is an input of every body,
 * after any that it has already. */
typedef struct onnx_captures {
    frl_graph *bodies[2];
    size_t count;
    frl_tensor **arguments;
} onnx_captures;

struct onnx_scope {
    onnx_reader *reader;
    frl_graph *graph;
    int depth;
    frl_name_map values;        /* of onnx_value */
    const frl_name_map *opsets; /* of int64_t, by domain */
    onnx_scope *outer;          /* of a body */
    onnx_captures *captures;    /* of a body */
    onnx_node *call;            /* within a function, the node that calls it */
    frl_proto function;
};

/* ---- scope.c ---- */

/* Zeroed memory, and a string with a NUL after it, from the reader's scratch. */
void *frl_onnx_allocate(onnx_scope *scope, size_t count, size_t size);
const char *frl_onnx_string(onnx_scope *scope, frl_proto text);
bool frl_onnx_remember(onnx_scope *scope, frl_name_map *map, frl_proto name, void *item);
void *frl_onnx_recall(const frl_name_map *map, frl_proto name);
/* All zeros if there is none. */
onnx_note frl_onnx_note(const onnx_scope *scope, const frl_tensor *tensor);
onnx_note *frl_onnx_add_note(onnx_scope *scope, const frl_tensor *tensor);

/* Starts a scope for `graph` within `outer`, whose names it does not yet see. */
bool frl_onnx_nest(onnx_scope *outer, frl_graph *graph, onnx_scope *scope);
/* The scope's own value of that name, which is added if it is new. */
onnx_value *frl_onnx_declare(onnx_scope *scope, frl_proto name);
void frl_onnx_define(onnx_scope *scope, frl_proto name, frl_tensor *tensor);
/* The value with its tensor, decoded or captured if need be. */
const onnx_value *frl_onnx_find(onnx_scope *scope, frl_proto name);
/* A value as nodes take it. */
frl_tensor *frl_onnx_operand(onnx_scope *scope, const onnx_value *value);
/* The tensor, or the handle, of one of the graph's outputs. */
frl_tensor *frl_onnx_find_output(onnx_scope *scope, frl_proto info);
/* Adds an output with the name and shape that `info` states. */
void frl_onnx_add_output(onnx_scope *scope, frl_proto info, frl_tensor *tensor);
/* Makes a tensor of the outer graph an argument of the bodies, and gives it as `body` sees it. */
frl_tensor *frl_onnx_capture(onnx_scope *body, frl_tensor *tensor);
/* For a result of DynamicQuantizeLinear, captures that node's input instead and quantises it again,
 * so that the body's products can take that step in. NULL for any other (quantised/dynamic.c). */
frl_tensor *frl_onnx_quantise_in_body(onnx_scope *body, const frl_tensor *outer);

/* Declares a graph's initialisers, and notes the types that it states. */
void frl_onnx_declare_graph(onnx_scope *scope, frl_proto graph);
/* Lowers the nodes in that field of a graph or function, each after those that it depends on. */
void frl_onnx_lower_nodes(onnx_scope *scope, frl_proto message, uint32_t field);

/* ---- tensors.c ---- */

/* What a type message says. */
typedef struct onnx_declared {
    bool is_tensor;
    int64_t element;
    frl_type type; /* unknown if the library has none for `element` */
    int rank;      /* may be open, or above the limit */
    int64_t dims[FRL_MAX_RANK];
} onnx_declared;

onnx_declared frl_onnx_declared(frl_proto type);
const char *frl_onnx_element_name(int64_t element);
/* Fails the graph, as unsupported, if the library has no such type. */
frl_type frl_onnx_element_type(frl_graph *graph, int64_t element);
/* That of its items, or no bytes unless it is a sequence's. */
frl_proto frl_onnx_item_type(frl_proto type);
/* NULL if the library has the tensor's type. */
const struct onnx_narrow *frl_onnx_narrow_of(frl_proto tensor);
/* Given `fields`, it leaves a matrix of two or four bits packed, and describes it there. */
frl_tensor *frl_onnx_decode(onnx_scope *scope, frl_proto tensor, frl_fields *fields);
frl_tensor *frl_onnx_decode_sparse(onnx_scope *scope, frl_proto sparse);

/* ---- external.c ---- */

/* The `size` bytes that a tensor keeps in a file beside the model. */
const uint8_t *frl_onnx_external_data(onnx_scope *scope, frl_proto tensor, size_t size);

/* For the main graph, once it has been read (declarations.c). */
void frl_onnx_keep_declarations(onnx_scope *scope, frl_proto model, frl_proto graph);

#endif
