/* The report as JSON. docs/memory.md describes its keys, which are only ever added to. */
#include <inttypes.h>

#include "runtime/explain.h"

/* A comma, unless this is the first item of its list or object. */
static void separate(frl_text *text)
{
    if (text->length && !strchr("[{", text->characters[text->length - 1]))
        frl_text_print(text, ", ");
}

static void begin(frl_text *text, const char *key, const char *bracket)
{
    separate(text);
    if (key)
        frl_text_print(text, "\"%s\": ", key);
    frl_text_print(text, "%s", bracket);
}

static void end(frl_text *text, const char *bracket)
{
    frl_text_print(text, "%s", bracket);
}

static void put_string(frl_text *text, const char *key, const char *value)
{
    begin(text, key, value ? "" : "null");
    if (value)
        frl_text_quote(text, value);
}

static void put_number(frl_text *text, const char *key, uint64_t value)
{
    begin(text, key, "");
    frl_text_print(text, "%" PRIu64, value);
}

static void put_flag(frl_text *text, const char *key, bool value)
{
    begin(text, key, value ? "true" : "false");
}

static void put_list(frl_text *text, const char *key, int count, const int64_t *values)
{
    begin(text, key, "[");
    for (int i = 0; i < count; i++)
        put_number(text, NULL, (uint64_t)values[i]);
    end(text, "]");
}

static void put_operator(frl_text *text, const frl_layer *layer)
{
    put_string(text, "op", frl_op_name(layer->op));
    put_string(text, "function",
               frl_layer_has(layer, FRL_ATTR_FUNCTION) ? frl_detail_of_layer(layer) : NULL);
    put_string(text, "name", frl_layer_origin_name(layer, 0));
}

static void put_refusals(frl_text *text, const frl_refusal *refusal)
{
    if (!refusal)
        return;
    put_refusals(text, refusal->earlier);
    begin(text, NULL, "{");
    put_string(text, "backend", refusal->backend->backend.name);
    put_string(text, "reason", refusal->reason);
    end(text, "}");
}

static void put_operands(frl_text *text, const frl_chapter *chapter, const frl_layer *layer)
{
    begin(text, "inputs", "[");
    for (size_t i = 0; i < layer->input_count; i++) {
        if (frl_input(layer, i))
            put_number(text, NULL, chapter->first_tensor + frl_input(layer, i)->id);
        else
            put_string(text, NULL, NULL);
    }
    end(text, "]");
    begin(text, "outputs", "[");
    for (size_t i = 0; i < layer->output_count; i++)
        put_number(text, NULL, chapter->first_tensor + layer->outputs[i]->id);
    end(text, "]");
}

static void put_layer(frl_text *text, const frl_chapter *chapter, const frl_layer *layer)
{
    const frl_task *task = frl_task_of(layer);
    begin(text, NULL, "\n{");
    put_operator(text, layer);
    put_number(text, "stage", chapter->stage);
    if (frl_task_runs(task))
        put_number(text, "step", chapter->first_step + task->step);
    else
        put_string(text, "step", NULL);
    put_string(text, "backend", frl_runner_of_layer(layer));
    put_string(text, "kernel", frl_kernel_of(layer));
    put_flag(text, "view", task->role == FRL_ROLE_VIEW);
    put_number(text, "scratch_bytes", task->workload->scratch);
    put_operands(text, chapter, layer);

    begin(text, "origins", "[");
    for (size_t i = 0; i < layer->origins.count; i++) {
        begin(text, NULL, "{");
        put_number(text, "index", frl_layer_origin_index(layer, i));
        put_string(text, "name", frl_layer_origin_name(layer, i));
        put_string(text, "operator", frl_layer_origin_operator(layer, i));
        end(text, "}");
    }
    end(text, "]");
    begin(text, "members", "[");
    for (size_t i = 0; i < layer->member_count; i++) {
        begin(text, NULL, "{");
        put_operator(text, layer->members[i]);
        end(text, "}");
    }
    end(text, "]");
    begin(text, "refusals", "[");
    put_refusals(text, task->refusals);
    end(text, "]}");
}

