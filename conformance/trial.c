#include "trial.h"

#include <stdlib.h>
#include <string.h>

#include "guard.h"
#include "session.h"

typedef struct trial {
    const subject *tested;
    built_case built;
    frl_network *network;
    frl_runner *runners[2];
    frl_runner *reference;
    fenced inputs[2][MOST_INPUTS];
    fenced *outputs;
    size_t output_count;
    verdict blame; /* what an error means just now */
} trial;

frl_error *subject_options(const subject *tested, const frl_backend *backend, frl_options **options)
{
    TRY(options_from_flags(tested->given, options));
    guard_allocations(*options);
    TRY(frl_options_set(*options, "plugins", ""));
    TRY(frl_options_set(*options, "backends", backend->name));
    return frl_options_add_backend(*options, backend);
}

/* The passes are for chains, where they prepare what a backend fuses. They could only remove a
 * single layer, or one of its two copies. */
frl_error *create_tested(const subject *tested, const built_case *built, bool is_chain,
                         frl_network **network)
{
    frl_options *options = NULL;
    frl_error *error = subject_options(tested, guard_backend(tested->backend), &options);
    if (!error && !built->packed)
        guard_blocks(options);
    if (!error && !is_chain)
        error = frl_options_set(options, "optimise", "0");
    if (!error)
        error = frl_network_create(built->model, options, network);
    frl_options_free(options);
    return error;
}

frl_error *create_reference(frl_model *model, frl_runner **runner, size_t *output_count)
{
    static const char *const plain[][2] = {
        {"backends", "ref"}, {"threads", "1"}, {"optimise", "0"}, {"views", "0"}, {"in_place", "0"},
    };
    frl_options *options = NULL;
    frl_network *network = NULL;
    frl_error *error = frl_options_create(&options);
    for (size_t i = 0; !error && i < COUNT_OF(plain); i++)
        error = frl_options_set(options, plain[i][0], plain[i][1]);
    if (!error)
        error = frl_network_create(model, options, &network);
    if (!error)
        error = frl_runner_create(network, runner);
    *output_count = error ? 0 : frl_network_output_count(network);
    frl_network_free(network);
    frl_options_free(options);
    return error;
}

frl_error *bind_arrays(frl_runner *runner, const array *inputs, size_t count)
{
    for (size_t i = 0; i < count; i++)
        TRY(frl_runner_bind_input(runner, i, inputs[i].type, inputs[i].rank, inputs[i].dims,
                                  inputs[i].data));
    return NULL;
}

static frl_error *run_reference(trial *run)
{
    TRY(create_reference(run->built.model, &run->reference, &run->output_count));
    TRY(bind_arrays(run->reference, run->built.inputs, run->built.input_count));
    return frl_runner_run(run->reference);
}

/* The first runner has canaries around its inputs and outputs. The second has inputs that end at a
 * guard page, which catches reads too, and outputs in its own memory. */
static frl_error *create_runner(trial *run, size_t which)
{
    TRY(frl_runner_create(run->network, &run->runners[which]));
    for (size_t i = 0; i < run->built.input_count; i++) {
        const array *values = &run->built.inputs[i];
        fenced *memory = &run->inputs[which][i];
        TRY(fenced_create(array_bytes(values), which == 1, memory));
        memcpy(memory->data, values->data, memory->bytes);
        TRY(frl_runner_bind_input(run->runners[which], i, values->type, values->rank, values->dims,
                                  memory->data));
    }
    for (size_t i = 0; which == 0 && i < run->output_count; i++) {
        fenced *memory = &run->outputs[i];
        TRY(fenced_create(frl_tensor_bytes(frl_runner_output(run->reference, i)), false, memory));
        memset(memory->data, 0xff, memory->bytes);
        TRY(frl_runner_bind_output(run->runners[which], i, memory->data, memory->bytes));
    }
    return NULL;
}

