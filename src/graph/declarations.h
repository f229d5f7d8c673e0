/* What a reader keeps of its file for metadata.h. It lies in the model's arena or in the file. */
#ifndef FRL_GRAPH_DECLARATIONS_H
#define FRL_GRAPH_DECLARATIONS_H

#include "ferrule/metadata.h"

typedef struct frl_graph_declaration {
    frl_declared_graph graph;
    const frl_declared_tensor *tensors;
} frl_graph_declaration;

typedef struct frl_declarations {
    frl_metadata metadata;
    size_t graph_count;
    const frl_graph_declaration *graphs;
    size_t signature_count;
    const frl_declared_signature *signatures;
} frl_declarations;

#define FRL_NO_METADATA                      \
    {                                        \
        sizeof(frl_metadata), "", "", "", "" \
    }

#endif
