/* faults MODEL [KEY=VALUE]...
 *
 * Takes the model through its whole life again and again, while each request for memory, a mapping
 * or a thread fails in turn: once, after which the same call must work and the results be right;
 * and for good, after which all must still be given back. Prints how many requests there are. */
#include <errno.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>

#include "drive.h"
#include "numerics/checked.h"
#include "support/hash.h"

static atomic_size_t requests;
static size_t failing = SIZE_MAX;
static bool for_good;

static bool next_fails(void)
{
    size_t request = requests++;
    return for_good ? request >= failing : request == failing;
}

static bool refuses(const ledger *counts, size_t bytes)
{
    return next_fails();
}

// NOLINTBEGIN(bugprone-reserved-identifier,cert-dcl*,readability-identifier-naming): the linker's
__typeof__(malloc) __real_malloc, __wrap_malloc;
__typeof__(mmap64) __real_mmap64, __wrap_mmap64;
__typeof__(pthread_create) __real_pthread_create, __wrap_pthread_create;

void *__wrap_malloc(size_t bytes)
{
    return next_fails() ? NULL : __real_malloc(bytes);
}

void *__wrap_mmap64(void *address, size_t bytes, int access, int flags, int fd, off64_t offset)
{
    if (!next_fails())
        return __real_mmap64(address, bytes, access, flags, fd, offset);
    errno = ENOMEM;
    return MAP_FAILED;
}

int __wrap_pthread_create(pthread_t *thread, const pthread_attr_t *settings, void *(*start)(void *),
                          void *argument)
{
    return next_fails() ? EAGAIN : __real_pthread_create(thread, settings, start, argument);
}
// NOLINTEND(bugprone-reserved-identifier,cert-dcl*,readability-identifier-naming)

typedef struct life {
    const char *path;
    const frl_options *options;
    frl_model *model;
    frl_network *network;
    frl_runner *runner;
    int64_t runs;
    uint64_t hash;
} life;

static frl_error *open_model(life *self)
{
    return frl_model_open(self->path, self->options, &self->model);
}

static frl_error *create_network(life *self)
{
    return frl_network_create(self->model, self->options, &self->network);
}

static frl_error *create_runner(life *self)
{
    return frl_runner_create(self->network, &self->runner);
}

static frl_error *set_inputs(life *self)
{
    return give_inputs(self->network, self->runner, 2 + self->runs, false, (uint64_t)self->runs);
}

static frl_error *run(life *self)
{
    frl_error *error = frl_runner_run(self->runner);
    if (!error) {
        self->hash = frl_hash_word(self->hash, hash_outputs(self->network, self->runner));
        self->runs++;
    }
    return error;
}

static frl_error *explain(life *self)
{
    return explain_to_nobody(self->runner, (frl_report_format)(self->runs % 2));
}

static frl_error *reacquire(life *self)
{
    frl_runner_release(self->runner);
    return frl_runner_acquire(self->runner);
}

static frl_error *(*const calls[])(life *self) = {
    open_model, create_network, create_runner, set_inputs, run, explain, set_inputs,
    run,        explain,        reacquire,     run,
};

/* Returns the hash of all the outputs, or 0 if it did not get to the end. */
static uint64_t live(const char *path, const frl_options *options)
{
    life self = {path, options};
    requests = 0;
    size_t done = 0;
    for (; done < FRL_COUNT_OF(calls); done++) {
        frl_error *error = calls[done](&self);
        if (frl_error_code(error) != FRL_ERROR_MEMORY || requests <= failing) {
            require_success(error);
            continue;
        }
        succeeds(error);
        if (for_good)
            break;
        require_success(calls[done](&self));
    }
    frl_model_free(self.model);
    frl_network_free(self.network);
    frl_runner_free(self.runner);
    return done == FRL_COUNT_OF(calls) ? self.hash : 0;
}

int main(int count, char **words)
{
    require(count > 1, "a model is named");
    ledger counts = {.refuses = refuses};
    frl_options *options = options_from_words(count - 2, words + 2);
    count_allocations(options, &counts);
    live(words[1], options); /* fills `cache_dir`, if there is one */
    uint64_t expected = live(words[1], options);
    size_t total = requests;

    for (size_t turn = 0; turn < 2 * total; turn++) {
        failing = turn / 2;
        for_good = turn % 2;
        uint64_t hash = live(words[1], options);
        if (!counts.live && (hash == expected || (for_good && !hash)))
            continue;
        fprintf(stderr, "with request %zu failing%s, %s\n", failing, for_good ? " for good" : "",
                counts.live ? "memory leaks" : "the results change");
        return 1;
    }
    failing = SIZE_MAX; /* gcov allocates on the way out */
    frl_options_free(options);
    printf("%zu\n", total);
    return 0;
}
