/* Decoding plans. One serves a stage at every length of its caches, for a few new tokens at a time.
 *
 * Its graph has the stage's inputs, then FRL_DECODING_LENGTH and FRL_DECODING_SIZES, then the
 * results of its prologue. Where the stage gives a present, the plan gives only the new rows, which
 * the runner appends. No tensor whose shape follows from the length is read or written, but by
 * CACHED_ATTENTION, which is told the sizes in each run. docs/internals/decoding.md has more. */
#ifndef FRL_RUNTIME_CACHES_DECODING_H
#define FRL_RUNTIME_CACHES_DECODING_H

#include "runtime/caches/carry.h"
#include "runtime/caches/prologue.h"
#include "runtime/planning/plan.h"

/* Counted from the end of the stage's inputs. */
enum {
    FRL_DECODING_LENGTH, /* int64 [1]: of the past */
    FRL_DECODING_SIZES,  /* as FRL_ATTENTION_SIZES */
    FRL_DECODING_FEEDS,
};

/* The plan's ports for one cache. */
typedef struct frl_appending {
    size_t past;    /* among the inputs */
    size_t present; /* among the outputs, where it gives the new rows */
    size_t starts;  /* among the outputs: as APPEND's; or FRL_NO_PORT for the past's end */
    bool is_final;  /* no later stage reads the present */
} frl_appending;

struct frl_decoding {
    frl_prologue prologue;
    const frl_tensor **feeds; /* in the prologue, for the inputs from FRL_DECODING_FEEDS on */
    size_t cache_count;
    frl_appending *caches;
    /* Attention adds the rows to the carried caches itself, in their mirrors, and the plan gives
     * none. */
    bool appends_in_place;
    bool *varying_words; /* of the plan's key */
    bool *is_loose;      /* for each input: its shape in a run is not the one in the graph */
};

/* Fills the plan's graph in place of the usual specialisation and passes. It fails the graph if the
 * stage is not of a form that can be planned so (trace.c). */
void frl_decoding_specialise(frl_plan *plan, const frl_plan_request *request);
/* With all ports on the host, but the caches and masks of a backend with FRL_CAN_HOLD_CACHES. It
 * fails the graph if any other backend would work on a copy of one. */
void frl_decoding_choose_edges(frl_plan *plan);

/* How many tokens the inputs seem to hold. */
int64_t frl_decoding_tokens(const frl_stage *stage, const frl_tensor *const *inputs);

/* ---- What trace.c and attend.c share ---- */

typedef struct frl_decoding_maker {
    frl_plan *plan;
    frl_decoding *decoding;
    frl_prologue_maker prologue;
    frl_name_map fed; /* the plan's input for a tensor of the prologue, by the latter's id */
} frl_decoding_maker;

/* Fails the plan's graph, and returns false. */
bool frl_decoding_refuse(const frl_decoding_maker *maker, const frl_layer *layer, const char *why);
/* The input by which the plan gets that tensor of the prologue. */
frl_tensor *frl_decoding_feed(frl_decoding_maker *maker, const frl_tensor *tensor);
/* After the passes, has attention read the pasts, and the outputs be the new rows (attend.c). */
void frl_decoding_attend(frl_decoding_maker *maker);

#endif
