/* Runs. Any number of threads may run one session, so each borrows a worker for the call. Inputs
 * are read, and outputs written, where they lie. */
#include <inttypes.h>
#include <stdio.h>

#include "ort.h"

typedef struct input_port {
    const OrtValue *given; /* during a run */
    size_t rank;           /* as it was last given */
    int64_t dims[FRL_MAX_RANK];
} input_port;

typedef struct output_port {
    bool is_planned; /* the inputs' shapes decide its own, so a run can write it in place */
    /* During a run. */
    bool is_wanted;
    bool is_bound; /* otherwise it is copied afterwards */
    OrtValue *given;
    /* The last value that was made for it. Once the caller has released that, it is filled again,
     * so that a warm run allocates nothing. */
    OrtValue *own;
} output_port;

struct ort_worker {
    ort_worker *next;
    frl_runner *runner;
    bool is_planned;
    size_t input_count;
    size_t output_count;
    input_port *inputs;
    output_port *outputs;
};

typedef struct request {
    OrtSession *session;
    const OrtRunOptions *options;
    const char *const *input_names;
    const OrtValue *const *inputs;
    size_t input_count;
    const char *const *output_names;
    size_t output_count;
    OrtValue **outputs; /* NULL where the run is to make the value */
} request;

/* ---- Workers ---- */

void ort_workers_free(ort_worker *workers)
{
    for (ort_worker *next = NULL; workers; workers = next) {
        next = workers->next;
        frl_runner_free(workers->runner);
        for (size_t i = 0; workers->outputs && i < workers->output_count; i++)
            ort_ReleaseValue(workers->outputs[i].own);
        free(workers->inputs);
        free(workers->outputs);
        free(workers);
    }
}

static OrtStatus *create_worker(frl_network *network, ort_worker **out)
{
    ort_worker *worker = calloc(1, sizeof *worker);
    if (!worker)
        return ort_out_of_memory();
    worker->input_count = frl_network_input_count(network);
    worker->output_count = frl_network_output_count(network);
    worker->inputs = calloc(worker->input_count + 1, sizeof *worker->inputs);
    worker->outputs = calloc(worker->output_count + 1, sizeof *worker->outputs);
    frl_error *error = worker->inputs && worker->outputs
                           ? frl_runner_create(network, &worker->runner)
                           : frl_out_of_memory();
    if (error)
        ort_workers_free(worker);
    else
        *out = worker;
    return ort_status_of(error);
}

/* ---- Matching the request to the ports ---- */

typedef const frl_tensor *port_fn(const frl_network *network, size_t index);
typedef frl_error *find_fn(const frl_network *network, const char *name, size_t *index);

/* Most programs give the ports in the model's order, so `*index` starts as a guess. */
static OrtStatus *find_port(const frl_network *network, port_fn *port_at, find_fn *find,
                            const char *name, size_t *index)
{
    if (!name)
        return ort_fail(ORT_INVALID_ARGUMENT, "the name of an input or output is NULL");
    const frl_tensor *guess = port_at(network, *index);
    if (guess && strcmp(frl_tensor_name(guess), name) == 0)
        return NULL;
    return ort_status_of(find(network, name, index));
}

static OrtStatus *find_output(const request *asked, size_t place, size_t *index)
{
    *index = place;
    return find_port(asked->session->network, frl_network_output, frl_network_find_output,
                     asked->output_names[place], index);
}

/* ONNX Runtime does not check the shape that is given for a scalar, and programs rely on that. */
static size_t rank_for(const frl_tensor *port, const OrtValue *given)
{
    const bool is_single = given->bytes == frl_type_size(ort_to_type(given->type));
    return is_single && frl_tensor_rank(port) == 0 ? 0 : given->rank;
}

static OrtStatus *match_inputs(ort_worker *worker, const request *asked)
{
    const frl_network *network = asked->session->network;
    for (size_t i = 0; i < worker->input_count; i++)
        worker->inputs[i].given = NULL;
    for (size_t place = 0; place < asked->input_count; place++) {
        size_t index = place;
        ORT_TRY(find_port(network, frl_network_input, frl_network_find_input,
                          asked->input_names[place], &index));
        worker->inputs[index].given = asked->inputs[place];
    }
    for (size_t i = 0; i < worker->input_count; i++) {
        input_port *input = &worker->inputs[i];
        const frl_tensor *port = frl_network_input(network, i);
        if (!input->given || input->given->rank > FRL_MAX_RANK)
            return ort_fail(ORT_INVALID_ARGUMENT, "input '%s' has %s", frl_tensor_name(port),
                            input->given ? "too many axes" : "not been given a value");
        const size_t rank = rank_for(port, input->given);
        const size_t bytes = rank * sizeof *input->dims;
        if (input->rank == rank && memcmp(input->dims, input->given->dims, bytes) == 0)
            continue;
        input->rank = rank;
        memcpy(input->dims, input->given->dims, bytes);
        worker->is_planned = false;
    }
    return NULL;
}

