/* A graph that is built in order to be run at once. */
#ifndef FRL_INSPECT_TRIAL_H
#define FRL_INSPECT_TRIAL_H

#include "base/options.h"
#include "graph/model.h"

/* A copy without the keys that are about one model: its signature, tensors, cache and limit. */
frl_error *frl_trial_options(const frl_options *options, frl_options **copy);
/* Uses up the graph, which may have failed. The runner alone keeps its model and network alive. */
frl_error *frl_trial_runner(frl_graph *graph, const frl_options *options, frl_runner **runner);

#endif
