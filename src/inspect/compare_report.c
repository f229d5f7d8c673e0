/* A comparison as text, or as JSON, whose keys docs/debugging.md describes. */
#include <math.h>

#include "inspect/comparison.h"
#include "inspect/explain.h"

enum {
    MOST_NAMED = 12,
    MOST_ROWS = 10,
};

static const frl_origin *origin_of(const frl_layer *layer)
{
    return layer->origins.count ? layer->origins.items[0] : NULL;
}

/* NULL if it is the same as the one before, as where one operator became several layers. */
static const frl_origin *link_of(const frl_difference *row, size_t index)
{
    const frl_origin *origin = origin_of(row->chain[index]);
    return index && origin_of(row->chain[index - 1]) == origin ? NULL : origin;
}

static size_t count_links(const frl_difference *row)
{
    size_t count = 0;
    for (size_t i = 0; i < row->chain_length; i++)
        count += link_of(row, i) != NULL;
    return count;
}

/* ---- Text ---- */

static frl_line label_of(const frl_origin *origin)
{
    return frl_one_line(frl_layer_label_of((frl_origins){origin != NULL, &origin}).text);
}

static void print_gap(frl_text *text, const frl_gap *gap)
{
    if (gap->has_other_shape)
        frl_text_print(text, "%11sthe shapes differ: %s, not %s\n", "",
                       FRL_SHAPE_OF(gap->shapes[0]), FRL_SHAPE_OF(gap->shapes[1]));
    else if (gap->differing)
        frl_text_print(text, "%11s%zu of %zu values differ, most at element %zu: %s, not %s\n", "",
                       gap->differing, gap->count, gap->worst, frl_digits(gap->got, 9).text,
                       frl_digits(gap->wanted, 9).text);
}

static void print_output(frl_text *text, const frl_row *row)
{
    const char *verdict = row->is.departs ? "above" : "within";
    bool is_excused = !row->is.departs && !(row->is.error <= row->is.tolerance);
    frl_text_print(text, "output     '%s': ", frl_one_line(row->is.tensor).text);
    if (row->is.error == 0)
        frl_text_print(text, "the same\n");
    else if (is_excused || row->is_unsteady)
        frl_text_print(text, "error %s%s\n", frl_digits(row->is.error, 2).text,
                       is_excused ? ", grown from rounding that changed a discrete result" : "");
    else
        frl_text_print(text, "error %s, %s %s\n", frl_digits(row->is.error, 2).text, verdict,
                       frl_digits(row->is.tolerance, 6).text);
    if (row->is.departs)
        print_gap(text, &row->gap);
    if (row->is_unsteady)
        frl_text_print(text, "%11sit changes when the steps run one at a time, as with a race\n",
                       "");
}

static void print_row(frl_text *text, const frl_difference *row)
{
    size_t links = count_links(row);
    frl_text_print(text, "  %c %9s %9s  %-8s %s", row->departs ? '*' : ' ',
                   frl_digits(row->own_error, 2).text, frl_digits(row->error, 2).text, row->backend,
                   label_of(origin_of(row->layer)).text);
    frl_text_print(text, links > 1 ? " and %zu more\n" : "\n", links - 1);
}

/* Those that differ, and the ones on either side of the first; or else the one that adds most. */
static void print_rows(frl_text *text, const frl_comparison *self, const frl_row *first)
{
    const frl_row *largest = self->layers;
    size_t differing = 0;
    for (const frl_row *row = self->layers; row < self->layers + self->layer_count; row++) {
        differing += row->is.departs;
        largest = row->is.own_error > largest->is.own_error ? row : largest;
    }
    frl_text_print(text, "layers     %zu compared, of which %zu differ%s\n", self->layer_count,
                   differing, differing == 1 ? "s" : "");
    if (!first && largest->is.own_error == 0)
        return;
    frl_text_print(text, "  local error     total  backend  %s\n",
                   first ? "layer" : "the layer that adds most");
    size_t shown = 0;
    for (const frl_row *row = self->layers; row < self->layers + self->layer_count; row++) {
        bool is_near = first ? row + 1 >= first && row <= first + 1 : row == largest;
        if ((row->is.departs || is_near) && shown++ < MOST_ROWS)
            print_row(text, &row->is);
    }
    if (shown > MOST_ROWS)
        frl_text_print(text, "    and %zu more\n", shown - MOST_ROWS);
}

