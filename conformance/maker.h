/* What generators make cases with. Make at most one choice in an expression, since C leaves the
 * order of several open. */
#ifndef CONFORMANCE_MAKER_H
#define CONFORMANCE_MAKER_H

#include "recipe.h"

typedef enum mood {
    MOOD_TIES,     /* small values and scales that are powers of two, so that rounding ties */
    MOOD_SPREAD,   /* the whole range, with scales under which some results saturate */
    MOOD_EXTREMES, /* an integer type's two ends */
} mood;

struct maker {
    frl_type type;
    mood mood;
    frl_graph *graph;
    built_case *built;
    frl_tensor *inputs[MOST_INPUTS];
    size_t next_input;
    size_t output_count;
    uint64_t values; /* the random state for elements, which are not choices */

    recipe *steps;
    size_t next_choice;
    bool drawing; /* new choices are random, and not 0 */
    uint64_t draws;
    size_t number;
};

int64_t pick(maker *m, int64_t least, int64_t most);
bool one_in(maker *m, int64_t count);
/* Below `count`. Successive cases take each value in turn, so that none is missed. */
size_t pick_turn(maker *m, size_t count);
/* Mostly at or just off a vector's width. */
int64_t pick_size(maker *m, int64_t most);
#define PICK_FROM(m, list) ((list)[pick(m, 0, COUNT_OF(list) - 1)])
#define TURN_FROM(m, list) ((list)[pick_turn(m, COUNT_OF(list))])

/* A tensor that is described first and then added. The graph knows no shapes until it is planned.
 */
typedef struct operand {
    frl_type type;
    int rank;
    int64_t dims[FRL_MAX_RANK];
    float scale; /* 0 if it is not quantised */
    int32_t zero_point;
    bool per_channel; /* the scale varies along `channel_axis` */
    int channel_axis;
    bool ranged; /* the values lie from `least` to `most`, whatever the mood */
    double least;
    double most;
    bool special; /* some floats are NaN or infinite */
    frl_tensor *tensor;
} operand;

/* Of the case's type, and quantised if that can be. */
operand plain_operand(maker *m);
/* The same with a shape, whose last axis is the long one. */
operand pick_operand(maker *m, int least_rank, int most_rank);
/* Integers that stand for themselves, in a range. */
operand index_operand(maker *m, int64_t least, int64_t most);
/* Gives an integer operand a scale, which is 0 to have one chosen, and a zero point. */
void quantise(maker *m, operand *x, double scale);
/* What to divide exact results by, if they reach about `reach` times the output's range. */
double pick_gain(maker *m, double reach);
void set_range(operand *x, double least, double most);
/* Shrinks some axes to 1, and may drop leading ones. */
void narrow_for_broadcast(maker *m, operand *x);
int64_t operand_count(const operand *x);

frl_tensor *add_input(maker *m, operand *x);
frl_tensor *add_constant(maker *m, operand *x);
frl_tensor *add_input_or_constant(maker *m, operand *x);

/* Adds `x` as an input, and begins a layer of it alone. */
frl_layer *begin_on(maker *m, frl_op op, operand *x);
/* Gives the layer's first output the type and scale of `y`. */
void set_result(frl_layer *layer, const operand *y);
int pick_axis(maker *m, frl_layer *layer, const operand *x);
void pick_switch(maker *m, frl_layer *layer, frl_attr attr);
void pick_clamp(maker *m, frl_layer *layer, const operand *y);
void pick_rounding(maker *m, frl_layer *layer, const operand *y);
void add_output(maker *m, frl_tensor *tensor);
/* Ends the layer, and makes its outputs the graph's. */
void finish(maker *m, frl_layer *layer);

#endif
