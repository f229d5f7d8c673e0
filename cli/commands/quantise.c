#include <stdlib.h>
#include <string.h>

#include "commands.h"
#include "output/protect.h"
#include "quantise/copy.h"
#include "quantise/summary.h"
#include "quantise/widths.h"

enum {
    USUAL_BLOCK = 32
};

#define LARGE_ERROR 0.1

typedef struct job {
    session *opened;
    source_model source;
    samples inputs;
    flow graph;
    narrowing weights;
    frl_model *result;
    summary told;
} job;

static size_t bits_named(const char *name)
{
    return !strcmp(name, "int4")      ? 4
           : !strcmp(name, "int8")    ? 8
           : !strcmp(name, "float16") ? 16
                                      : 0;
}

static frl_type ports_named(const char *name)
{
    return !name                    ? FRL_TYPE_UNKNOWN
           : !strcmp(name, "int8")  ? FRL_INT8
           : !strcmp(name, "uint8") ? FRL_UINT8
                                    : FRL_TYPE_UNKNOWN;
}

static frl_error *nothing_to_do(const job *self, const char *advice)
{
    return frl_error_create(FRL_ERROR_UNSUPPORTED, "%s: there is nothing to quantise: %s",
                            self->opened->given->model, advice);
}

static frl_error *quantise_weights(job *self)
{
    const arguments *given = self->opened->given;
    self->weights =
        (narrowing){bits_named(given->weights), given->block ? given->block : USUAL_BLOCK};
    self->told.weights = &self->weights;
    TRY(narrow_model(&self->source, &self->weights, &self->result));
    return self->weights.count
               ? NULL
               : nothing_to_do(self, "no layer has many float weights that the type can hold");
}

static frl_error *quantise_wholly(job *self)
{
    const arguments *given = self->opened->given;
    self->told.graph = &self->graph;
    TRY(flow_create(&self->source, ports_named(given->ports), &self->graph));
    if (!self->graph.product_count)
        return nothing_to_do(self,
                             "no convolution or matrix product with float weights lies outside "
                             "its branches and loops, into which only --weights reaches");
    TRY(choose_ranges(&self->inputs, &self->graph));
    TRY(find_harms(&self->inputs, &self->graph));
    TRY(given->budget > 0 ? meet_budget(&self->inputs, &self->graph, given->budget) : NULL);
    return emit_chosen(&self->graph, &self->result);
}

static frl_error *measure(job *self)
{
    summary *told = &self->told;
    told->bytes[0] = self->source.saved.size;
    TRY(saved_size(self->result, &told->bytes[1]));
    if (!told->inputs)
        return NULL;
    told->errors = allocate(frl_network_output_count(self->opened->network) + 1, sizeof(distance));
    TRY(measure_error(told->inputs, self->result, SIZE_MAX, told->errors, &told->worst));
    return measure_times(told->inputs, self->result, told->milliseconds);
}

static frl_error *perform(job *self)
{
    session *opened = self->opened;
    const arguments *given = opened->given;
    TRY(refuse_frames(given));
    if (session_carries(opened))
        return bad_usage("quantise runs each input from the start, so it takes no option 'carry'");
    TRY(source_open(opened, &self->source));
    if (self->source.is_quantised)
        return bad_input("%s: the model is already quantised; start from its float original",
                         given->model);
    if (given->inputs.count) {
        self->told.inputs = &self->inputs;
        TRY(samples_list(opened, !given->weights, &self->inputs));
    }
    TRY(check_target(given->output));
    if (!opened->network && option_given(given, "signature"))
        TRY(session_create(opened)); /* which checks its name */
    if (frl_model_signature_count(opened->model) > 1)
        note("only the signature '%s' is written; -O signature=NAME chooses",
             frl_model_signature_name(opened->model, session_signature(opened)));
    TRY(given->weights ? quantise_weights(self) : quantise_wholly(self));
    TRY(measure(self));
    TRY(frl_model_save(self->result, given->output));
    summary_tell(opened, &self->told);
    if (self->told.worst > LARGE_ERROR && !given->weights && given->budget == 0)
        note("the error is large: --budget would keep the most harmful layers wide");
    return NULL;
}

static frl_error *quantise(session *opened)
{
    job self = {opened};
    frl_error *error = perform(&self);
    frl_model_free(self.result);
    free(self.told.errors);
    narrowing_free(&self.weights);
    flow_free(&self.graph);
    batch_free(&self.inputs.files);
    source_free(&self.source);
    return error;
}

static frl_error *check_flags(const arguments *given)
{
    if (!given->output)
        return bad_usage("quantise needs a file to write: -o FILE.frl");
    if (has_extension(given->output, " .onnx .tflite .tosa .armnn "))
        return bad_usage("quantise writes Ferrule's own format, so not '%s': name it .frl",
                         given->output);
    if (given->ports && !ports_named(given->ports))
        return bad_usage("--ports takes int8 or uint8, not '%s'", given->ports);
    if (given->weights && !bits_named(given->weights))
        return bad_usage("--weights takes int4, int8 or float16, not '%s'", given->weights);
    if (given->weights && (given->ports || given->budget > 0))
        return bad_usage("--weights leaves every tensor in floats, so it takes no --%s",
                         given->ports ? "ports" : "budget");
    if (given->block && (!given->weights || bits_named(given->weights) == 16))
        return bad_usage("--block goes with --weights int4 or int8");
    if (given->block % 16 || given->block > 1024)
        return bad_usage("--block takes a multiple of 16, up to 1024");
    if (!given->weights && !given->inputs.count)
        return bad_usage(
            "quantise needs inputs to calibrate on, -i FOLDER, or else --weights TYPE");
    return NULL;
}

exit_status command_quantise(const arguments *given)
{
    frl_error *error = check_flags(given);
    return error ? conclude(error) : with_model(given, quantise);
}
