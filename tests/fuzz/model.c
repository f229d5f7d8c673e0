/* Takes a model of any format through reading, planning and two runs. The seeds choose the format.
 * A hash of the bytes chooses the backends, the open dimensions, and now and then an allocation
 * that fails. */
#include <signal.h>
#include <stdlib.h>
#include <sys/time.h>

#include "base/checksum.h"
#include "formats/saved.h"
#include "fuzz.h"
#include "numerics/checked.h"
#include "support/hash.h"

enum {
    MOST_BYTES = 32 << 20, /* in all, which also bounds the time */
    MOST_MICROSECONDS = 20000
};

static size_t until_failure;
static frl_runner *running;

static bool refuses(const ledger *counts, size_t bytes)
{
    return !--until_failure || bytes > MOST_BYTES - counts->taken_bytes;
}

static frl_options *choose_options(uint64_t *seed)
{
    static char *const ways[] = {
        "backends=cpu,ref", "backends=ref", "backends=cpu",     "rounding=fixed",
        "precision=fp16",   "optimise=0",   "cpu.isa=portable", "backends=tosa,ref",
    };
    char *words[] = {"threads=1", "memory_limit=512K", ways[draw(seed, FRL_COUNT_OF(ways))]};
    until_failure = draw(seed, 8) ? 0 : 1 + draw(seed, 400);
    return options_from_words(FRL_COUNT_OF(words), words);
}

static void cancel(int number)
{
    frl_runner_cancel(running); // NOLINT(bugprone-signal-handler,cert-sig30-c): it is safe
}

static void run(const frl_network *network, frl_runner *runner, uint64_t *seed)
{
    int64_t open = (int64_t)draw(seed, 5);
    bool wild = !draw(seed, 4);
    if (!succeeds(give_inputs(network, runner, open, wild, *seed)))
        return;
    running = runner;
    signal(SIGVTALRM, cancel);
    setitimer(ITIMER_VIRTUAL, &(struct itimerval){.it_value.tv_usec = MOST_MICROSECONDS}, NULL);
    bool ran = succeeds(frl_runner_run(runner));
    setitimer(ITIMER_VIRTUAL, &(struct itimerval){0}, NULL);

    if (ran)
        hash_outputs(network, runner);
    if (!draw(seed, 8))
        succeeds(explain_to_nobody(runner, (frl_report_format)draw(seed, 2)));
}

/* A copy in which a saved model ends in its checksum, which would stop nearly every mutation. */
static uint8_t *with_right_checksum(const uint8_t *bytes, size_t size)
{
    uint8_t *copy = malloc(FRL_MAX(size, 1));
    require(copy != NULL, "the input can be copied");
    memcpy(copy, bytes, size);
    frl_saved_header header = {0};
    memcpy(&header, bytes, FRL_MIN(size, sizeof header));
    if (!frl_is_saved(bytes, size) || header.description_bytes > size || header.value_bytes > size)
        return copy;
    const size_t end =
        frl_saved_values_start((size_t)header.description_bytes) + (size_t)header.value_bytes;
    if (end + sizeof(uint64_t) <= size)
        memcpy(copy + end, &(uint64_t){frl_checksum(copy, end)}, sizeof(uint64_t));
    return copy;
}

int LLVMFuzzerTestOneInput(const uint8_t *bytes, size_t size)
{
    uint8_t *file = with_right_checksum(bytes, size);
    uint64_t seed = frl_hash_bytes(0, bytes, size);
    ledger counts = {.refuses = refuses};
    frl_options *options = choose_options(&seed);
    count_allocations(options, &counts);
    frl_model *model = NULL;
    frl_network *network = NULL;
    frl_runner *runner = NULL;
    if (succeeds(frl_model_open_memory(file, size, options, &model)) &&
        succeeds(frl_network_create(model, options, &network)) &&
        succeeds(frl_runner_create(network, &runner))) {
        run(network, runner, &seed);
        run(network, runner, &seed);
    }
    frl_runner_free(runner);
    frl_network_free(network);
    frl_model_free(model);
    frl_options_free(options);
    free(file);
    require(!counts.live, "all memory is given back");
    return 0;
}
