/* The report as JSON. docs/memory.md describes its keys, which are only ever added to. */
#include "base/json.h"
#include "inspect/explain.h"

void frl_json_origin(frl_text *text, const char *key, const frl_origin *origin)
{
    frl_json_begin(text, key, origin ? "{" : "null");
    if (!origin)
        return;
    frl_json_number(text, "index", origin->index);
    frl_json_string(text, "name", origin->name);
    frl_json_string(text, "operator", origin->operator_name);
    frl_json_end(text, "}");
}

void frl_json_origins(frl_text *text, const char *key, frl_origins origins)
{
    frl_json_begin(text, key, "[");
    for (size_t i = 0; i < origins.count; i++)
        frl_json_origin(text, NULL, origins.items[i]);
    frl_json_end(text, "]");
}

void frl_json_network(frl_text *text, const frl_network *network)
{
    frl_json_string(text, "model", network->model->path);
    frl_json_begin(text, "backends", "[");
    for (size_t i = 0; i < network->backend_count; i++) {
        frl_json_begin(text, NULL, "{");
        frl_json_string(text, "name", frl_network_backend_name(network, i));
        frl_json_string(text, "device", frl_network_backend_device(network, i));
        frl_json_end(text, "}");
    }
    frl_json_end(text, "]");
}

static void put_operator(frl_text *text, const frl_layer *layer)
{
    frl_json_string(text, "op", frl_op_name(layer->op));
    frl_json_string(text, "function",
                    frl_layer_has(layer, FRL_ATTR_FUNCTION) ? frl_detail_of_layer(layer) : NULL);
    frl_json_string(text, "name", frl_layer_origin_name(layer, 0));
}

static void put_refusals(frl_text *text, const frl_refusal *refusal)
{
    if (!refusal)
        return;
    put_refusals(text, refusal->earlier);
    frl_json_begin(text, NULL, "{");
    frl_json_string(text, "backend", refusal->backend->backend.name);
    frl_json_string(text, "reason", refusal->reason);
    frl_json_end(text, "}");
}

static void put_operands(frl_text *text, const frl_chapter *chapter, const frl_layer *layer)
{
    frl_json_begin(text, "inputs", "[");
    for (size_t i = 0; i < layer->input_count; i++) {
        if (frl_input(layer, i))
            frl_json_number(text, NULL, chapter->first_tensor + frl_input(layer, i)->id);
        else
            frl_json_string(text, NULL, NULL);
    }
    frl_json_end(text, "]");
    frl_json_begin(text, "outputs", "[");
    for (size_t i = 0; i < layer->output_count; i++)
        frl_json_number(text, NULL, chapter->first_tensor + layer->outputs[i]->id);
    frl_json_end(text, "]");
}

static void put_layer(frl_text *text, const frl_chapter *chapter, const frl_layer *layer)
{
    const frl_task *task = frl_task_of(layer);
    frl_json_begin(text, NULL, "\n{");
    put_operator(text, layer);
    frl_json_number(text, "stage", chapter->stage);
    if (frl_task_runs(task))
        frl_json_number(text, "step", chapter->first_step + task->step);
    else
        frl_json_string(text, "step", NULL);
    frl_json_string(text, "backend", frl_backend_of_layer(layer));
    frl_json_string(text, "kernel", frl_kernel_of(layer));
    frl_json_flag(text, "view", task->role == FRL_ROLE_VIEW);
    frl_json_number(text, "scratch_bytes", task->workload->scratch);
    put_operands(text, chapter, layer);

    frl_json_origins(text, "origins", layer->origins);
    frl_json_begin(text, "members", "[");
    for (size_t i = 0; i < layer->member_count; i++) {
        frl_json_begin(text, NULL, "{");
        put_operator(text, layer->members[i]);
        frl_json_end(text, "}");
    }
    frl_json_end(text, "]");
    frl_json_begin(text, "refusals", "[");
    put_refusals(text, task->refusals);
    frl_json_end(text, "]}");
}

static void put_tensor(frl_text *text, const frl_chapter *chapter, const frl_tensor *tensor)
{
    size_t offset = 0;
    const frl_tensor *owner = frl_owner_of(tensor, &offset);
    frl_json_begin(text, NULL, "\n{");
    frl_json_number(text, "id", chapter->first_tensor + tensor->id);
    frl_json_string(text, "name", tensor->name);
    frl_json_string(text, "dtype", frl_type_name(tensor->type));
    frl_json_list(text, "shape", tensor->rank, tensor->dims);
    frl_json_list(text, "strides", tensor->rank, tensor->strides);
    frl_json_number(text, "bytes", frl_tensor_bytes(tensor));
    frl_json_flag(text, "constant", tensor->is_constant);
    frl_json_flag(text, "quantised", frl_is_quantised(tensor));
    frl_json_flag(text, "boundary", frl_placement_of(owner)->is_port);
    frl_json_string(text, "kind", frl_placement_of(tensor)->kind->is.name);
    frl_json_number(text, "owner", chapter->first_tensor + owner->id);
    frl_json_number(text, "offset", offset);
    frl_json_end(text, "}");
}