static OrtStatus *match_outputs(ort_worker *worker, const request *asked)
{
    for (size_t i = 0; i < worker->output_count; i++) {
        worker->outputs[i].is_wanted = false;
        worker->outputs[i].given = NULL;
    }
    for (size_t place = 0; place < asked->output_count; place++) {
        size_t index = 0;
        ORT_TRY(find_output(asked, place, &index));
        output_port *output = &worker->outputs[index];
        if (output->is_wanted && (output->given || asked->outputs[place]))
            return ort_fail(ORT_INVALID_ARGUMENT, "output '%s' is asked for twice",
                            asked->output_names[place]);
        output->is_wanted = true;
        output->given = asked->outputs[place];
    }
    return NULL;
}

/* ---- Running ---- */

/* The inputs have no values here, so an output's shape is known only if it holds for all values. */
static frl_error *plan(ort_worker *worker)
{
    for (size_t i = 0; i < worker->input_count; i++) {
        const input_port *input = &worker->inputs[i];
        FRL_TRY(frl_runner_set_shape(worker->runner, i, (int)input->rank, input->dims));
    }
    for (size_t i = 0; i < worker->output_count; i++)
        FRL_TRY(frl_runner_bind_output(worker->runner, i, NULL, 0));
    FRL_TRY(frl_runner_prepare(worker->runner));
    for (size_t i = 0; i < worker->output_count; i++)
        worker->outputs[i].is_planned =
            frl_tensor_rank(frl_runner_output(worker->runner, i)) != FRL_OPEN;
    worker->is_planned = true;
    return NULL;
}

static OrtStatus *wrong_output(const frl_tensor *result)
{
    char shape[FRL_MAX_RANK * sizeof ", -9223372036854775808"] = "";
    for (int axis = 0, length = 0; axis < frl_tensor_rank(result); axis++)
        length += snprintf(shape + length, sizeof shape - (size_t)length, "%s%" PRId64,
                           axis ? ", " : "", frl_tensor_dims(result)[axis]);
    return ort_fail(ORT_INVALID_ARGUMENT, "output '%s' is %s [%s], unlike the value given for it",
                    frl_tensor_name(result), frl_type_name(frl_tensor_type(result)), shape);
}

/* The value that is to hold a result of this type and shape. */
static OrtStatus *choose_value(output_port *output, const frl_tensor *result, OrtValue **value)
{
    *value = output->given;
    if (output->given)
        return ort_value_is_like(output->given, result) ? NULL : wrong_output(result);
    if (!output->own || output->own->holders > 1 || !ort_value_is_like(output->own, result)) {
        ort_ReleaseValue(output->own);
        output->own = NULL;
        ORT_TRY(ort_value_create_like(result, &output->own));
    }
    *value = output->own;
    return NULL;
}

/* The runner itself allows only an output that starts where an input does. */
static bool overlaps_input(const ort_worker *worker, const OrtValue *value)
{
    for (size_t i = 0; value && i < worker->input_count; i++) {
        const OrtValue *input = worker->inputs[i].given;
        const uintptr_t distance = (uintptr_t)value->data - (uintptr_t)input->data;
        if (distance && (distance < input->bytes || -distance < value->bytes))
            return true;
    }
    return false;
}

static OrtStatus *bind(ort_worker *worker)
{
    frl_runner *runner = worker->runner;
    for (size_t i = 0; i < worker->input_count; i++) {
        const input_port *input = &worker->inputs[i];
        ORT_TRY(ort_status_of(frl_runner_bind_input(runner, i, ort_to_type(input->given->type),
                                                    (int)input->rank, input->dims,
                                                    input->given->data)));
    }
    for (size_t i = 0; i < worker->output_count; i++) {
        OrtValue *value = NULL;
        output_port *output = &worker->outputs[i];
        output->is_bound =
            output->is_wanted && output->is_planned && !overlaps_input(worker, output->given);
        if (output->is_bound)
            ORT_TRY(choose_value(output, frl_runner_output(runner, i), &value));
        ORT_TRY(ort_status_of(frl_runner_bind_output(runner, i, value ? value->data : NULL,
                                                     value ? value->bytes : 0)));
    }
    return NULL;
}

