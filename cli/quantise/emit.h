/* Building a model from a flow, with each product at its width. */
#ifndef CLI_EMIT_H
#define CLI_EMIT_H

#include "quantise/flow.h"

/* The model borrows from the flow and its source. Each value is made as `flow_want` last said. */
frl_error *emit_model(const flow *from, bool integer_ports, frl_model **model);
/* A float model whose outputs are the measured values, in order, as float32. */
frl_error *emit_probe(flow *from, frl_model **model);

#endif
