/* Finding what a network keeps from one run for the next: the ports that the option `carry` pairs,
 * and the caches of keys and values, which may be carried or passed in and out by the caller. */
#ifndef FRL_RUNTIME_CACHES_CARRY_H
#define FRL_RUNTIME_CACHES_CARRY_H

#include "runtime/network.h"

/* The axes of a cache that a decoding plan can append to. */
enum {
    FRL_CACHE_BATCH,
    FRL_CACHE_HEADS,
    FRL_CACHE_POSITIONS,
    FRL_CACHE_DEPTH,
    FRL_CACHE_RANK,
};

/* If the options pair any ports, replaces `source` by a view of it in which those are states. */
frl_error *frl_carry_ports(frl_network *network, const frl_graph **source);
/* Works out how each of those states starts, once the network's graph has its shapes. */
frl_error *frl_carry_settle(frl_network *network);

/* Whether the input is such a cache's past: float32 or float16, and extended by new rows along its
 * positions, whose number is open. */
bool frl_is_past(const frl_tensor *input);
/* Whether an APPEND extends it, which writes over old positions if it is told too small a length.
 */
bool frl_is_appended_to(const frl_tensor *past);
/* Whether only a branch extends it, so that the other one starts it anew, as a merged decoder's. */
bool frl_may_restart(const frl_tensor *past);
/* Whether a present is cut to its last positions, and has no room for more than `length`. */
bool frl_fills_window(const frl_tensor *present, int64_t length);
/* The float16 tensor that `x` is a cast of, or else `x`. A float16 model computes in float32. */
frl_tensor *frl_before_widening(frl_tensor *x);

#endif
