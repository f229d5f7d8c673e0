/* The report for people. */
#include "inspect/explain.h"

static void print_refusals(frl_text *text, const frl_refusal *refusal)
{
    if (!refusal)
        return;
    print_refusals(text, refusal->earlier);
    frl_text_print(text, "%6s not on %s: %s\n", "", refusal->backend->backend.name,
                   frl_one_line(refusal->reason).text);
}

static void print_members(frl_text *text, const frl_layer *layer)
{
    enum {
        MOST_SHOWN = 8
    };
    for (size_t i = 0; i < FRL_MIN(layer->member_count, MOST_SHOWN); i++)
        frl_text_print(text, "%s%s", i ? " + " : "       fuses ",
                       frl_short_name(layer->members[i]));
    if (layer->member_count > MOST_SHOWN)
        frl_text_print(text, " and %zu more", layer->member_count - MOST_SHOWN);
    frl_text_print(text, "%s", layer->member_count ? "\n" : "");
}

static void print_layer(frl_text *text, const frl_chapter *chapter, const frl_layer *layer)
{
    const frl_task *task = frl_task_of(layer);
    const frl_tensor *output = layer->outputs[0];
    if (frl_task_runs(task))
        frl_text_print(text, "%5zu", chapter->first_step + task->step);
    else
        frl_text_print(text, "%5s", "-");
    frl_text_print(text, "  %-8s %-14s %-26s %-7s %-16s ", frl_backend_of_layer(layer),
                   frl_short_name(layer), frl_kernel_of(layer), frl_type_name(output->type),
                   FRL_SHAPE_OF(output));
    if (layer->origins.count)
        frl_print_origins(text, layer->origins);
    frl_text_print(text, "\n");
    print_members(text, layer);
    print_refusals(text, task->refusals);
}

static void print_edge(const frl_report *report, const frl_chapter *chapter, const frl_edge *edge)
{
    frl_text_print(report->text, "  %-7s %10s  %s (%s) -> %s (%s)  '%s'\n", edge->strategy,
                   frl_size_text(frl_tensor_bytes(edge->from)).text, edge->writer,
                   frl_placement_of(edge->from)->kind->is.name, edge->reader,
                   frl_placement_of(edge->to)->kind->is.name, frl_one_line(edge->from->name).text);
}

static void print_backend(const frl_report *report, const frl_context *backend)
{
    size_t layers = 0;
    for (size_t i = 0; i < report->chapter_count; i++) {
        FRL_EACH_LAYER (layer, report->chapters[i].plan->graph)
            layers += frl_task_of(layer)->backend == backend;
    }
    frl_text_print(report->text, "  %-8s %5zu layers  %s\n", backend->backend.name, layers,
                   backend->device);
}

static void print_memory(const frl_report *report)
{
    frl_text *text = report->text;
    const uint64_t *counters = report->counters;
    frl_text_print(text, "\nmemory\n  arena               %10s  (the most alive at once is %s)\n",
                   frl_size_text(counters[FRL_COUNTER_ARENA]).text,
                   frl_size_text(counters[FRL_COUNTER_LOWER_BOUND]).text);
    for (size_t i = 0; i < report->chapter_count; i++) {
        const frl_plan *plan = report->chapters[i].plan;
        for (size_t j = 0; j < plan->region_count; j++) {
            const frl_region *region = &plan->regions[j];
            if (region->origin == FRL_REGION_BUFFER)
                frl_text_print(text, "    %-8s buffer %-2zu%10s  in stage %zu\n",
                               region->kind->is.name, region->index,
                               frl_size_text(region->bytes).text, i);
        }
    }
    frl_text_print(text, "  inputs and outputs  %10s\n",
                   frl_size_text(counters[FRL_COUNTER_BOUNDARY]).text);
    frl_text_print(text, "  packed weights      %10s\n",
                   frl_size_text(counters[FRL_COUNTER_WEIGHTS]).text);
    frl_text_print(text, "  copied in each run  %10s\n", frl_size_text(report->copied_bytes).text);
}

void frl_explain_text(const frl_report *report)
{
    const frl_network *network = report->runner->network;
    frl_text *text = report->text;
    frl_text_print(text, "%5s  %-8s %-14s %-26s %-24s %s\n", "step", "backend", "layer", "kernel",
                   "output", "model layers");
    for (size_t i = 0; i < report->chapter_count; i++) {
        if (report->chapter_count > 1)
            frl_text_print(text, "stage %zu\n", i);
        FRL_EACH_LAYER (layer, report->chapters[i].plan->graph)
            print_layer(text, &report->chapters[i], layer);
    }
    frl_text_print(text, "\nbackends\n");
    for (size_t i = 0; i < network->backend_count; i++)
        print_backend(report, network->backends[i]);
    frl_text_print(text, "\nedges\n");
    frl_each_edge(report, print_edge);
    print_memory(report);
}
