/* What ExecuteNetwork's flags ask for, in the terms of the other commands. */
#ifndef CLI_ARMNN_JOB_H
#define CLI_ARMNN_JOB_H

#include "armnn/flags.h"
#include "session.h"

typedef struct job {
    arguments given; /* first, so that a session leads back to the job */
    armnn_flags flags;
    text_list feeds; /* "NAME=FILE", in sets as large as `given.inputs` */
    text_list output_names;
    text_list output_files;
    uint64_t iterations;
    double threshold_ms;
    text_list owned; /* the text that the rest points to */
} job;

/* The index of the input or output that Arm NN would call `name`. */
frl_error *find_port(const frl_graph *graph, bool is_input, const char *name, size_t *index);
/* Runs as often as the job asks, and prints and writes the outputs. */
frl_error *run_job(session *opened);

#endif