static void print_first(frl_text *text, const frl_row *row)
{
    size_t links = count_links(&row->is);
    frl_text_print(text, "first      %s", label_of(origin_of(row->is.layer)).text);
    if (*row->is.backend)
        frl_text_print(text, ", on %s (%s)", row->is.backend, frl_one_line(row->is.kernel).text);
    frl_text_print(text, "\n%11sfrom the same inputs its error is %s, above %s\n", "",
                   frl_digits(row->is.own_error, 2).text, frl_digits(row->is.tolerance, 6).text);
    print_gap(text, &row->gap);
    if (links < 2)
        return;
    frl_text_print(text, "%11sthe fault lies in this chain of %zu layers:\n", "", links);
    for (size_t i = 0, named = 0; i < row->is.chain_length && named < MOST_NAMED; i++) {
        const frl_origin *origin = link_of(&row->is, i);
        named += origin != NULL;
        if (origin)
            frl_text_print(text, "%13s%s\n", "", label_of(origin).text);
    }
    if (links > MOST_NAMED)
        frl_text_print(text, "%13sand %zu more\n", "", links - MOST_NAMED);
}

static void print_first_seen(frl_text *text, const char *what, frl_first_seen place)
{
    if (place.input)
        frl_text_print(text, "%-10s first in input '%s'\n", what, frl_one_line(place.input).text);
    else if (place.found)
        frl_text_print(text, "%-10s first from %s\n", what, label_of(place.origin).text);
}

static void print_comparison(frl_text *text, const frl_comparison *self)
{
    const frl_row *first = (const frl_row *)frl_comparison_first(self);
    frl_text_print(text, "against    %s\n", self->against ? self->against : "the expected values");
    for (size_t i = 0; i < self->output_count; i++)
        print_output(text, &self->outputs[i]);
    if (self->layer_count)
        print_rows(text, self, first);
    if (first)
        print_first(text, first);
    print_first_seen(text, "infinity", self->infinity);
    print_first_seen(text, "NaN", self->nan);
    frl_text_print(text, "result     %s\n",
                   frl_comparison_differs(self) ? "they differ" : "they agree");
}

/* ---- JSON ---- */

static void put_row(frl_json *json, const char *key, const frl_row *row)
{
    if (!row) {
        frl_json_string(json, key, NULL);
        return;
    }
    frl_json_object(json, key);
    frl_json_string(json, "tensor", row->is.tensor);
    frl_json_real(json, "error", row->is.error);
    frl_json_real(json, "tolerance", row->is.tolerance);
    frl_json_flag(json, "departs", row->is.departs);
    frl_json_unsigned(json, "count", row->gap.count);
    frl_json_unsigned(json, "differing", row->gap.differing);
    frl_json_real(json, "largest_difference", row->gap.has_other_shape ? NAN : row->gap.most_steps);
    if (row->is.layer) {
        frl_json_real(json, "own_error", row->is.own_error);
        frl_json_origin(json, "layer", origin_of(row->is.layer));
        frl_json_string(json, "backend", row->is.backend);
        frl_json_string(json, "kernel", row->is.kernel);
        frl_json_array(json, "chain");
        for (size_t i = 0; i < row->is.chain_length; i++) {
            if (link_of(&row->is, i))
                frl_json_origin(json, NULL, link_of(&row->is, i));
        }
        frl_json_end(json);
    } else {
        frl_json_flag(json, "unsteady", row->is_unsteady);
    }
    frl_json_end(json);
}

static void put_rows(frl_json *json, const char *key, size_t count, const frl_row *rows)
{
    frl_json_array(json, key);
    for (size_t i = 0; i < count; i++)
        put_row(json, NULL, &rows[i]);
    frl_json_end(json);
}

static void put_first_seen(frl_json *json, const char *key, frl_first_seen place)
{
    if (!place.found) {
        frl_json_string(json, key, NULL);
        return;
    }
    frl_json_object(json, key);
    frl_json_origin(json, "layer", place.origin);
    frl_json_string(json, "input", place.input);
    frl_json_end(json);
}

static void put_comparison(frl_json *json, const frl_comparison *self)
{
    frl_json_object(json, NULL);
    frl_json_network(json, self->runner->network);
    frl_json_string(json, "against", self->against);
    frl_json_flag(json, "differs", frl_comparison_differs(self));
    put_row(json, "first", (const frl_row *)frl_comparison_first(self));
    put_first_seen(json, "first_nan", self->nan);
    put_first_seen(json, "first_infinity", self->infinity);
    put_rows(json, "outputs", self->output_count, self->outputs);
    put_rows(json, "layers", self->layer_count, self->layers);
    frl_json_end(json);
}

frl_error *frl_comparison_report(const frl_comparison *comparison, frl_report_format format,
                                 frl_write_fn *write, void *user)
{
    if (format != FRL_REPORT_TEXT && format != FRL_REPORT_JSON)
        return frl_error_create(FRL_ERROR_ARGUMENT, "a comparison has no report in format %d",
                                format);
    frl_text text = {.allocator = comparison->runner->network->allocator};
    frl_json json = frl_json_into(&text);
    if (format == FRL_REPORT_JSON)
        put_comparison(&json, comparison);
    else
        print_comparison(&text, comparison);
    return frl_text_deliver(&text, write, user);
}
