#include "quantise/widths.h"

#include <math.h>
#include <stdlib.h>

#include "progress.h"
#include "quantise/emit.h"

enum {
    HARM_INPUTS = 4,
};

static void set_widths(flow *graph, width size)
{
    for (size_t i = 0; i < graph->product_count; i++)
        graph->products[i]->width = size;
}

/* ---- Ranges ---------------------------------------------------------------------------------- */

/* Tensors that moves and concatenations link share an encoding, so that none is rounded twice. */
static void choose_encodings(flow *graph)
{
    flow_want(graph, graph->port_type);
    groups_reset(graph);
    for (const node *at = graph->nodes; at < graph->nodes + graph->node_count; at++) {
        if ((at->role != ROLE_MOVE && at->role != ROLE_CONCAT) || !integer_width(graph, at))
            continue;
        for (size_t i = 0; i < (at->role == ROLE_MOVE ? 1 : frl_layer_input_count(at->layer)); i++)
            groups_join(at->result, input_of(graph, at, i));
        for (size_t i = 1; i < frl_layer_output_count(at->layer); i++)
            groups_join(at->result, output_of(graph, at, i));
    }
    value *const end = graph->values + graph->value_count;
    statistics *merged = allocate(graph->value_count + 1, sizeof *merged);
    for (value *x = graph->values; x < end; x++) {
        if (x->is_measured)
            statistics_merge(&merged[group_of(x) - graph->values], &x->seen);
    }
    for (value *x = graph->values; x < end; x++) {
        statistics *seen = &merged[x - graph->values];
        if (seen->counts) {
            x->encodings[WIDTH_INT8] = choose_encoding(seen, FRL_INT8);
            x->encodings[WIDTH_INT16] = choose_encoding(seen, FRL_INT16);
        }
        statistics_clear(seen);
    }
    free(merged);
    for (value *x = graph->values; x < end; x++) {
        for (width size = WIDTH_INT8; size < WIDTH_FLOAT; size++)
            x->encodings[size] = group_of(x)->encodings[size];
    }
}

frl_error *choose_ranges(const samples *inputs, flow *graph)
{
    TRY(calibrate(inputs, "calibrating", graph));
    flow_avoid_nonfinite(graph);
    if (!graph->product_count)
        return bad_input("on these inputs every product meets values that are not finite");
    if (equalise(graph))
        TRY(calibrate(inputs, "calibrating again, with the channels equalised", graph));
    set_widths(graph, WIDTH_INT8);
    choose_encodings(graph);
    for (size_t i = 0; i < graph->product_count; i++)
        round_product(graph, graph->products[i]);
    return NULL;
}

/* ---- Harm ------------------------------------------------------------------------------------ */

frl_error *emit_chosen(flow *graph, frl_model **model)
{
    flow_want(graph, graph->port_type);
    return emit_model(graph, graph->port_type, model);
}

/* Its result is rounded too if it would be among int8 layers. It changes every width. */
static frl_error *find_harm(const samples *inputs, flow *graph, node *product, width size)
{
    set_widths(graph, WIDTH_INT8);
    flow_want(graph, false);
    const width wanted = product->result->wanted;
    set_widths(graph, WIDTH_FLOAT);
    product->width = size;
    flow_want(graph, false);
    product->result->wanted = wanted;
    frl_model *model = NULL;
    TRY(emit_model(graph, false, &model));
    frl_error *error = measure_error(inputs, model, HARM_INPUTS, NULL, &product->harms[size]);
    frl_model_free(model);
    return error;
}

frl_error *find_harms(const samples *inputs, flow *graph)
{
    const size_t count = graph->product_count;
    for (size_t i = 0; i <= count; i++) {
        show_progress("trying each layer alone", i, count);
        TRY(i < count ? find_harm(inputs, graph, graph->products[i], WIDTH_INT8) : NULL);
    }
    set_widths(graph, WIDTH_INT8);
    return NULL;
}

/* ---- The budget ------------------------------------------------------------------------------ */

