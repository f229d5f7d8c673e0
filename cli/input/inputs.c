#include "input/inputs.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "decoding.h"
#include "random.h"

/* Plain wide integers are mostly indices or masks, for which only 0 and 1 are safe. */
static void fill_random(const frl_tensor *tensor, uint64_t state, array *values)
{
    frl_type type = values->type;
    bool any = type == FRL_INT8 || type == FRL_UINT8 || frl_tensor_scale_count(tensor) > 0;
    for (size_t i = 0; i < values->count; i++) {
        if (frl_type_is_float(type))
            store_rounded(values->data, type, i, random_fraction(&state));
        else
            frl_store_int(values->data, type, i, (int64_t)(random_bits(&state) >> (any ? 1 : 63)));
    }
}

static frl_error *make_random(uint64_t seed, size_t index, input *target)
{
    array *values = &target->values;
    *values = (array){frl_tensor_type(target->tensor), frl_tensor_rank(target->tensor)};
    if (values->rank == FRL_OPEN)
        return bad_input("its rank is open, so give it a file with -i or a shape with --shape");
    bool open = false;
    for (int axis = 0; axis < values->rank; axis++) {
        int64_t size = frl_tensor_dims(target->tensor)[axis];
        open |= size == FRL_OPEN;
        values->dims[axis] = size == FRL_OPEN ? !is_past_length(target->tensor, axis) : size;
    }
    TRY(array_allocate(values));
    if (make_first_step(target->tensor, values) || (open && !values->count)) {
        target->description = format_text("not given, so as in a transformer's first step");
        return NULL;
    }
    target->description =
        format_text("not given, so filled with random values (seed %" PRIu64 ")%s", seed,
                    open ? "; open dimensions are 1 unless --shape says" : "");
    fill_random(target->tensor, random_bits(&seed) + index, values);
    return NULL;
}

static frl_error *take_example(const frl_tensor *example, input *target)
{
    array *values = &target->values;
    *values = (array){frl_tensor_type(example), frl_tensor_rank(example)};
    memcpy(values->dims, frl_tensor_dims(example), (size_t)values->rank * sizeof(int64_t));
    TRY(array_allocate(values));
    memcpy(values->data, frl_tensor_data(example), array_bytes(values));
    target->is_array = true;
    target->description = format_text("not given, so the values saved with the model");
    return NULL;
}

static frl_error *make_up(const input_request *wanted, input *target)
{
    const bool takes_frames = input_takes_frames(wanted->given, target);
    if (takes_frames && !frl_tensor_count(target->tensor))
        return bad_usage("its frames have no size: add one such as 1920x1080 to the option, or "
                         "give a .npy file with -i");
    const frl_tensor *example =
        frl_graph_input_metadata(wanted->graph, target->index, FRL_METADATA_EXAMPLE);
    return example && !takes_frames ? take_example(example, target)
                                    : make_random(wanted->given->seed, target->index, target);
}

/* Both names and paths may hold '=', so the inputs' names decide where to split. */
static input *find_named(const char *word, input *inputs, size_t count)
{
    for (size_t i = 0; i < count; i++) {
        const char *name = frl_tensor_name(inputs[i].tensor);
        if (strncmp(word, name, strlen(name)) == 0 && word[strlen(name)] == '=')
            return &inputs[i];
    }
    return NULL;
}

static frl_error *unknown_name(const frl_network *network, const char *word)
{
    char *name = format_text("%.*s", (int)strcspn(word, "="), word);
    size_t index = 0;
    frl_error *cause = frl_network_find_input(network, name, &index);
    frl_error *error = bad_usage("%s", frl_error_message(cause));
    frl_error_free(cause);
    free(name);
    return error;
}

/* Files without a name go, in order, to the inputs that no file names. */
static frl_error *assign_files(const arguments *given, const frl_network *network, input *inputs)
{
    size_t count = frl_network_input_count(network);
    for (size_t i = 0; i < given->inputs.count; i++) {
        const char *word = given->inputs.items[i];
        input *named = find_named(word, inputs, count);
        if (named && named->path)
            return bad_usage("input '%s' is given twice", frl_tensor_name(named->tensor));
        if (named)
            named->path = word + strlen(frl_tensor_name(named->tensor)) + 1;
        else if (strchr(word, '=') && access(word, F_OK) != 0)
            return unknown_name(network, word);
    }
    if (given->inputs.count > count)
        return bad_usage("%s: the model has %zu input%s, but %zu files were given", given->model,
                         count, count == 1 ? "" : "s", given->inputs.count);
    input *next = inputs;
    for (size_t i = 0; i < given->inputs.count; i++) {
        if (find_named(given->inputs.items[i], inputs, count))
            continue;
        while (next->path)
            next++;
        next->path = given->inputs.items[i];
    }
    return NULL;
}

frl_error *inputs_load(const arguments *given, const frl_model *model, const frl_graph *graph,
                       const frl_network *network, input *inputs)
{
    size_t count = frl_network_input_count(network);
    for (size_t i = 0; i < count; i++)
        inputs[i] = (input){frl_network_input(network, i), i};
    TRY(assign_files(given, network, inputs));

    input_request wanted = {given, model, graph, strcmp(frl_model_format(model), "onnx") == 0};
    for (size_t i = 0; i < count; i++) {
        if (inputs[i].path)
            TRY(input_load_file(&wanted, &inputs[i]));
        else
            TRY(frl_error_wrap(make_up(&wanted, &inputs[i]), "%s: input '%s'", given->model,
                               frl_tensor_name(inputs[i].tensor)));
    }
    if (!wanted.saw_picture && (given->mean.count || given->deviation.count || given->bgr))
        note("--mean, --std and --bgr apply to pictures, and no input is one");
    return NULL;
}
