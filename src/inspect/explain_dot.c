/* The report as a graph for Graphviz. */
#include "inspect/explain.h"

enum {
    LONGEST_NAME = 60
};

/* Within quotes. Graphviz also expands entities there. A long text is cut between characters. */
static void put_text(frl_text *text, const char *string, size_t longest)
{
    frl_line line = frl_one_line(string);
    for (size_t i = 0; line.text[i]; i++) {
        char letter = line.text[i];
        if (i >= longest && (letter & 0xc0) != 0x80) {
            frl_text_print(text, "...");
            return;
        }
        if (letter == '&')
            frl_text_print(text, "&amp;");
        else
            frl_text_print(text, "%s%c", strchr("\"\\", letter) ? "\\" : "", letter);
    }
}

static void put_node(frl_text *text, const frl_chapter *chapter, const frl_layer *layer)
{
    static const char *const colours[] = {"#a9cbf0", "#f7c98b", "#a8dcc0",
                                          "#e5b5d3", "#c9bdf0", "#e8e09a"};
    const frl_task *task = frl_task_of(layer);
    frl_text_print(
        text, "  layer%zu_%zu [fillcolor=\"%s\", %slabel=\"%s on %s: ", chapter->stage, layer->id,
        task->backend ? colours[task->backend->index % FRL_COUNT_OF(colours)] : "#dddddd",
        task->refusals ? "color=red, " : "", frl_short_name(layer), frl_backend_of_layer(layer));
    put_text(text, frl_kernel_of(layer), LONGEST_NAME);
    frl_text_print(text, "\\n");
    put_text(text, frl_layer_origin_name(layer, 0), LONGEST_NAME);
    if (layer->origins.count > 1)
        frl_text_print(text, " and %zu more", layer->origins.count - 1);
    for (const frl_refusal *refusal = task->refusals; refusal; refusal = refusal->earlier) {
        frl_text_print(text, "\\nnot on %s: ", refusal->backend->backend.name);
        put_text(text, refusal->reason, SIZE_MAX);
    }
    frl_text_print(text, "\"];\n");
}

static void put_port(frl_text *text, const char *side, size_t stage, size_t index, const char *name)
{
    frl_text_print(text, "  %s%zu_%zu [shape=oval, label=\"", side, stage, index);
    put_text(text, *name ? name : side, LONGEST_NAME);
    frl_text_print(text, "\"];\n");
}

static void put_arrow(frl_text *text, size_t stage, const frl_tensor *tensor, const char *to,
                      size_t index)
{
    if (!tensor->is_constant)
        frl_text_print(text, "  %s%zu_%zu -> %s%zu_%zu [label=\" %s %s\"];\n",
                       tensor->producer ? "layer" : "input", stage,
                       tensor->producer ? tensor->producer->id : tensor->id, to, stage, index,
                       frl_type_name(tensor->type), FRL_SHAPE_OF(tensor));
}

static void put_chapter(frl_text *text, const frl_chapter *chapter)
{
    const frl_graph *graph = chapter->plan->graph;
    size_t stage = chapter->stage;
    for (size_t i = 0; i < graph->input_count; i++)
        put_port(text, "input", stage, frl_graph_input(graph, i)->id,
                 frl_graph_input(graph, i)->name);
    FRL_EACH_LAYER (layer, graph) {
        put_node(text, chapter, layer);
        FRL_EACH_OPERAND (use, layer)
            put_arrow(text, stage, use->tensor, "layer", layer->id);
    }
    for (size_t i = 0; i < graph->output_count; i++) {
        const frl_stage *whole = chapter->plan->stage;
        put_port(text, "output", stage, i,
                 i < whole->output_count ? whole->outputs[i].tensor->name : "starts");
        put_arrow(text, stage, frl_graph_result(graph, i), "output", i);
    }
}

void frl_explain_dot(const frl_report *report)
{
    frl_text *text = report->text;
    frl_text_print(text, "digraph model {\n"
                         "  node [shape=box, style=\"rounded,filled\", fillcolor=white, "
                         "fontname=\"sans-serif\", fontsize=10];\n"
                         "  edge [fontname=\"sans-serif\", fontsize=8];\n");
    for (size_t i = 0; i < report->chapter_count; i++) {
        if (report->chapter_count > 1)
            frl_text_print(text, "subgraph cluster%zu {\n  label=\"stage %zu\";\n", i, i);
        put_chapter(text, &report->chapters[i]);
        if (report->chapter_count > 1)
            frl_text_print(text, "}\n");
    }
    frl_text_print(text, "}\n");
}