/* Makes one product wider. */
typedef struct step {
    node *product;
    width size;
    double harm; /* that it takes away */
} step;

typedef struct search {
    const samples *inputs;
    flow *graph;
    step *steps;
    size_t count;
    double error; /* of the last trial */
} search;

/* Every step to int16 comes before any to floats, which an accelerator may lack. */
static int most_harm_first(const void *left, const void *right)
{
    const step *a = left;
    const step *b = right;
    if (a->size != b->size)
        return (int)a->size - (int)b->size;
    if (a->harm != b->harm)
        return a->harm < b->harm ? 1 : -1;
    return (a->product > b->product) - (a->product < b->product);
}

/* Only integer ports, as for an accelerator, bring int16: on a processor it is slower than floats.
 */
static frl_error *list_steps(search *self)
{
    const size_t count = self->graph->product_count;
    for (size_t i = 0; i < count; i++) {
        node *product = self->graph->products[i];
        const double *harms = product->harms;
        show_progress("trying each layer in int16", i, count);
        TRY(find_harm(self->inputs, self->graph, product, WIDTH_INT16));
        const bool gains = self->graph->port_type && harms[WIDTH_INT16] < harms[WIDTH_INT8];
        if (gains)
            self->steps[self->count++] = (step){product, WIDTH_INT16, harms[WIDTH_INT8]};
        self->steps[self->count++] =
            (step){product, WIDTH_FLOAT, harms[gains ? WIDTH_INT16 : WIDTH_INT8]};
    }
    show_progress("trying each layer in int16", count, count);
    qsort(self->steps, self->count, sizeof *self->steps, most_harm_first);
    return NULL;
}

/* With those of the first `taken` steps that have not been struck out. */
static void take_steps(search *self, size_t taken)
{
    set_widths(self->graph, WIDTH_INT8);
    for (const step *each = self->steps; each < self->steps + taken; each++) {
        if (each->size > each->product->width)
            each->product->width = each->size;
    }
}

static frl_error *try_steps(search *self, size_t taken)
{
    frl_model *model = NULL;
    take_steps(self, taken);
    TRY(emit_chosen(self->graph, &model));
    frl_error *error = measure_error(self->inputs, model, SIZE_MAX, NULL, &self->error);
    frl_model_free(model);
    return error;
}

/* Harms do not quite add up: two neighbours are both blamed for the tensor between them. */
static frl_error *strike_out_needless(search *self, size_t taken, double budget)
{
    for (size_t done = 0; done < taken; done++) {
        step *doubted = &self->steps[taken - 1 - done];
        const width size = doubted->size;
        show_progress("trying to narrow each wide layer again", done, taken);
        doubted->size = WIDTH_INT8;
        TRY(try_steps(self, taken));
        doubted->size = self->error <= budget ? WIDTH_INT8 : size;
    }
    show_progress("trying to narrow each wide layer again", taken, taken);
    take_steps(self, taken);
    return NULL;
}

static frl_error *search_steps(search *self, double budget)
{
    TRY(try_steps(self, 0));
    if (self->error <= budget)
        return NULL;
    TRY(list_steps(self));
    /* The very last step would leave nothing quantised. */
    size_t enough = self->count - 1;
    TRY(try_steps(self, enough));
    if (!(self->error <= budget))
        return bad_input("a budget of %.3g%% cannot be met: with all but one layer in floats the "
                         "error is %.3g%%%s",
                         100 * budget, 100 * self->error,
                         self->graph->port_type ? ", which includes the ports' rounding" : "");
    for (size_t too_few = 0; too_few + 1 < enough;) {
        const size_t middle = (too_few + enough) / 2;
        TRY(try_steps(self, middle));
        *(self->error <= budget ? &enough : &too_few) = middle;
    }
    return strike_out_needless(self, enough, budget);
}

frl_error *meet_budget(const samples *inputs, flow *graph, double budget)
{
    search self = {inputs, graph, allocate(2 * graph->product_count, sizeof(step))};
    frl_error *error = search_steps(&self, budget);
    free(self.steps);
    return error;
}
