/* Gathering the times of steps over several runs. */
#include "inspect/profile.h"

#include <math.h>
#include <stdlib.h>

#include "inspect/explain.h"
#include "support/clock.h"

enum {
    MOST_SPANS = 1000000
};

frl_error *frl_profile_create(frl_runner *runner, frl_profile **profile)
{
    *profile = NULL;
    if (!runner)
        return frl_error_create(FRL_ERROR_ARGUMENT, "the runner is NULL");
    frl_profile *self = *profile = frl_allocate(runner->network->allocator, sizeof *self);
    if (!self)
        return frl_out_of_memory();
    self->runner = runner;
    self->arena.allocator = self->trace.allocator = runner->network->allocator;
    self->by_key.arena = &self->arena;
    return NULL;
}

void frl_profile_free(frl_profile *profile)
{
    if (!profile)
        return;
    frl_arena_free(&profile->trace);
    frl_arena_free(&profile->arena);
    frl_release(profile->runner->network->allocator, profile);
}

static void *checked(frl_profile *self, void *memory)
{
    self->failed |= !memory;
    return memory;
}

static frl_account *open_account(frl_profile *self, frl_account_key key, const frl_layer *layer)
{
    frl_arena *arena = &self->arena;
    frl_account *account = checked(self, frl_arena_allocate(arena, 1, sizeof *account));
    frl_account **all = checked(
        self, frl_arena_grow(arena, (void *)self->accounts, self->account_count, sizeof(void *)));
    const char *kernel = checked(self, frl_arena_string(arena, frl_kernel_of(layer)));
    void *origins = checked(self, frl_arena_copy(arena, (const void *)layer->origins.items,
                                                 layer->origins.count * sizeof(void *)));
    if (self->failed)
        return NULL;
    account->is = (frl_cost){sizeof account->is, frl_layer_origin_name(layer, 0),
                             frl_backend_of_layer(layer), kernel};
    account->key = key;
    account->op = frl_short_name(layer);
    account->origins = (frl_origins){layer->origins.count, origins};
    account->type = frl_layer_product_type(layer);
    all[self->account_count++] = account;
    self->accounts = all;
    self->failed |=
        !frl_name_map_put(&self->by_key, (const char *)&account->key, sizeof account->key, account);
    return account;
}

static void add_span(frl_profile *self, const frl_account *account, const frl_event *event)
{
    if (self->span_count == MOST_SPANS)
        return;
    frl_span span = {account, NULL, event->start_ns, event->duration_ns};
    if (event->nested)
        span.nested_name = checked(self, frl_arena_string(&self->trace, event->name));
    frl_span *spans =
        checked(self, frl_arena_grow(&self->trace, self->spans, self->span_count, sizeof span));
    if (!spans)
        return;
    spans[self->span_count++] = span;
    self->spans = spans;
}

static void observe(void *user, const frl_event *event)
{
    frl_profile *self = user;
    const frl_layer *layer = event->layer;
    frl_account_key key = {frl_plan_of(layer)->stage->index, frl_task_of(layer)->step,
                           layer->origins.count ? layer->origins.items[0] : NULL};
    frl_account *account = frl_name_map_get(&self->by_key, (const char *)&key, sizeof key);
    if (!account && !(account = open_account(self, key, layer)))
        return;
    add_span(self, account, event);
    if (event->nested) {
        account->sums.device_ns += event->duration_ns;
        return;
    }
    account->sums.time_ns += event->duration_ns;
    account->sums.calls++;
    account->sums.macs += frl_layer_macs(layer);
    account->sums.bytes += frl_layer_bytes_moved(layer);
}

static void close_run(frl_account *account, size_t slot)
{
    account->times_ns[slot] = (float)account->sums.time_ns;
    account->device_times_ns[slot] = (float)account->sums.device_ns;
    account->is.calls = account->sums.calls;
    account->is.macs = account->sums.macs;
    account->is.bytes = account->sums.bytes;
}

