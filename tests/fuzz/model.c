/* Takes a model of any format through reading, planning and two runs. The seeds choose the format.
 * A hash of the bytes chooses the backends, the open dimensions, and now and then an allocation
 * that fails. */
#include <signal.h>
#include <string.h>
#include <sys/time.h>

#include "base/checked.h"
#include "base/hash.h"
#include "fuzz.h"

enum {
    MOST_BYTES = 32 << 20,
    MOST_INPUT_BYTES = 1 << 18,
    MOST_MICROSECONDS = 20000
};

typedef struct budget {
    size_t taken; /* in all, which also bounds the time */
    size_t live;
    size_t until_failure;
} budget;

static void *allocate(void *user, size_t bytes, size_t alignment)
{
    budget *self = user;
    void *memory = NULL;
    if (!--self->until_failure || bytes > MOST_BYTES - self->taken ||
        posix_memalign(&memory, alignment, bytes))
        return NULL;
    self->taken += bytes;
    self->live++;
    return memory;
}

static void release(void *user, void *memory)
{
    ((budget *)user)->live--;
    free(memory);
}

static uint64_t draw(uint64_t *seed, uint64_t limit)
{
    *seed = frl_hash_word(*seed, 1);
    return *seed % limit;
}

static frl_options *choose_options(uint64_t *seed, budget *memory)
{
    static const char *const ways[][2] = {
        {"backends", "cpu,ref"}, {"backends", "ref"},      {"backends", "cpu"},
        {"rounding", "fixed"},   {"precision", "fp16"},    {"optimise", "0"},
        {"cpu.isa", "portable"}, {"backends", "tosa,ref"},
    };
    const char *const *way = ways[draw(seed, FRL_COUNT_OF(ways))];
    frl_options *options = NULL;
    require(succeeds(frl_options_create(&options)) &&
                succeeds(frl_options_set(options, "threads", "1")) &&
                succeeds(frl_options_set(options, "memory_limit", "512K")) &&
                succeeds(frl_options_set(options, way[0], way[1])),
            "the options are sound");
    memory->until_failure = draw(seed, 8) ? 0 : 1 + draw(seed, 60);
    frl_options_set_allocator(options,
                              &(frl_allocator){sizeof(frl_allocator), memory, allocate, release});
    return options;
}

/* Mostly zeros and small numbers, which are in range as indices and sizes; sometimes anything. */
static bool give_input(frl_runner *runner, size_t index, const frl_tensor *input, uint64_t *seed)
{
    static uint8_t values[MOST_INPUT_BYTES];
    frl_type type = frl_tensor_type(input);
    int rank = frl_tensor_rank(input) == FRL_OPEN ? (int)draw(seed, 5) : frl_tensor_rank(input);
    int64_t dims[FRL_MAX_RANK];
    int64_t open = (int64_t)draw(seed, 5);
    size_t bytes = frl_type_size(type);
    for (int axis = 0; axis < rank; axis++) {
        bool is_open =
            frl_tensor_rank(input) == FRL_OPEN || frl_tensor_dims(input)[axis] == FRL_OPEN;
        dims[axis] = is_open ? open : frl_tensor_dims(input)[axis];
        if (!frl_checked_mul(bytes, dims[axis], &bytes) || bytes > sizeof values)
            return false;
    }
    bool wild = type != FRL_BOOL && !draw(seed, 4);
    for (size_t i = 0; i < bytes; i++) {
        bool lowest = i % frl_type_size(type) == 0;
        values[i] = (uint8_t)draw(seed, wild ? 256 : !lowest ? 1 : type == FRL_BOOL ? 2 : 3);
    }
    return succeeds(frl_runner_set_input(runner, index, type, rank, dims, values));
}

static frl_runner *running;

static void cancel(int number)
{
    frl_runner_cancel(running); // NOLINT(bugprone-signal-handler,cert-sig30-c): it is safe
}

static void ignore_text(void *user, const char *text, size_t length)
{
    require(strlen(text) == length, "a report has no NUL in it");
}

static void run(const frl_network *network, frl_runner *runner, uint64_t *seed)
{
    for (size_t i = 0; i < frl_network_input_count(network); i++) {
        if (!give_input(runner, i, frl_network_input(network, i), seed))
            return;
    }
    running = runner;
    signal(SIGVTALRM, cancel);
    setitimer(ITIMER_VIRTUAL, &(struct itimerval){.it_value.tv_usec = MOST_MICROSECONDS}, NULL);
    bool ran = succeeds(frl_runner_run(runner));
    setitimer(ITIMER_VIRTUAL, &(struct itimerval){0}, NULL);

    for (size_t i = 0; ran && i < frl_network_output_count(network); i++) {
        const frl_tensor *output = frl_runner_output(runner, i);
        require(frl_tensor_rank(output) >= 0, "an output has a shape");
        *seed = frl_hash_bytes(*seed, frl_tensor_data(output), frl_tensor_bytes(output));
    }
    if (!draw(seed, 8))
        succeeds(frl_runner_explain(runner, (frl_report_format)draw(seed, 2), ignore_text, NULL));
}

int LLVMFuzzerTestOneInput(const uint8_t *bytes, size_t size)
{
    uint64_t seed = frl_hash_bytes(0, bytes, size);
    budget memory = {0};
    frl_options *options = choose_options(&seed, &memory);
    frl_model *model = NULL;
    frl_network *network = NULL;
    frl_runner *runner = NULL;
    if (succeeds(frl_model_open_memory(bytes, size, options, &model)) &&
        succeeds(frl_network_create(model, options, &network)) &&
        succeeds(frl_runner_create(network, &runner))) {
        run(network, runner, &seed);
        run(network, runner, &seed);
    }
    frl_runner_free(runner);
    frl_network_free(network);
    frl_model_free(model);
    frl_options_free(options);
    require(!memory.live, "all memory is given back");
    return 0;
}
