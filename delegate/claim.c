/* Decides which of the host's nodes to take. Backends judge real layers, after the passes, so the
 * only sure test is to make the networks: all that could be lowered is tried, what is refused is
 * given back, and the rest is tried again.
 *
 * Float16 and sparse weights arrive behind a node that unpacks them. Each partition has its own
 * copies of such nodes, so that it sees constants. The host keeps one only if it needs the result.
 */
#include <stdlib.h>

#include "base/options.h"
#include "delegate.h"
#include "formats/tflite/operators.h"

typedef struct node_facts {
    int number;
    const host_node *node;
    const char *name;
    bool is_refused;
    bool unpacks;
    bool is_claimed;
    bool is_in_part;
} node_facts;

typedef struct tensor_facts {
    bool is_result; /* of the host's graph */
    bool is_unpacked;
    bool host_reads;
    bool part_reads;
} tensor_facts;

typedef struct survey {
    host_context *context;
    const frl_options *options;
    frl_host_claim *claim;
    size_t node_count;
    node_facts *nodes; /* in the order in which they run */
    tensor_facts *tensors;
    size_t *part_nodes;
    int64_t *part_outputs;
} survey;

static frl_error *host_refused(void)
{
    return frl_error_create(FRL_ERROR_ARGUMENT, "LiteRT would not show its graph");
}

static bool tensors_suit(const host_context *context, const host_ints *list, bool may_be_omitted)
{
    for (int i = 0; list && i < list->count; i++) {
        int index = list->values[i];
        if (index < 0 ? !may_be_omitted : !frl_host_tensor_suits(&context->tensors[index]))
            return false;
    }
    return true;
}

/* Why a node cannot even be tried, or NULL. */
static const char *obstacle_to(const host_context *context, const host_node *node,
                               const host_kernel *kernel, const frl_lite_row *row)
{
    if (node->delegate)
        return "another delegate has it";
    if (kernel->code != FRL_LITE_CUSTOM && (!row || !row->lower))
        return "Ferrule does not have it";
    if ((row && row->types & FRL_LITE_RESOURCE) || !node->outputs->count)
        return "LiteRT keeps subgraphs and resources to itself";
    if (row && row->types & FRL_LITE_FILE_ONLY)
        return "Ferrule reads it only from a file";
    if (!tensors_suit(context, node->inputs, true) ||
        !tensors_suit(context, node->outputs, false) ||
        !tensors_suit(context, node->intermediates, false))
        return "no layer can hold one of its tensors";
    /* Old converters gave it an operand that nothing writes, which the host forgives only there. */
    const host_tensor *shape = node->inputs->count > 1 && node->inputs->values[1] >= 0
                                   ? &context->tensors[node->inputs->values[1]]
                                   : NULL;
    if (kernel->code == FRL_LITE_RESHAPE && shape && shape->dims->count != 1 && !shape->data)
        return "its shape is not a list";
    return row ? frl_host_why_too_new(row->name, node, kernel) : NULL;
}

static frl_error *survey_node(survey *graph, int number, node_facts *facts)
{
    host_node *node = NULL;
    host_kernel *kernel = NULL;
    if (graph->context->find_node(graph->context, number, &node, &kernel) != HOST_OK)
        return host_refused();
    const char *custom_name = kernel->custom_name ? kernel->custom_name : "";
    const frl_lite_row *row = frl_lite_row_of(&(frl_lite_operator){kernel->code, custom_name});
    const char *obstacle = obstacle_to(graph->context, node, kernel, row);
    *facts = (node_facts){number, node, row ? row->name : custom_name, obstacle != NULL};
    facts->unpacks = (kernel->code == FRL_LITE_DEQUANTIZE || kernel->code == FRL_LITE_DENSIFY) &&
                     node->inputs->count == 1 && node->inputs->values[0] >= 0 &&
                     node->outputs->count == 1;
    if (obstacle)
        frl_log(graph->options, FRL_LOG_INFO, "left to LiteRT: layer %d (%s): %s", number,
                facts->name, obstacle);
    return NULL;
}

