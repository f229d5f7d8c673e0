/* What the library refuses before it takes the memory or the time. All lie well above real models.
 */
#ifndef FRL_BASE_LIMITS_H
#define FRL_BASE_LIMITS_H

#include <stdint.h>

/* Of one tensor. No product of some of its dimensions exceeds this either, even if another is 0. */
#define FRL_MAX_TENSOR_BYTES ((uint64_t)(SIZE_MAX > UINT32_MAX ? UINT64_C(1) << 36 : 1 << 30))
/* Of a constant that a shape depends on, unless it is at most so many times the size of one
 * that is stored. `memory_limit` lowers it. */
#define FRL_MAX_FOLDED_BYTES ((uint64_t)1 << 30)
#define FRL_MAX_FOLDED_GROWTH 16
/* Of all the folding for a network, and of that for one plan. What exceeds these is left to the
 * run. Constants that come from the weights have a further allowance, in proportion to the model.
 */
#define FRL_NETWORK_FOLDED_BYTES (64 << 20)
#define FRL_PLAN_FOLDED_BYTES (16 << 20)
#define FRL_MAX_FOLDED_WORK (1 << 25)
#define FRL_FOLDED_WORK_PER_BYTE 64
/* Of all the values that a file only describes, such as its variables' zeros. */
#define FRL_MAX_FILLED_BYTES (1 << 28)
/* Of branches, loops and functions within one another. */
#define FRL_MAX_NESTING 32
/* Of one graph, after its layers have been expanded. */
#define FRL_MAX_LAYERS 4000000
/* Of the bodies within one graph, each counted wherever it is used. */
#define FRL_MAX_BODY_LAYERS 1000000
/* Of one layer's inputs, its outputs, or the values of an attribute that comes from a tensor. */
#define FRL_MAX_OPERANDS 65536
#define FRL_MAX_THREADS 256

#endif