/* The caller's list changes only once nothing can fail. */
static OrtStatus *collect(ort_worker *worker, const request *asked)
{
    for (size_t i = 0; i < worker->output_count; i++) {
        if (!worker->outputs[i].is_wanted || worker->outputs[i].is_bound)
            continue;
        const frl_tensor *result = frl_runner_output(worker->runner, i);
        OrtValue *value = NULL;
        ORT_TRY(choose_value(&worker->outputs[i], result, &value));
        if (value->bytes)
            memmove(value->data, frl_tensor_data(result), value->bytes);
    }
    for (size_t place = 0; place < asked->output_count; place++) {
        size_t index = 0;
        ORT_TRY(find_output(asked, place, &index));
        if (!asked->outputs[place])
            asked->outputs[place] = ort_value_hold(worker->outputs[index].own);
    }
    return NULL;
}

static bool is_terminated(void *options)
{
    return atomic_load_explicit(&((OrtRunOptions *)options)->terminates, memory_order_relaxed);
}

static OrtStatus *run_with(ort_worker *worker, const request *asked)
{
    ORT_TRY(match_inputs(worker, asked));
    ORT_TRY(match_outputs(worker, asked));
    frl_runner_set_cancel_callback(worker->runner, asked->options ? is_terminated : NULL,
                                   (void *)asked->options);
    if (!worker->is_planned)
        ORT_TRY(ort_status_of(plan(worker)));
    ORT_TRY(bind(worker));
    ORT_TRY(ort_status_of(frl_runner_run(worker->runner)));
    return collect(worker, asked);
}

static OrtStatus *run(const request *asked)
{
    OrtSession *session = asked->session;
    pthread_mutex_lock(&session->lock);
    ort_worker *worker = session->idle_workers;
    session->idle_workers = worker ? worker->next : NULL;
    if (!session->runs_in_turn)
        pthread_mutex_unlock(&session->lock);

    OrtStatus *status = worker ? NULL : create_worker(session->network, &worker);
    status = status ? status : run_with(worker, asked);

    if (!session->runs_in_turn)
        pthread_mutex_lock(&session->lock);
    if (worker) {
        worker->is_planned &= !status;
        worker->next = session->idle_workers;
        session->idle_workers = worker;
    }
    pthread_mutex_unlock(&session->lock);
    return status;
}

OrtStatus *ort_Run(OrtSession *session, const OrtRunOptions *options,
                   const char *const *input_names, const OrtValue *const *inputs,
                   size_t input_count, const char *const *output_names, size_t output_count,
                   OrtValue **outputs)
{
    ORT_NEEDS(session);
    if (input_count)
        ORT_NEEDS(input_names, inputs);
    if (!output_count)
        return ort_fail(ORT_INVALID_ARGUMENT, "a run must ask for at least one output");
    ORT_NEEDS(output_names, outputs);
    ORT_TRY(ort_session_feeding(session, input_names, input_count, &session));
    return run(&(request){session, options, input_names, inputs, input_count, output_names,
                          output_count, outputs});
}

/* ---- On a thread of its own. The caller keeps the lists alive until it is called back. ---- */

typedef struct job {
    request asked;
    RunAsyncCallbackFn done;
    void *user;
} job;

static void *do_job(void *argument)
{
    const job work = *(job *)argument;
    const request *asked = &work.asked;
    free(argument);
    OrtStatus *status =
        ort_Run(asked->session, asked->options, asked->input_names, asked->inputs,
                asked->input_count, asked->output_names, asked->output_count, asked->outputs);
    work.done(work.user, asked->outputs, status ? 0 : asked->output_count, status);
    return NULL;
}

OrtStatus *ort_RunAsync(OrtSession *session, const OrtRunOptions *options,
                        const char *const *input_names, const OrtValue *const *inputs,
                        size_t input_count, const char *const *output_names, size_t output_count,
                        OrtValue **outputs, RunAsyncCallbackFn done, void *user)
{
    ORT_NEEDS(session, done);
    job *work = malloc(sizeof *work);
    if (!work)
        return ort_out_of_memory();
    *work = (job){
        {session, options, input_names, inputs, input_count, output_names, output_count, outputs},
        done,
        user};
    pthread_t thread;
    const int failure = pthread_create(&thread, NULL, do_job, work);
    if (failure) {
        free(work);
        return ort_fail(ORT_FAIL, "cannot start a thread: %s", strerror(failure));
    }
    pthread_detach(thread);
    return NULL;
}