frl_error *frl_profile_run(frl_profile *profile)
{
    frl_runner *runner = profile->runner;
    frl_event_fn *observer = runner->observer;
    void *user = runner->observer_user;
    frl_arena_free(&profile->trace);
    profile->spans = NULL;
    profile->span_count = 0;
    profile->failed = profile->is_settled = false;
    for (size_t i = 0; i < profile->account_count; i++)
        profile->accounts[i]->sums = (frl_cost){0};

    frl_runner_observe(runner, observe, profile);
    profile->start_ns = frl_now_ns();
    frl_error *error = frl_runner_run(runner);
    profile->last_run_ns = frl_now_ns() - profile->start_ns;
    frl_runner_observe(runner, observer, user);
    FRL_TRY(error);
    FRL_TRY(frl_runner_check_backends(runner));

    size_t slot = profile->run_count++ % FRL_KEPT_RUNS;
    profile->run_times_ns[slot] = profile->last_run_ns;
    for (size_t i = 0; i < profile->account_count; i++)
        close_run(profile->accounts[i], slot);
    return profile->failed ? frl_out_of_memory() : NULL;
}

static int shortest_first(const void *left, const void *right)
{
    uint64_t a = *(const uint64_t *)left;
    uint64_t b = *(const uint64_t *)right;
    return (a > b) - (a < b);
}

/* The middle fifth of the runs, by their time. Unlike each step's own median, its mean over these
 * adds up to the median run, also on a busy machine. */
typedef struct typical_runs {
    size_t count;
    size_t slots[FRL_KEPT_RUNS];
} typical_runs;

static typical_runs find_typical_runs(frl_profile *self)
{
    typical_runs typical = {0};
    uint64_t sorted[FRL_KEPT_RUNS];
    size_t count = FRL_MIN(self->run_count, FRL_KEPT_RUNS);
    if (!count)
        return typical;
    memcpy(sorted, self->run_times_ns, sizeof sorted);
    qsort(sorted, count, sizeof *sorted, shortest_first);
    self->run_ns = (sorted[(count - 1) / 2] + sorted[count / 2]) / 2;
    size_t left_out = count * 2 / 5;
    for (size_t slot = 0; slot < count; slot++) {
        uint64_t time = self->run_times_ns[slot];
        if (time >= sorted[left_out] && time <= sorted[count - 1 - left_out])
            typical.slots[typical.count++] = slot;
    }
    return typical;
}

static uint64_t mean_over(const typical_runs *typical, const float *times)
{
    double sum = 0;
    for (size_t i = 0; i < typical->count; i++)
        sum += times[typical->slots[i]];
    return typical->count ? (uint64_t)llround(sum / (double)typical->count) : 0;
}

/* NaN if it is not known. */
static double least_ns(const frl_profile *self, const frl_account *account, frl_type type,
                       uint64_t work)
{
    const frl_ceiling *ceiling = frl_ceiling_of(self, account->is.backend, type);
    return ceiling && ceiling->per_second > 0 ? (double)work * 1e9 / ceiling->per_second : NAN;
}

void frl_profile_settle(frl_profile *profile)
{
    if (profile->is_settled)
        return;
    typical_runs typical = find_typical_runs(profile);
    for (size_t i = 0; i < profile->account_count; i++) {
        frl_account *account = profile->accounts[i];
        frl_cost *cost = &account->is;
        cost->time_ns = mean_over(&typical, account->times_ns);
        cost->device_ns = mean_over(&typical, account->device_times_ns);
        double computing = least_ns(profile, account, account->type, cost->macs);
        double moving = least_ns(profile, account, FRL_TYPE_UNKNOWN, cost->bytes);
        account->is_bound_by_memory = moving > computing;
        cost->ceiling_share = (moving > computing ? moving : computing) / (double)cost->time_ns;
    }
    profile->is_settled = true;
}

const frl_cost *frl_profile_step(frl_profile *profile, size_t index)
{
    frl_profile_settle(profile);
    return index < profile->account_count ? &profile->accounts[index]->is : NULL;
}
