#include <ferrule/inspect.h>
#include <math.h>
#include <stdlib.h>

#include "commands.h"
#include "output/model_summary.h"
#include "session.h"
#include "tensors.h"

static size_t port_count(const session *opened, size_t signature, bool outputs)
{
    const frl_graph *graph = frl_model_graph(opened->model, signature);
    return outputs ? frl_graph_output_count(graph) : frl_graph_input_count(graph);
}

/* The network knows shapes that the file does not state. */
static const frl_tensor *port(const session *opened, size_t signature, bool outputs, size_t index)
{
    if (opened->network && signature == session_signature(opened))
        return (outputs ? frl_network_output : frl_network_input)(opened->network, index);
    return (outputs ? frl_graph_output : frl_graph_input)(frl_model_graph(opened->model, signature),
                                                          index);
}

/* NaN if they depend on shapes that are left open. */
static double count_macs(const session *opened)
{
    frl_runner *runner = NULL;
    if (!opened->network)
        return NAN;
    frl_error *error = frl_runner_create(opened->network, &runner);
    error = error ? error : frl_runner_prepare(runner);
    bool is_known = !error;
    for (size_t i = 0; is_known && i < frl_network_output_count(opened->network); i++)
        is_known = frl_tensor_rank(frl_runner_output(runner, i)) != FRL_OPEN;
    const double macs = is_known ? (double)frl_runner_macs(runner) : NAN;
    frl_error_free(error);
    frl_runner_free(runner);
    return macs;
}

static void print_macs(double macs)
{
    if (isnan(macs))
        print_line("MACs       depend on the inputs; --shape fixes a shape");
    else if (macs < 1e6)
        print_line("MACs       %.0f", macs);
    else
        print_line("MACs       %.2f %s", macs / (macs < 1e9 ? 1e6 : 1e9), macs < 1e9 ? "M" : "G");
}

static void print_signature(const session *opened, size_t signature)
{
    const frl_model *model = opened->model;
    if (frl_model_signature_count(model) > 1 || *frl_model_signature_name(model, signature))
        print_line("signature  '%s'", frl_model_signature_name(model, signature));
    for (int outputs = 0; outputs < 2; outputs++) {
        for (size_t i = 0; i < port_count(opened, signature, outputs); i++)
            tensor_print(outputs ? "output" : "input", port(opened, signature, outputs, i));
    }
    size_t states = frl_graph_state_count(frl_model_graph(model, signature));
    if (states > 0)
        print_line("state      %zu tensors, kept from run to run", states);
}

static void print_info(const session *opened, const model_summary *parts, const char *problem)
{
    print_line("model      %s", opened->given->model);
    print_line("format     %s", frl_model_format(opened->model));
    for (size_t i = 0; i < frl_model_signature_count(opened->model); i++)
        print_signature(opened, i);
    print_line("weights    %s", size_phrase(parts->weight_bytes).text);
    if (!problem)
        print_macs(count_macs(opened));
    print_line("operators  %zu", parts->total);
    for (size_t i = 0; i < parts->kinds; i++) {
        const operator_count *entry = &parts->operators[i];
        if (entry->unsupported > 0)
            print_line("%10zu %s (%zu unsupported: %s)", entry->count, entry->name,
                       entry->unsupported, entry->reason);
        else
            print_line("%10zu %s", entry->count, entry->name);
    }
    if (problem) {
        fputs("cannot run ", stdout);
        print_lines(stdout, problem);
        putchar('\n');
    } else {
        session_print_backends(opened);
    }
}

static void write_interface(frl_json *out, const session *opened, size_t signature)
{
    for (int outputs = 0; outputs < 2; outputs++) {
        frl_json_array(out, outputs ? "outputs" : "inputs");
        for (size_t i = 0; i < port_count(opened, signature, outputs); i++) {
            const frl_tensor *tensor = port(opened, signature, outputs, i);
            tensor_begin_json(out, tensor, frl_tensor_rank(tensor), frl_tensor_dims(tensor));
            frl_json_end(out);
        }
        frl_json_end(out);
    }
    frl_json_integer(out, "state_count",
                     (int64_t)frl_graph_state_count(frl_model_graph(opened->model, signature)));
}

static void write_operators(frl_json *out, const model_summary *parts)
{
    frl_json_object(out, "operators");
    for (size_t i = 0; i < parts->kinds; i++)
        frl_json_integer(out, parts->operators[i].name, (int64_t)parts->operators[i].count);
    frl_json_end(out);
    frl_json_array(out, "unsupported");
    for (size_t i = 0; i < parts->kinds; i++) {
        if (parts->operators[i].unsupported == 0)
            continue;
        frl_json_object(out, NULL);
        frl_json_string(out, "operator", parts->operators[i].name);
        frl_json_integer(out, "count", (int64_t)parts->operators[i].unsupported);
        frl_json_string(out, "reason", parts->operators[i].reason);
        frl_json_end(out);
    }
    frl_json_end(out);
}

static void write_info(const session *opened, const model_summary *parts, const char *problem)
{
    frl_json out = json_on_stdout();
    frl_json_object(&out, NULL);
    frl_json_string(&out, "model", opened->given->model);
    frl_json_string(&out, "format", frl_model_format(opened->model));
    write_interface(&out, opened, session_signature(opened));
    frl_json_array(&out, "signatures");
    for (size_t i = 0; i < frl_model_signature_count(opened->model); i++) {
        frl_json_object(&out, NULL);
        frl_json_string(&out, "name", frl_model_signature_name(opened->model, i));
        write_interface(&out, opened, i);
        frl_json_end(&out);
    }
    frl_json_end(&out);
    frl_json_integer(&out, "weight_bytes", (int64_t)parts->weight_bytes);
    frl_json_real(&out, "macs", count_macs(opened));
    write_operators(&out, parts);
    frl_json_string(&out, "problem", problem);
    frl_json_end(&out);
}

/* That the backends cannot run the model is one more fact about it; that it is damaged is not. */
static frl_error *info(session *opened)
{
    frl_error *error = frl_network_create(opened->model, opened->options, &opened->network);
    if (error && frl_error_code(error) != FRL_ERROR_UNSUPPORTED)
        return error;
    model_summary parts = summarise_model(opened->model);
    const char *problem = error ? frl_error_message(error) : NULL;
    if (opened->given->json)
        write_info(opened, &parts, problem);
    else
        print_info(opened, &parts, problem);
    free(parts.operators);
    frl_error_free(error);
    return NULL;
}

exit_status command_info(const arguments *given)
{
    return with_model(given, info);
}
