/* One network with open sizes, used as an application would: in several shapes, by two runners at
 * once, and after a cancelled run. A shape that `ref` or the backend refuses is passed over. */
#include <stdlib.h>
#include <string.h>

#include "guard.h"
#include "trial.h"

enum {
    CONCURRENT_ROUNDS = 2
};

/* A runner of the backend, its inputs, and a runner of `ref` that has run on those. */
typedef struct side {
    frl_runner *tested;
    frl_runner *reference;
    array inputs[MOST_INPUTS];
} side;

typedef struct reuse {
    const subject *tested;
    built_case built;
    size_t output_count;
    side sides[2];
} reuse;

/* The case's own elements, in a cycle that starts `shift` along, so that all stay in range. */
static frl_error *cycle(const array *from, size_t shift, array *to)
{
    const size_t size = frl_type_size(from->type);
    TRY(array_allocate(to));
    for (size_t i = 0; from->count && i < to->count; i++)
        memcpy((char *)to->data + i * size,
               (const char *)from->data + (i + shift) % from->count * size, size);
    return NULL;
}

/* Adds one to this axis of the first input, counted from the end, and to that of each other input
 * that has the same size there. 0 is no axis. Returns whether `ref` runs that. */
static bool feed(const reuse *self, side *to, int axis, size_t shift)
{
    const array *given = self->built.inputs;
    frl_error *error = NULL;
    for (size_t i = 0; i < self->built.input_count && !error; i++) {
        array *input = &to->inputs[i];
        free(input->data);
        *input = given[i];
        input->data = NULL;
        if (axis && input->rank >= axis &&
            input->dims[input->rank - axis] == given[0].dims[given[0].rank - axis])
            input->dims[input->rank - axis]++;
        error = cycle(&given[i], shift, input);
    }
    error = error ? error : bind_arrays(to->reference, to->inputs, self->built.input_count);
    error = error ? error : frl_runner_run(to->reference);
    error = error ? error : bind_arrays(to->tested, to->inputs, self->built.input_count);
    frl_error_free(error);
    return !error;
}

/* Takes the run's error. */
static frl_error *verify(const reuse *self, const side *ran, frl_error *error)
{
    if (frl_error_code(error) == FRL_ERROR_UNSUPPORTED) {
        frl_error_free(error);
        return NULL;
    }
    for (size_t i = 0; i < self->output_count && !error; i++) {
        const void *actual = frl_tensor_data(frl_runner_output(ran->tested, i));
        error = compare_values(frl_runner_output(ran->reference, i), actual,
                               self->tested->half_precision);
        error = frl_error_wrap(error, "output %zu", i);
    }
    return error;
}

/* The case's own shape comes first and last. */
static frl_error *try_shapes(reuse *self)
{
    side *first = &self->sides[0];
    const int rank = self->built.inputs[0].rank;
    for (int turn = 0; turn <= rank + 1; turn++) {
        if (!feed(self, first, turn % (rank + 1), 0))
            continue;
        const array *x = &first->inputs[0];
        TRY(frl_error_wrap(verify(self, first, frl_runner_run(first->tested)), "%s, with x0 as %s",
                           turn ? "in a later shape" : "with open sizes",
                           shape_phrase(x->type, x->rank, x->dims).text));
    }
    return NULL;
}

static frl_error *run_together(const reuse *self)
{
    frl_error *errors[2];
    guard_set_pairing(true);
    for (size_t i = 0; i < 2; i++)
        errors[i] = frl_runner_start(self->sides[i].tested);
    for (size_t i = 0; i < 2; i++)
        errors[i] = errors[i] ? errors[i] : frl_runner_wait(self->sides[i].tested);
    guard_set_pairing(false);
    for (size_t i = 0; i < 2; i++)
        errors[i] = verify(self, &self->sides[i], errors[i]);
    if (errors[0])
        frl_error_free(errors[1]);
    return errors[0] ? errors[0] : errors[1];
}

static frl_error *try_concurrency(reuse *self)
{
    for (size_t round = 0; round < CONCURRENT_ROUNDS; round++) {
        if (feed(self, &self->sides[0], 0, 1 + 2 * round) &&
            feed(self, &self->sides[1], 0, 2 + 2 * round))
            TRY(frl_error_wrap(run_together(self), "with two runners at once"));
    }
    return NULL;
}

static bool has_submitted(void *before)
{
    return guard_submissions() != *(const size_t *)before;
}

static frl_error *try_cancelling(reuse *self)
{
    side *first = &self->sides[0];
    size_t before = guard_submissions();
    frl_runner_set_cancel_callback(first->tested, has_submitted, &before);
    frl_error *error = frl_runner_start(first->tested);
    frl_error_free(error ? error : frl_runner_wait(first->tested));
    frl_runner_set_cancel_callback(first->tested, NULL, NULL);
    if (!feed(self, first, 0, 0))
        return NULL;
    return frl_error_wrap(verify(self, first, frl_runner_run(first->tested)),
                          "after a cancelled run");
}

static frl_error *create_runners(reuse *self, bool is_chain)
{
    frl_network *network = NULL;
    frl_error *error = create_tested(self->tested, &self->built, is_chain, &network);
    for (size_t i = 0; i < 2 && !error; i++) {
        side *each = &self->sides[i];
        error = create_reference(self->built.model, &each->reference, &self->output_count);
        error = error ? error : frl_runner_create(network, &each->tested);
    }
    frl_network_free(network);
    return error;
}

static frl_error *conduct(reuse *self, recipe *steps)
{
    TRY(recipe_build(steps, &self->built));
    if (!self->built.input_count)
        return NULL;
    TRY(frl_error_wrap(create_runners(self, steps->generator->is_chain), "with open sizes"));
    TRY(try_shapes(self));
    if (!self->tested->given->serial)
        TRY(try_concurrency(self));
    return self->tested->backend->submit ? try_cancelling(self) : NULL;
}

frl_error *try_reuse(const subject *tested, const recipe *steps)
{
    reuse self = {tested};
    recipe open = *steps;
    open.is_open = true;
    frl_error *error = conduct(&self, &open);
    for (size_t i = 0; i < 2; i++) {
        frl_runner_free(self.sides[i].tested);
        frl_runner_free(self.sides[i].reference);
        for (size_t j = 0; j < self.built.input_count; j++)
            free(self.sides[i].inputs[j].data);
    }
    case_free(&self.built);
    return error;
}
