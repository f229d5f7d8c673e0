/* Runs a model as ExecuteNetwork does, with its outputs as "name: 1 2 3". */
#include <inttypes.h>
#include <stdlib.h>

#include "armnn/job.h"
#include "file.h"
#include "input/batch.h"
#include "output/outputs.h"
#include "output/protect.h"
#include "tensors.h"

/* The screen gets six decimals, as scripts that read it expect, and a file every digit. */
static void write_tensor(const job *work, FILE *stream, const char *name, const frl_tensor *tensor)
{
    frl_type type = frl_tensor_type(tensor);
    bool is_real = frl_type_is_float(type) ||
                   (work->flags.values[ARMNN_DEQUANTISE] && frl_tensor_scale_count(tensor));
    print_lines(stream, name);
    fputs(": ", stream);
    for (size_t i = 0; i < frl_tensor_count(tensor); i++) {
        if (is_real && stream == stdout)
            fprintf(stream, "%f ", tensor_value(tensor, i));
        else if (is_real)
            fprintf(stream, "%.*g ", type == FRL_FLOAT64 ? 17 : 9, tensor_value(tensor, i));
        else if (type == FRL_UINT64)
            fprintf(stream, "%" PRIu64 " ",
                    (uint64_t)frl_load_int(frl_tensor_data(tensor), type, i));
        else
            fprintf(stream, "%" PRId64 " ", frl_load_int(frl_tensor_data(tensor), type, i));
    }
    fputc('\n', stream);
}

static frl_error *save_tensor(const job *work, const char *path, const char *name,
                              const frl_tensor *tensor)
{
    char *text = NULL;
    size_t size = 0;
    FILE *stream = or_exit(open_memstream(&text, &size));
    write_tensor(work, stream, name, tensor);
    bool is_whole = !ferror(stream);
    is_whole &= fclose(stream) == 0;
    frl_error *error = file_write(path, &(contents){or_exit(is_whole ? text : NULL), size});
    free(text);
    return error;
}

static size_t chosen_output_count(const job *work, const session *opened)
{
    size_t named = work->output_names.count;
    return named ? named : frl_graph_output_count(session_graph(opened));
}

static frl_error *report(const job *work, const session *opened, uint64_t iteration)
{
    const frl_graph *graph = session_graph(opened);
    char *const *flags = work->flags.values;
    size_t all = flags[ARMNN_PRINT_INNER] ? frl_network_output_count(opened->network) : 0;
    for (size_t i = frl_graph_output_count(graph); i < all; i++) {
        const frl_tensor *inner = frl_runner_output(opened->runner, i);
        write_tensor(work, stdout, frl_tensor_name(inner), inner);
    }
    size_t count = chosen_output_count(work, opened);
    text_list files = work->output_files;
    for (size_t place = 0; place < count; place++) {
        size_t index = place;
        const char *name = work->output_names.count ? work->output_names.items[place] : NULL;
        TRY(name ? find_port(graph, false, name, &index) : NULL);
        const frl_tensor *output = frl_runner_output(opened->runner, index);
        name = name ? name : frl_tensor_name(output);
        if (!flags[ARMNN_QUIET])
            write_tensor(work, stdout, name, output);
        /* Only what no later run would replace is written. */
        if (files.count && work->iterations - iteration <= files.count / count)
            TRY(save_tensor(work, files.items[(iteration * count + place) % files.count], name,
                            output));
    }
    return flags[ARMNN_SAVE_INNER] && iteration + 1 == work->iterations ? write_results(opened)
                                                                        : NULL;
}

static frl_error *check_outputs(const job *work, const session *opened)
{
    size_t index = 0;
    for (size_t i = 0; i < work->output_names.count; i++)
        TRY(find_port(session_graph(opened), false, work->output_names.items[i], &index));
    size_t count = chosen_output_count(work, opened);
    size_t files = work->output_files.count;
    if (!files || (count && files % count == 0 && files / count <= work->iterations))
        return NULL;
    return bad_usage("-w lists %zu, for %zu output%s and %" PRIu64 " run%s", files, count,
                     count == 1 ? "" : "s", work->iterations, work->iterations == 1 ? "" : "s");
}

frl_error *run_job(session *opened)
{
    job *work = (job *)opened->given;
    text_list *inputs = &work->given.inputs;
    size_t sets = inputs->count ? work->feeds.count / inputs->count : 1;
    TRY(check_outputs(work, opened));
    for (size_t i = 0; i < work->feeds.count; i++)
        protect_file(path_of_input(session_graph(opened), work->feeds.items[i]));
    if (sets > work->iterations)
        note("there are %zu sets of inputs, and without -I %zu not all are used", sets, sets);
    TRY(session_bind(opened));
    if (opened->input_count > inputs->count)
        session_tell_inputs(opened, true);
    TRY(session_plan(opened, frl_runner_acquire));

    for (uint64_t iteration = 0; iteration < work->iterations; iteration++) {
        if (iteration && sets > 1) {
            inputs->items = work->feeds.items + iteration % sets * inputs->count;
            TRY(session_load_inputs(opened));
        }
        double milliseconds = 0;
        TRY(session_run(opened, &milliseconds));
        TRY(report(work, opened, iteration));
        print_line("Inference time: %.2f ms", milliseconds);
        if (work->threshold_ms && milliseconds > work->threshold_ms)
            return frl_error_create(FRL_ERROR_LIMIT, "a run took %g ms, and the threshold is %g ms",
                                    milliseconds, work->threshold_ms);
    }
    return NULL;
}
