/* A model, opened and made ready to run as the flags ask. */
#ifndef CLI_SESSION_H
#define CLI_SESSION_H

#include "input/inputs.h"
#include "output/fallbacks.h"
#include "support/json.h"

struct batch;

typedef struct session {
    const arguments *given;
    frl_options *options;
    frl_model *model;
    frl_network *network;
    frl_runner *runner;
    input *inputs;
    size_t input_count;
    double load_ms;
    double prepare_ms;
    bool found_difference;
    fallbacks on_ref; /* of the runs that went through fallbacks_run */
} session;

frl_error *option_from_pair(frl_options *options, const char *pair);
/* Everything but --shape, which needs the model. Free the options also after an error. */
frl_error *options_from_flags(const arguments *given, frl_options **options);

/* Start the session with `given`, and close it also after an error. */
frl_error *session_open(session *opened);
void session_close(session *opened);
/* Opens the model, calls `work`, closes everything, and reports any error. */
exit_status with_model(const arguments *given, frl_error *(*work)(session *opened));
/* The index of the one that the options choose. */
size_t session_signature(const session *opened);
const frl_graph *session_graph(const session *opened);
/* Whether an option carries state, so that a folder's files are one stream. */
bool session_carries(const session *opened);
/* Creates the network and a runner. */
frl_error *session_create(session *opened);
/* Does that if need be, and binds the inputs that the flags now name, from the initial state. */
frl_error *session_bind(session *opened);
/* The same with the files of one of the batch's runs. */
frl_error *session_bind_run(session *opened, const struct batch *files, size_t run);
/* Only binds them, so the state stays. */
frl_error *session_load_inputs(session *opened);
/* Whether a picture or a random input decided a size that the model leaves open. */
bool session_chose_sizes(const session *opened);
/* Calls frl_runner_prepare or frl_runner_acquire. */
frl_error *session_plan(session *opened, frl_error *(*plan)(frl_runner *runner));
/* Binds, tells of the inputs, plans, and takes the working memory. */
frl_error *session_start(session *opened);
frl_error *session_run(session *opened, double *milliseconds);
/* Empties a carried cache, since the same inputs fit only its first length. */
void session_start_over(const session *opened);
/* Does that, and runs. */
frl_error *session_run_again(session *opened, double *milliseconds);

/* Says where the inputs came from: on stdout, or as notes where that is taken. */
void session_tell_inputs(const session *opened, bool as_notes);
/* Reports the file of -o, after a word such as "saved". */
void session_tell_written(const session *opened, const char *verb);
/* Tells of the backends and their devices. */
void session_print_backends(const session *opened);
/* Opens the document, and writes the model, backends and inputs. */
void session_begin_json(const session *opened, frl_json *out);

uint64_t peak_resident_bytes(void);
void session_print_memory(const session *opened, uint64_t peak_bytes);
/* Writes the peak and the counters. */
void session_write_memory(const session *opened, uint64_t peak_bytes, frl_json *out);

#endif
