/* When a network is done with the weights as the model stores them.
 *
 * Each stage claims the extents that its layers read, and gives a claim up as soon as a plan has
 * packed those weights in a way that serves every plan that the stage can have. */
#ifndef FRL_RUNTIME_CLAIMS_H
#define FRL_RUNTIME_CLAIMS_H

#include "runtime/planning/plan.h"

/* For every stage of the network. */
frl_error *frl_claims_make(frl_network *network);
/* Gives up all that are left. */
void frl_claims_end(const frl_stage *stage);

/* Notes which of the plan's operands come from which claim, before any workload is made. */
void frl_claims_count_uses(frl_plan *plan);
/* Says that the plan is done with one operand, and whether a later plan may need to read it. */
void frl_claims_settle(frl_plan *plan, const frl_tensor *operand, bool is_needed_later);

#endif