static frl_error *survey_graph(survey *graph)
{
    host_context *context = graph->context;
    frl_arena *arena = &graph->claim->arena;
    host_ints *plan = NULL;
    if (context->list_nodes(context, &plan) != HOST_OK)
        return host_refused();
    size_t count = graph->node_count = (size_t)plan->count;
    host_ints *all = frl_arena_copy(arena, plan, (count + 1) * sizeof(int));
    graph->claim->nodes = all;
    graph->nodes = frl_arena_allocate(arena, count, sizeof *graph->nodes);
    graph->tensors = frl_arena_allocate(arena, context->tensor_count, sizeof *graph->tensors);
    graph->part_nodes = frl_arena_allocate(arena, count, sizeof(size_t));
    graph->part_outputs = frl_arena_allocate(arena, context->tensor_count, sizeof(int64_t));
    graph->claim->offers = frl_arena_allocate(arena, count, sizeof(frl_host_offer));
    if (!all || !graph->nodes || !graph->tensors || !graph->part_nodes || !graph->part_outputs ||
        !graph->claim->offers)
        return frl_out_of_memory();
    for (size_t i = 0; i < count; i++)
        FRL_TRY(survey_node(graph, all->values[i], &graph->nodes[i]));

    /* The context does not list the graph's results, but they are what leaves all the nodes. */
    host_subset *whole = NULL;
    int subset_count = 0;
    if (context->preview_subsets(context, all, &whole, &subset_count) != HOST_OK)
        return host_refused();
    for (int i = 0; i < subset_count; i++)
        for (int j = 0; j < whole[i].outputs->count; j++)
            graph->tensors[whole[i].outputs->values[j]].is_result = true;
    return NULL;
}

/* The facts of the tensor that a node unpacks, if it gives a constant. */
static tensor_facts *unpacked_by(const survey *graph, const node_facts *facts)
{
    tensor_facts *output = facts->unpacks ? &graph->tensors[facts->node->outputs->values[0]] : NULL;
    return output && output->is_unpacked ? output : NULL;
}

static void find_unpacked(survey *graph)
{
    for (node_facts *facts = graph->nodes; facts < graph->nodes + graph->node_count; facts++) {
        if (!facts->unpacks)
            continue;
        int input = facts->node->inputs->values[0];
        graph->tensors[facts->node->outputs->values[0]].is_unpacked =
            !facts->is_refused && (graph->tensors[input].is_unpacked ||
                                   graph->context->tensors[input].storage == HOST_STORED_IN_FILE);
    }
}

static void list_claimed(survey *graph)
{
    find_unpacked(graph);
    for (node_facts *facts = graph->nodes + graph->node_count; facts-- > graph->nodes;) {
        const tensor_facts *unpacked = unpacked_by(graph, facts);
        const host_ints *inputs = facts->node->inputs;
        facts->is_claimed = !facts->is_refused && !(unpacked && unpacked->host_reads);
        for (int i = 0; !facts->is_claimed && i < inputs->count; i++)
            if (inputs->values[i] >= 0)
                graph->tensors[inputs->values[i]].host_reads = true;
    }
    host_ints *claimed = graph->claim->nodes;
    claimed->count = 0;
    for (size_t i = 0; i < graph->node_count; i++)
        if (graph->nodes[i].is_claimed)
            claimed->values[claimed->count++] = graph->nodes[i].number;
}

static bool list_has(const host_ints *list, int value)
{
    for (int i = 0; i < list->count; i++)
        if (list->values[i] == value)
            return true;
    return false;
}

static frl_host_part gather_part(survey *graph, const host_subset *subset)
{
    for (size_t i = 0; i < graph->context->tensor_count; i++)
        graph->tensors[i].part_reads = false;
    size_t *first = graph->part_nodes + graph->node_count;
    for (node_facts *facts = graph->nodes + graph->node_count; facts-- > graph->nodes;) {
        const tensor_facts *unpacked = unpacked_by(graph, facts);
        const host_ints *inputs = facts->node->inputs;
        facts->is_in_part =
            (unpacked && unpacked->part_reads) ||
            ((!unpacked || unpacked->is_result) && list_has(subset->nodes, facts->number));
        if (facts->is_in_part)
            *--first = (size_t)facts->number;
        for (int i = 0; facts->is_in_part && i < inputs->count; i++)
            if (inputs->values[i] >= 0)
                graph->tensors[inputs->values[i]].part_reads = true;
    }
    frl_host_part part = {(size_t)(graph->part_nodes + graph->node_count - first), first, 0,
                          graph->part_outputs};
    for (int i = 0; i < subset->outputs->count; i++) {
        int index = subset->outputs->values[i];
        const tensor_facts *facts = &graph->tensors[index];
        if ((facts->is_result || !facts->is_unpacked) &&
            !graph->context->tensors[index].is_variable)
            graph->part_outputs[part.output_count++] = index;
    }
    return part;
}

