/* A float graph as the quantiser sees it: which layers can work on integers, and which tensors
 * those want as integers. Branches and loops are left as they are. */
#ifndef CLI_FLOW_H
#define CLI_FLOW_H

#include "quantise/ranges.h"
#include "quantise/source.h"

/* From narrow to wide. */
typedef enum width {
    WIDTH_ANY,
    WIDTH_INT8,
    WIDTH_INT16,
    WIDTH_FLOAT,
} width;

typedef enum role {
    ROLE_FLOAT,
    ROLE_ABSORBED,   /* into an earlier layer's weights or bounds */
    ROLE_PRODUCT,    /* with fixed weights */
    ROLE_ARITHMETIC, /* a sum, difference or product of two tensors */
    ROLE_MEAN,
    ROLE_SOFTMAX,
    ROLE_MOVE, /* it keeps its first input's encoding, as a pool or a resize does too */
    ROLE_CONCAT,
    /* A function of one earlier tensor's value. It is written in floats, between conversions, and
     * the library's passes make a table of a chain of them. */
    ROLE_POINTWISE,
    /* A cheap layer that stays in floats, which it takes from a product's sums. */
    ROLE_BRIDGE,
} role;

typedef struct node node;

/* A float tensor that is not fixed. */
typedef struct value {
    const frl_tensor *tensor;
    node *maker;
    struct value *root;    /* of the pointwise chain that gives it, or itself */
    bool follows_integers; /* only layers that may be integer lie between a product and it */
    bool is_measured;
    statistics seen;
    struct value *partner; /* towards the one that stands for its group */
    encoding encodings[WIDTH_FLOAT];
    width wanted;
} value;

struct node {
    const frl_layer *layer;
    role role;
    value *result; /* after whatever it has absorbed */
    double least, most;

    /* Of a product. */
    array weights; /* a row for each output */
    float *bias;
    int8_t *stored;
    float *scales;
    float *corrected_bias;
    width width;
    double
        harms[WIDTH_FLOAT]; /* the model's error with only this layer so narrow; NaN if untried */
};

typedef struct flow {
    const source_model *source;
    frl_type port_type; /* FRL_TYPE_UNKNOWN keeps the model's */
    size_t node_count, value_count, product_count;
    node *nodes;
    value *values;
    node **products;
    pointer_map node_of, value_of;
} flow;

/* Call `flow_free` also after an error. */
frl_error *flow_create(const source_model *source, frl_type port_type, flow *self);
void flow_free(flow *self);
/* Leaves to floats whatever reads or makes a value that calibration found not to be finite. */
void flow_avoid_nonfinite(flow *self);
/* Sets what each value is wanted as, from the products' widths. */
void flow_want(flow *self, bool integer_ports);

/* NULL if that input is fixed, absent or no float. */
value *input_of(const flow *self, const node *at, size_t index);
value *output_of(const flow *self, const node *at, size_t index);
/* Of a layer other than a product; WIDTH_ANY, which is 0, if it stays in floats. */
width integer_width(const flow *self, const node *at);

/* Groups of values. Each starts alone. */
void groups_reset(flow *self);
value *group_of(value *member);
void groups_join(value *a, value *b);

/* ---- products.c ---- */

/* Takes the weights and the bias, and absorbs what follows. The role stays ROLE_FLOAT if the layer
 * does not suit. */
frl_error *take_product(flow *self, node *at);
/* Makes a following CLAMP the node's own bounds. */
void absorb_clamp(flow *self, node *at);
bool is_channels_first(const node *at);
/* Which of the input's `channels` a weight multiplies. */
size_t channel_of(const node *product, size_t channels, size_t row, size_t column);
/* Sets the integer weights, and the bias that makes up for their mean error. */
void round_product(const flow *self, node *product);

/* ---- equalise.c ---- */

/* Scales up the channels that use little of their tensor's range, in the products that make them,
 * and down again in those that read them. Returns whether any changed. */
bool equalise(flow *self);

#endif