static void put_tensor(frl_text *text, const frl_chapter *chapter, const frl_tensor *tensor)
{
    size_t offset = 0;
    const frl_tensor *owner = frl_owner_of(tensor, &offset);
    begin(text, NULL, "\n{");
    put_number(text, "id", chapter->first_tensor + tensor->id);
    put_string(text, "name", tensor->name);
    put_string(text, "type", frl_type_name(tensor->type));
    put_list(text, "shape", tensor->rank, tensor->dims);
    put_list(text, "strides", tensor->rank, tensor->strides);
    put_number(text, "bytes", frl_tensor_bytes(tensor));
    put_flag(text, "constant", tensor->is_constant);
    put_flag(text, "quantised", frl_is_quantised(tensor));
    put_flag(text, "boundary", frl_placement_of(owner)->is_port);
    put_string(text, "kind", frl_placement_of(tensor)->kind->is.name);
    put_number(text, "owner", chapter->first_tensor + owner->id);
    put_number(text, "offset", offset);
    end(text, "}");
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
    begin(text, NULL, "\n{");
    put_number(text, "tensor", chapter->first_tensor + edge->from->id);
    put_string(text, "name", edge->from->name);
    put_number(text, "bytes", frl_tensor_bytes(edge->from));
    put_string(text, "from", edge->writer);
    put_string(text, "to", edge->reader);
    put_string(text, "from_kind", frl_placement_of(edge->from)->kind->is.name);
    put_string(text, "to_kind", frl_placement_of(edge->to)->kind->is.name);
    put_string(text, "strategy", edge->strategy);
    end(text, "}");
}

static void put_blocks(frl_text *text, const frl_chapter *chapter)
{
    const frl_plan *plan = chapter->plan;
    for (size_t i = 0; i < plan->block_count; i++) {
        const frl_block *block = plan->blocks[i];
        begin(text, NULL, "\n{");
        if (block->tensor)
            put_number(text, "tensor", chapter->first_tensor + block->tensor->id);
        else
            put_string(text, "tensor", NULL);
        put_number(text, "bytes", block->bytes);
        put_number(text, "first", chapter->first_step + block->first);
        put_number(text, "last", chapter->first_step + block->last);
        put_string(text, "kind", block->kind->is.name);
        put_number(text, "buffer", plan->regions[block->region].index);
        put_number(text, "offset", block->offset);
        end(text, "}");
    }
}

static void put_memory(const frl_report *report)
{
    frl_text *text = report->text;
    size_t copied = 0;
    begin(text, "memory", "{");
    put_number(text, "arena_bytes", report->counters[FRL_COUNTER_ARENA]);
    put_number(text, "lower_bound_bytes", report->counters[FRL_COUNTER_LOWER_BOUND]);
    put_number(text, "boundary_bytes", report->counters[FRL_COUNTER_BOUNDARY]);
    put_number(text, "weight_bytes", report->counters[FRL_COUNTER_WEIGHTS]);
    begin(text, "blocks", "[");
    for (size_t i = 0; i < report->chapter_count; i++) {
        const frl_plan *plan = report->chapters[i].plan;
        put_blocks(text, &report->chapters[i]);
        copied += plan->copied_bytes + plan->io_copied_bytes;
    }
    end(text, "]");
    put_number(text, "copied_bytes", copied);
    end(text, "}");
}

void frl_explain_json(const frl_report *report)
{
    const frl_network *network = report->runner->network;
    frl_text *text = report->text;
    begin(text, NULL, "{");
    put_string(text, "model", network->model->path);
    begin(text, "backends", "[");
    for (size_t i = 0; i < network->backend_count; i++) {
        begin(text, NULL, "{");
        put_string(text, "name", frl_network_backend_name(network, i));
        put_string(text, "device", frl_network_backend_device(network, i));
        end(text, "}");
    }
    end(text, "]");
    put_number(text, "stages", report->chapter_count);

    begin(text, "layers", "[");
    for (size_t i = 0; i < report->chapter_count; i++) {
        FRL_EACH_LAYER (layer, report->chapters[i].plan->graph)
            put_layer(text, &report->chapters[i], layer);
    }
    end(text, "]");
    begin(text, "tensors", "[");
    for (size_t i = 0; i < report->chapter_count; i++)
        put_tensors(text, &report->chapters[i]);
    end(text, "]");
    begin(text, "edges", "[");
    frl_each_edge(report, put_edge);
    end(text, "]");
    put_memory(report);
    end(text, "}\n");
}