/* Each tensor once: where it is produced, or else at its first use. */
static void put_tensors(frl_text *text, const frl_chapter *chapter)
{
    const frl_graph *graph = chapter->plan->graph;
    for (size_t i = 0; i < graph->input_count; i++)
        put_tensor(text, chapter, frl_graph_input(graph, i));
    FRL_EACH_LAYER (layer, graph) {
        FRL_EACH_OPERAND (use, layer) {
            if (use->tensor->is_constant && use == use->tensor->uses)
                put_tensor(text, chapter, use->tensor);
        }
        for (size_t i = 0; i < layer->output_count; i++)
            put_tensor(text, chapter, layer->outputs[i]);
    }
}

static void put_edge(const frl_report *report, const frl_chapter *chapter, const frl_edge *edge)
{
    frl_text *text = report->text;
    frl_json_begin(text, NULL, "\n{");
    frl_json_number(text, "tensor", chapter->first_tensor + edge->from->id);
    frl_json_string(text, "name", edge->from->name);
    frl_json_number(text, "bytes", frl_tensor_bytes(edge->from));
    frl_json_string(text, "from", edge->writer);
    frl_json_string(text, "to", edge->reader);
    frl_json_string(text, "from_kind", frl_placement_of(edge->from)->kind->is.name);
    frl_json_string(text, "to_kind", frl_placement_of(edge->to)->kind->is.name);
    frl_json_string(text, "strategy", edge->strategy);
    frl_json_end(text, "}");
}

static void put_blocks(frl_text *text, const frl_chapter *chapter)
{
    const frl_plan *plan = chapter->plan;
    for (size_t i = 0; i < plan->block_count; i++) {
        const frl_block *block = plan->blocks[i];
        frl_json_begin(text, NULL, "\n{");
        if (block->tensor)
            frl_json_number(text, "tensor", chapter->first_tensor + block->tensor->id);
        else
            frl_json_string(text, "tensor", NULL);
        frl_json_number(text, "bytes", block->bytes);
        frl_json_number(text, "first", chapter->first_step + block->first);
        frl_json_number(text, "last", chapter->first_step + block->last);
        frl_json_string(text, "kind", block->kind->is.name);
        frl_json_number(text, "buffer", plan->regions[block->region].index);
        frl_json_number(text, "offset", block->offset);
        frl_json_end(text, "}");
    }
}

static void put_memory(const frl_report *report)
{
    frl_text *text = report->text;
    frl_json_begin(text, "memory", "{");
    frl_json_number(text, "arena_bytes", report->counters[FRL_COUNTER_ARENA]);
    frl_json_number(text, "lower_bound_bytes", report->counters[FRL_COUNTER_LOWER_BOUND]);
    frl_json_number(text, "boundary_bytes", report->counters[FRL_COUNTER_BOUNDARY]);
    frl_json_number(text, "weight_bytes", report->counters[FRL_COUNTER_WEIGHTS]);
    frl_json_begin(text, "blocks", "[");
    for (size_t i = 0; i < report->chapter_count; i++)
        put_blocks(text, &report->chapters[i]);
    frl_json_end(text, "]");
    frl_json_number(text, "copied_bytes", report->copied_bytes);
    frl_json_end(text, "}");
}

void frl_explain_json(const frl_report *report)
{
    frl_text *text = report->text;
    frl_json_begin(text, NULL, "{");
    frl_json_network(text, report->runner->network);
    frl_json_number(text, "stages", report->chapter_count);

    frl_json_begin(text, "layers", "[");
    for (size_t i = 0; i < report->chapter_count; i++) {
        FRL_EACH_LAYER (layer, report->chapters[i].plan->graph)
            put_layer(text, &report->chapters[i], layer);
    }
    frl_json_end(text, "]");
    frl_json_begin(text, "tensors", "[");
    for (size_t i = 0; i < report->chapter_count; i++)
        put_tensors(text, &report->chapters[i]);
    frl_json_end(text, "]");
    frl_json_begin(text, "edges", "[");
    frl_each_edge(report, put_edge);
    frl_json_end(text, "]");
    put_memory(report);
    frl_json_end(text, "}\n");
}
