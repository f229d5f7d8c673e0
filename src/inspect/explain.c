#include "inspect/explain.h"

const char *frl_backend_of_layer(const frl_layer *layer)
{
    const frl_context *backend = frl_task_of(layer)->backend;
    return backend ? backend->backend.name : "runtime";
}

const char *frl_detail_of_layer(const frl_layer *layer)
{
    if (frl_layer_has(layer, FRL_ATTR_FUNCTION))
        return frl_function_name((frl_function)frl_layer_int(layer, FRL_ATTR_FUNCTION));
    return frl_layer_bytes(layer, FRL_ATTR_NAME, NULL);
}

const char *frl_short_name(const frl_layer *layer)
{
    layer = layer->member_count ? layer->members[0] : layer;
    bool plain = layer->op == FRL_OP_UNARY || layer->op == FRL_OP_BINARY;
    return plain ? frl_detail_of_layer(layer) : frl_op_name(layer->op);
}

void frl_print_origins(frl_text *text, frl_origins origins)
{
    frl_text_print(text, "%s", frl_one_line(frl_layer_label_of(origins).text).text);
    if (origins.count > 1)
        frl_text_print(text, " and %zu more", origins.count - 1);
}

/* Follows a use back through the runtime's own steps. Returns false if it crosses no border. */
static bool trace_edge(const frl_use *use, frl_edge *edge)
{
    *edge = (frl_edge){use->tensor, use->tensor, .strategy = "direct"};
    bool copied = false;
    for (const frl_layer *step; (step = edge->from->producer) && !frl_task_of(step)->backend;) {
        copied |= frl_task_of(step)->role == FRL_ROLE_TRANSFER;
        edge->strategy = copied ? "copy" : "import";
        edge->from = frl_input(step, 0);
    }
    edge->writer = edge->from->producer ? frl_backend_of_layer(edge->from->producer) : "caller";
    edge->reader = use->layer ? frl_backend_of_layer(use->layer) : "caller";
    return !edge->from->is_constant && strcmp(edge->writer, edge->reader) != 0;
}

/* One use stands for all those of the tensor by the same backend. */
static bool is_spokesman(const frl_use *use)
{
    const frl_context *backend = frl_task_of(use->layer)->backend;
    FRL_EACH_USE (other, use->tensor) {
        if (other->layer && frl_task_of(other->layer)->backend == backend)
            return backend && other == use;
    }
    return false;
}

static size_t visit_use(const frl_report *report, const frl_chapter *chapter, const frl_use *use,
                        frl_edge_fn *visit)
{
    frl_edge edge;
    if (!trace_edge(use, &edge) || (use->layer && !is_spokesman(use)))
        return 0;
    if (visit)
        visit(report, chapter, &edge);
    return 1;
}

size_t frl_each_edge(const frl_report *report, frl_edge_fn *visit)
{
    size_t count = 0;
    for (size_t i = 0; i < report->chapter_count; i++) {
        const frl_chapter *chapter = &report->chapters[i];
        const frl_graph *graph = chapter->plan->graph;
        FRL_EACH_LAYER (layer, graph) {
            FRL_EACH_OPERAND (use, layer)
                count += visit_use(report, chapter, use, visit);
        }
        for (size_t j = 0; j < graph->output_count; j++)
            count += visit_use(report, chapter, &graph->outputs[j]->use, visit);
    }
    return count;
}

static void gather_chapters(frl_report *report)
{
    frl_chapter next = {0};
    for (size_t i = 0; i < report->runner->network->stage_count; i++) {
        next.plan = frl_runner_last_plan(report->runner, i);
        if (!next.plan)
            continue;
        report->chapters[report->chapter_count++] = next;
        report->copied_bytes += next.plan->copied_bytes + next.plan->io_copied_bytes;
        next.stage++;
        next.first_step += next.plan->step_count;
        next.first_tensor += next.plan->graph->tensor_count;
    }
}

frl_error *frl_explain(frl_runner *runner, frl_report_format format, const char *times,
                       frl_write_fn *write, void *user)
{
    static void (*const writers[])(const frl_report *report) = {
        [FRL_REPORT_TEXT] = frl_explain_text,
        [FRL_REPORT_JSON] = frl_explain_json,
        [FRL_REPORT_HTML] = frl_explain_html,
        [FRL_REPORT_DOT] = frl_explain_dot,
    };
    const frl_network *network = runner->network;
    if ((size_t)format >= FRL_COUNT_OF(writers))
        return frl_error_create(FRL_ERROR_ARGUMENT, "a plan has no report in format %d", format);
    if (!runner->pass)
        FRL_TRY(frl_runner_prepare(runner));
    frl_text text = {.allocator = network->allocator};
    frl_json json = frl_json_into(&text);
    frl_report report = {runner, &text, &json, times};
    report.chapters = frl_allocate(network->allocator, network->stage_count * sizeof(frl_chapter));
    if (!report.chapters)
        return frl_out_of_memory();
    gather_chapters(&report);
    frl_read_counters(runner, report.counters);

    writers[format](&report);
    frl_release(network->allocator, report.chapters);
    return frl_text_deliver(&text, write, user);
}

frl_error *frl_runner_explain(frl_runner *runner, frl_report_format format, frl_write_fn *write,
                              void *user)
{
    return frl_explain(runner, format, NULL, write, user);
}