/* Refuses the node of the last part that a line of an error is about, if there is one. */
static bool give_back_named(survey *graph, const char *line)
{
    line += strspn(line, " \n");
    long number = strncmp(line, "layer ", 6) == 0 ? strtol(line + 6, NULL, 10) : -1;
    for (node_facts *facts = graph->nodes; facts < graph->nodes + graph->node_count; facts++) {
        if (!facts->is_in_part || facts->number != number)
            continue;
        frl_log(graph->options, FRL_LOG_INFO, "left to LiteRT: %.*s", (int)strcspn(line, "\n"),
                line);
        facts->is_refused = true;
        return true;
    }
    return false;
}

/* If the error names no node, the whole part goes back. */
static void give_back(survey *graph, const char *message)
{
    bool any_named = false;
    for (const char *line = message; line; line = strchr(line + 1, '\n'))
        any_named |= give_back_named(graph, line);
    if (any_named)
        return;
    frl_log(graph->options, FRL_LOG_WARNING, "a partition is left to LiteRT: %s", message);
    for (size_t i = 0; i < graph->node_count; i++)
        graph->nodes[i].is_refused |= graph->nodes[i].is_in_part;
}

/* Whether the fault lies with some nodes, and not with the options or the machine. */
static bool concerns_nodes(const frl_error *error)
{
    frl_code code = frl_error_code(error);
    return code == FRL_ERROR_UNSUPPORTED || code == FRL_ERROR_MODEL || code == FRL_ERROR_INPUT ||
           code == FRL_ERROR_ARGUMENT || !strncmp(frl_error_message(error), "layer ", 6);
}

static void withdraw_offers(frl_host_claim *claim)
{
    for (; claim->offer_count; claim->offer_count--)
        frl_host_partition_free(claim->offers[claim->offer_count - 1].partition);
}

static frl_error *try_claim(survey *graph, bool *settled)
{
    frl_host_claim *claim = graph->claim;
    withdraw_offers(claim);
    list_claimed(graph);
    host_subset *subsets = NULL;
    int count = 0;
    if (graph->context->preview_subsets(graph->context, claim->nodes, &subsets, &count) != HOST_OK)
        return host_refused();

    *settled = true;
    for (int i = 0; i < count; i++) {
        frl_host_offer *offer = &claim->offers[claim->offer_count++];
        *offer = (frl_host_offer){subsets[i].nodes->values[0]};
        frl_host_part part = gather_part(graph, &subsets[i]);
        frl_error *error = part.node_count
                               ? frl_host_partition_create(graph->context, graph->options, &part,
                                                           &offer->partition)
                               : NULL;
        if (!error)
            continue;
        if (!concerns_nodes(error))
            return error;
        give_back(graph, frl_error_message(error));
        frl_error_free(error);
        *settled = false;
    }
    return NULL;
}

frl_error *frl_host_choose_nodes(host_context *context, const frl_host_settings *settings,
                                 frl_host_claim *claim)
{
    survey graph = {context, settings->options, claim};
    FRL_TRY(survey_graph(&graph));
    for (bool settled = false; !settled;)
        FRL_TRY(try_claim(&graph, &settled));

    frl_log(settings->options, FRL_LOG_INFO, "took %d of %zu operators, in %zu partition%s",
            claim->nodes->count, graph.node_count, claim->offer_count,
            claim->offer_count == 1 ? "" : "s");
    for (size_t i = 0; settings->must_claim_all && i < graph.node_count; i++) {
        if (graph.nodes[i].is_refused)
            return frl_error_create(FRL_ERROR_UNSUPPORTED,
                                    "layer %d (%s) is unsupported, and falling back to LiteRT is "
                                    "disabled; logging-severity=info gives the reason",
                                    graph.nodes[i].number, graph.nodes[i].name);
    }
    return NULL;
}

void frl_host_claim_free(frl_host_claim *claim)
{
    withdraw_offers(claim);
    frl_arena_free(&claim->arena);
}