static frl_error *run_guarded(trial *run, size_t which)
{
    TRY(frl_runner_run(run->runners[which]));
    for (size_t i = 0; i < run->built.input_count; i++) {
        const fenced *memory = &run->inputs[which][i];
        if (memcmp(memory->data, run->built.inputs[i].data, memory->bytes) != 0)
            return bad_input("it wrote into input %zu", i);
        TRY(fenced_verify(memory, "input", i));
    }
    for (size_t i = 0; i < run->output_count; i++)
        TRY(fenced_verify(&run->outputs[i], "output", i));
    return NULL;
}

static frl_error *compare_with_reference(const trial *run)
{
    for (size_t i = 0; i < run->output_count; i++) {
        const frl_tensor *expected = frl_runner_output(run->reference, i);
        phrase shape = shape_phrase(frl_tensor_type(expected), frl_tensor_rank(expected),
                                    frl_tensor_dims(expected));
        TRY(frl_error_wrap(
            compare_values(expected, run->outputs[i].data, run->tested->half_precision),
            "output %zu, %s", i, shape.text));
    }
    return NULL;
}

static frl_error *compare_runners(const trial *run, const char *second)
{
    for (size_t i = 0; i < run->output_count; i++) {
        const fenced *first = &run->outputs[i];
        const void *other = frl_tensor_data(frl_runner_output(run->runners[1], i));
        if (first->bytes > 0 && memcmp(first->data, other, first->bytes) != 0)
            return bad_input("%s gives other bits in output %zu", second, i);
    }
    return NULL;
}

static frl_error *conduct(trial *run, recipe *steps)
{
    run->blame = VERDICT_UNCHECKED;
    TRY(frl_error_wrap(recipe_build(steps, &run->built), "the case cannot be built"));
    guard_set_poison(0xff);
    frl_error *refusal =
        create_tested(run->tested, &run->built, steps->generator->is_chain, &run->network);
    if (frl_error_code(refusal) != FRL_ERROR_MODEL)
        run->blame = VERDICT_WRONG;
    TRY(refusal);
    run->blame = VERDICT_UNCHECKED;
    TRY(frl_error_wrap(run_reference(run), "ref cannot run the case"));

    run->blame = VERDICT_WRONG;
    run->outputs = allocate(run->output_count, sizeof *run->outputs);
    TRY(create_runner(run, 0));
    TRY(run_guarded(run, 0));
    TRY(compare_with_reference(run));

    guard_set_poison(0x5a);
    TRY(create_runner(run, 1));
    TRY(run_guarded(run, 1));
    TRY(compare_runners(run, "a second runner, whose memory starts out otherwise,"));
    for (size_t i = 0; i < run->output_count; i++)
        memset(run->outputs[i].data, 0x5a, run->outputs[i].bytes);
    TRY(run_guarded(run, 0));
    return compare_runners(run, "a second run");
}

static void trial_free(trial *run)
{
    frl_runner_free(run->reference);
    for (size_t which = 0; which < COUNT_OF(run->runners); which++) {
        frl_runner_free(run->runners[which]);
        for (size_t i = 0; i < run->built.input_count; i++)
            fenced_free(&run->inputs[which][i]);
    }
    for (size_t i = 0; run->outputs && i < run->output_count; i++)
        fenced_free(&run->outputs[i]);
    free(run->outputs);
    frl_network_free(run->network);
    case_free(&run->built);
}

outcome try_case(const subject *tested, const recipe *steps)
{
    trial run = {tested};
    recipe copy = *steps;
    frl_error *error = conduct(&run, &copy);
    bool refused = run.blame == VERDICT_WRONG && frl_error_code(error) == FRL_ERROR_UNSUPPORTED;
    outcome result = outcome_of(error, refused ? VERDICT_REFUSED : run.blame);
    trial_free(&run);
    if (result.verdict == VERDICT_PASSED && guard_accepted() == 0)
        result.verdict = VERDICT_NOT_OFFERED;
    frl_error *fault = guard_conclude();
    if (!fault && result.verdict == VERDICT_PASSED && run.built.is_reused && !tested->skips_reuse) {
        result = outcome_of(try_reuse(tested, steps), VERDICT_WRONG);
        fault = guard_conclude();
    }
    return fault ? outcome_of(fault, VERDICT_WRONG) : result;
}
