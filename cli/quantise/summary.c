#include "quantise/summary.h"

#include <math.h>
#include <stdlib.h>

#define LEAST_OUTLYING 16

/* A line of the table. */
typedef struct entry {
    const frl_layer *layer;
    const char *type;
    double harm;
    phrase reason; /* for a wide one */
} entry;

static phrase reason_for(const flow *graph, const node *product)
{
    phrase said = {""};
    const double *harms = product->harms;
    const double reads = crest_factor(&input_of(graph, product, 0)->seen);
    const double makes = crest_factor(&product->result->seen);
    if (product->width == WIDTH_INT8)
        return said;
    if (harms[WIDTH_INT16] * 2 > harms[WIDTH_INT8])
        snprintf(said.text, sizeof said.text,
                 "its weights lose too much as bytes: in int16 its harm is still %.3g%%",
                 100 * harms[WIDTH_INT16]);
    else if (fmax(reads, makes) < LEAST_OUTLYING)
        snprintf(said.text, sizeof said.text,
                 "its input or output needs more than 256 steps: in int16 its harm is %.3g%%",
                 100 * harms[WIDTH_INT16]);
    else
        snprintf(said.text, sizeof said.text,
                 "its %s reaches %.0f times its typical size; in int16 its harm is %.3g%%",
                 reads >= makes ? "input" : "output", fmax(reads, makes), 100 * harms[WIDTH_INT16]);
    return said;
}

static size_t list_entries(const summary *result, entry **entries)
{
    static const char *const widths[] = {"", "int8", "int16", "float32"};
    const size_t count = result->graph ? result->graph->product_count : result->weights->count;
    *entries = allocate(count + 1, sizeof **entries);
    for (size_t i = 0; result->graph && i < count; i++) {
        const node *product = result->graph->products[i];
        (*entries)[i] = (entry){product->layer, widths[product->width], product->harms[WIDTH_INT8],
                                reason_for(result->graph, product)};
    }
    for (size_t i = 0; !result->graph && i < count; i++) {
        const narrow_weights *each = &result->weights->items[i];
        const char *type = each->bits == 16 ? "float16" : each->bits == 8 ? "int8" : "int4";
        (*entries)[i] = (entry){each->layer, type, each->error};
    }
    return count;
}

static void print_summary(const session *opened, const summary *result, const entry *entries,
                          size_t count)
{
    print_line("%9s  %-8s %s", result->graph ? "harm" : "rounding", "type", "layer");
    for (const entry *each = entries; each < entries + count; each++)
        print_line("%8.3f%%  %-8s %s", 100 * each->harm, each->type,
                   layer_phrase(each->layer).text);
    putchar('\n');
    for (const entry *each = entries; each < entries + count; each++) {
        if (*each->reason.text)
            print_line("kept       %s in %s: %s", layer_phrase(each->layer).text, each->type,
                       each->reason.text);
    }
    print_line("size       %s, from %s", size_phrase(result->bytes[1]).text,
               size_phrase(result->bytes[0]).text);
    if (result->inputs) {
        const double *times = result->milliseconds;
        print_line("inputs     %zu to calibrate, and %zu held back to measure on",
                   result->inputs->files.runs - result->inputs->held_back,
                   result->inputs->held_back);
        distances_print(result->errors, frl_network_output_count(opened->network), opened->runner);
        print_line("time       %s, from %s: %.2f times the speed", time_phrase(times[1]).text,
                   time_phrase(times[0]).text, times[0] / times[1]);
        session_print_backends(opened);
    } else {
        print_line("error      not measured, nor the speed: give inputs with -i");
    }
    session_tell_written(opened, "saved");
}

static void write_entry(frl_json *out, const summary *result, const entry *each)
{
    const bool has_origin = frl_layer_origin_count(each->layer);
    frl_json_object(out, NULL);
    frl_json_string(out, "name", has_origin ? frl_layer_origin_name(each->layer, 0) : "");
    frl_json_string(out, "dtype", each->type);
    frl_json_real(out, result->graph ? "harm" : "rounding", each->harm);
    frl_json_string(out, "kept_because", *each->reason.text ? each->reason.text : NULL);
    frl_json_end(out);
}

static void write_summary(const session *opened, const summary *result, const entry *entries,
                          size_t count)
{
    frl_json out = json_on_stdout();
    frl_json_object(&out, NULL);
    frl_json_string(&out, "model", opened->given->model);
    frl_json_string(&out, "file", opened->given->output);
    frl_json_unsigned(&out, "bytes_before", result->bytes[0]);
    frl_json_unsigned(&out, "bytes_after", result->bytes[1]);
    if (result->inputs) {
        frl_json_unsigned(&out, "calibrated",
                          result->inputs->files.runs - result->inputs->held_back);
        frl_json_unsigned(&out, "held_back", result->inputs->held_back);
        frl_json_real(&out, "ms_before", result->milliseconds[0]);
        frl_json_real(&out, "ms_after", result->milliseconds[1]);
        frl_json_real(&out, "error", result->worst);
        distances_write(&out, result->errors, frl_network_output_count(opened->network),
                        opened->runner);
    }
    frl_json_array(&out, "layers");
    for (size_t i = 0; i < count; i++)
        write_entry(&out, result, &entries[i]);
    frl_json_end(&out);
    frl_json_end(&out);
}

void summary_tell(const session *opened, const summary *result)
{
    entry *entries = NULL;
    const size_t count = list_entries(result, &entries);
    (opened->given->json ? write_summary : print_summary)(opened, result, entries, count);
    free(entries);
}
