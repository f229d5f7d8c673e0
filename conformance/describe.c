#include <inttypes.h>
#include <stdlib.h>

#include "recipe.h"
#include "tensors.h"

enum {
    MOST_VALUES_SHOWN = 12,
};

/* The words for attributes whose values are enumerations. */
static const struct {
    frl_attr attr;
    const char *names[8];
} enumerations[] = {
    {FRL_ATTR_ROUNDING, {NULL, "float", "single", "double"}},
    {FRL_ATTR_PADDING, {"explicit", "same", "same_leading"}},
    {FRL_ATTR_BORDER, {"constant", "reflect", "symmetric", "edge", "wrap"}},
    {FRL_ATTR_INTERPOLATION, {"nearest", "linear", "cubic"}},
    {FRL_ATTR_NEAREST, {"floor", "ceil", "half_down", "half_up"}},
    {FRL_ATTR_COORDINATES,
     {"asymmetric", "half_pixel", "align_corners", "half_pixel_or_0", "half_pixel_centred",
      "pixel_centre", "region"}},
};

static const char *value_name(frl_attr attr, int64_t value)
{
    if (attr == FRL_ATTR_FUNCTION)
        return frl_function_name((frl_function)value);
    for (size_t i = 0; i < COUNT_OF(enumerations); i++) {
        if (enumerations[i].attr == attr && (uint64_t)value < COUNT_OF(enumerations[i].names))
            return enumerations[i].names[value];
    }
    return NULL;
}

static void describe_attribute(char **text, const frl_layer *layer, frl_attr attr)
{
    size_t count = 0;
    append_text(text, " %s=", frl_attr_name(attr));
    const int64_t *ints = frl_layer_ints(layer, attr, &count);
    for (size_t i = 0; i < count; i++) {
        if (value_name(attr, ints[i]))
            append_text(text, "%s", value_name(attr, ints[i]));
        else
            append_text(text, "%s%" PRId64, i ? "," : "", ints[i]);
    }
    const double *floats = frl_layer_floats(layer, attr, &count);
    for (size_t i = 0; i < count; i++)
        append_text(text, "%s%g", i ? "," : "", floats[i]);
}

static void describe_tensor(char **text, const frl_tensor *tensor, const void *data)
{
    frl_type type = frl_tensor_type(tensor);
    size_t count = frl_tensor_count(tensor);
    append_text(text,
                "%s%s:", shape_phrase(type, frl_tensor_rank(tensor), frl_tensor_dims(tensor)).text,
                scale_phrase(tensor).text);
    for (size_t i = 0; data && i < count && i < MOST_VALUES_SHOWN; i++)
        append_text(text, " %g", frl_load_float(data, type, i));
    append_text(text, "%s\n", count > MOST_VALUES_SHOWN ? " ..." : "");
}

static size_t place_of(const frl_graph *graph, const frl_layer *wanted)
{
    size_t place = 0;
    for (const frl_layer *layer = frl_graph_first_layer(graph); layer != wanted;
         layer = frl_layer_next(layer))
        place++;
    return place;
}

static void describe_layer(char **text, const frl_graph *graph, const frl_layer *layer)
{
    size_t place = place_of(graph, layer);
    char *call = format_text("t%zu = %s(", place, frl_op_name(frl_layer_op(layer)));
    for (size_t i = 0; i < frl_layer_input_count(layer); i++) {
        const frl_tensor *input = frl_layer_input(layer, i);
        append_text(&call, "%s", i ? ", " : "");
        if (input && frl_tensor_is_constant(input)) {
            append_text(&call, "c%zu_%zu", place, i);
            append_text(text, "c%zu_%zu = constant ", place, i);
            describe_tensor(text, input, frl_tensor_data(input));
        } else if (input && frl_tensor_producer(input)) {
            append_text(&call, "t%zu", place_of(graph, frl_tensor_producer(input)));
        } else {
            append_text(&call, "%s", input ? frl_tensor_name(input) : "none");
        }
    }
    append_text(text, "%s)", call);
    free(call);
    for (frl_attr attr = 1; frl_attr_name(attr); attr++) {
        if (frl_layer_has(layer, attr))
            describe_attribute(text, layer, attr);
    }
    const frl_tensor *output = frl_layer_output(layer, 0);
    append_text(text, " -> %s%s\n", frl_type_name(frl_tensor_type(output)),
                scale_phrase(output).text);
}

char *recipe_describe(const recipe *steps)
{
    recipe copy = *steps;
    built_case built;
    frl_error_free(recipe_build(&copy, &built));
    char *text = format_text("%s", "");
    const frl_graph *graph = built.model ? frl_model_graph(built.model, 0) : NULL;
    for (size_t i = 0; graph && i < built.input_count; i++) {
        append_text(&text, "x%zu = input ", i);
        describe_tensor(&text, frl_graph_input(graph, i), built.inputs[i].data);
    }
    for (const frl_layer *layer = graph ? frl_graph_first_layer(graph) : NULL; layer;
         layer = frl_layer_next(layer))
        describe_layer(&text, graph, layer);
    if (built.twice)
        append_text(&text, "(the layer is there twice, in case it changes its inputs)\n");
    case_free(&built);
    return text;
}
