/* A profile as text, as JSON, whose keys docs/debugging.md describes, or as a trace. */
#include <math.h>

#include "inspect/explain.h"
#include "inspect/profile.h"

static uint64_t total_ns(const frl_profile *self)
{
    uint64_t total = 0;
    for (size_t i = 0; i < self->account_count; i++)
        total += self->accounts[i]->is.time_ns;
    return total;
}

/* As frl_runner_explain numbers it, or SIZE_MAX if the last run left its stage out. */
static size_t step_of(const frl_profile *self, const frl_account *account)
{
    size_t step = account->key.step;
    for (size_t i = 0; i < account->key.stage; i++) {
        const frl_plan *plan = frl_runner_last_plan(self->runner, i);
        step += plan ? plan->step_count : 0;
    }
    return account->is.calls ? step : SIZE_MAX;
}

void frl_profile_show_slowest(frl_profile *profile, size_t count)
{
    profile->slowest_shown = count;
}

/* Of equal times, the earlier step counts as the slower. */
static bool is_slower(const frl_profile *self, size_t a, size_t b)
{
    const uint64_t first = self->accounts[a]->is.time_ns;
    const uint64_t second = self->accounts[b]->is.time_ns;
    return first > second || (first == second && a < b);
}

/* Start one as {0}. */
typedef struct listing {
    size_t shown;
    size_t last;
} listing;

/* NULL after the last that a report lists. */
static const frl_account *next_account(const frl_profile *self, listing *list)
{
    const size_t most = self->slowest_shown;
    if (list->shown == self->account_count || (most && list->shown == most))
        return NULL;
    size_t next = most ? SIZE_MAX : list->shown;
    for (size_t i = 0; most && i < self->account_count; i++) {
        if ((!list->shown || is_slower(self, list->last, i)) &&
            (next == SIZE_MAX || is_slower(self, i, next)))
            next = i;
    }
    *list = (listing){list->shown + 1, next};
    return self->accounts[next];
}

/* ---- Text ---- */

static frl_figure milliseconds(uint64_t nanoseconds)
{
    return frl_decimals((double)nanoseconds / 1e6, 4);
}

static frl_figure percent(double share)
{
    frl_figure figure = isfinite(share) ? frl_decimals(100 * fmin(share, 1e6), 1) : (frl_figure){0};
    if (*figure.text)
        figure.text[strlen(figure.text)] = '%';
    return figure;
}

static void print_account(frl_text *text, const frl_profile *self, const frl_account *account,
                          uint64_t total)
{
    const frl_cost *cost = &account->is;
    const char *bound = account->is_bound_by_memory ? "bytes" : "MACs";
    if (!cost->calls)
        return;
    frl_text_print(text, "%5zu %9s %6s  %-8s %-26s %8s %10s %7s %-5s ", step_of(self, account),
                   milliseconds(cost->time_ns).text,
                   percent((double)cost->time_ns / (double)total).text, cost->backend,
                   frl_one_line(cost->kernel).text,
                   cost->macs ? frl_decimals((double)cost->macs / 1e6, 2).text : "",
                   frl_size_text(cost->bytes).text, percent(cost->ceiling_share).text,
                   isfinite(cost->ceiling_share) ? bound : "");
    frl_print_origins(text, account->origins);
    if (cost->calls > 1)
        frl_text_print(text, ", %zu times", (size_t)cost->calls);
    if (cost->device_ns)
        frl_text_print(text, ", %s ms on the device", milliseconds(cost->device_ns).text);
    frl_text_print(text, "\n");
}

typedef struct kind {
    const frl_account *first;
    size_t steps;
    uint64_t time_ns;
} kind;

/* The kinds of step, the slowest first. */
static void print_kinds(frl_text *text, const frl_profile *self, uint64_t total)
{
    kind kinds[128];
    size_t count = 0;
    for (size_t i = 0; i < self->account_count; i++) {
        const frl_account *account = self->accounts[i];
        size_t place = 0;
        while (place < count && (strcmp(kinds[place].first->op, account->op) != 0 ||
                                 strcmp(kinds[place].first->is.backend, account->is.backend) != 0))
            place++;
        if (place == FRL_COUNT_OF(kinds))
            continue;
        if (place == count)
            kinds[count++] = (kind){account};
        kind grown = {kinds[place].first, kinds[place].steps + 1,
                      kinds[place].time_ns + account->is.time_ns};
        for (; place && kinds[place - 1].time_ns < grown.time_ns; place--)
            kinds[place] = kinds[place - 1];
        kinds[place] = grown;
    }
    frl_text_print(text, "\n%5s %9s %6s  %-8s %s\n", "steps", "ms", "share", "backend", "layer");
    for (const kind *each = kinds; each < kinds + count; each++)
        frl_text_print(text, "%5zu %9s %6s  %-8s %s\n", each->steps,
                       milliseconds(each->time_ns).text,
                       percent((double)each->time_ns / (double)total).text, each->first->is.backend,
                       each->first->op);
}

static void print_profile(frl_text *text, const frl_profile *self)
{
    uint64_t total = total_ns(self);
    frl_text_print(text, "%5s %9s %6s  %-8s %-26s %8s %10s %13s %s\n", "step", "ms", "share",
                   "backend", "kernel", "M MACs", "bytes", "% of peak ", "model layers");
    listing list = {0};
    for (const frl_account *account = NULL; (account = next_account(self, &list));)
        print_account(text, self, account, total);
    print_kinds(text, self, total);
    frl_text_print(text, "\n");
    for (size_t i = 0; i < self->ceiling_count; i++) {
        const frl_ceiling *ceiling = &self->ceilings[i];
        if (ceiling->per_second > 0)
            frl_text_print(text, "peak       %s: %s G %s%s a second\n", ceiling->backend,
                           frl_decimals(ceiling->per_second / 1e9, 1).text,
                           ceiling->type ? frl_type_name(ceiling->type) : "bytes",
                           ceiling->type ? " MACs" : "");
    }
    frl_text_print(text, "total      %s ms in the steps; %s ms for the median of %zu runs\n",
                   milliseconds(total).text, milliseconds(self->run_ns).text,
                   FRL_MIN(self->run_count, FRL_KEPT_RUNS));
}

/* ---- JSON ---- */

static void put_work(frl_json *json, const frl_account *account)
{
    frl_json_string(json, "op", account->op);
    frl_json_string(json, "backend", account->is.backend);
    frl_json_string(json, "kernel", account->is.kernel);
    frl_json_unsigned(json, "macs", account->is.macs);
    frl_json_unsigned(json, "bytes", account->is.bytes);
    frl_json_origins(json, "origins", account->origins);
}

static void put_account(frl_json *json, const frl_profile *self, const frl_account *account,
                        uint64_t total)
{
    const frl_cost *cost = &account->is;
    const char *bound = account->is_bound_by_memory ? "bytes" : "macs";
    frl_json_object(json, NULL);
    frl_json_real(json, "step", cost->calls ? (double)step_of(self, account) : NAN);
    frl_json_string(json, "name", cost->name);
    frl_json_real(json, "time_ms", (double)cost->time_ns / 1e6);
    frl_json_real(json, "device_ms", (double)cost->device_ns / 1e6);
    frl_json_real(json, "share", (double)cost->time_ns / (double)total);
    frl_json_unsigned(json, "calls", cost->calls);
    frl_json_real(json, "ceiling_share", cost->ceiling_share);
    frl_json_string(json, "bound_by", isfinite(cost->ceiling_share) ? bound : NULL);
    put_work(json, account);
    frl_json_end(json);
}

static void put_profile(frl_json *json, const frl_profile *self)
{
    uint64_t total = total_ns(self);
    frl_json_object(json, NULL);
    frl_json_network(json, self->runner->network);
    frl_json_unsigned(json, "runs", FRL_MIN(self->run_count, FRL_KEPT_RUNS));
    frl_json_real(json, "run_ms", (double)self->run_ns / 1e6);
    frl_json_real(json, "total_ms", (double)total / 1e6);
    frl_json_array(json, "ceilings");
    for (const frl_ceiling *each = self->ceilings;
         each && each < self->ceilings + self->ceiling_count; each++) {
        frl_json_object(json, NULL);
        frl_json_string(json, "backend", each->backend);
        frl_json_string(json, "of", each->type ? frl_type_name(each->type) : "bytes");
        frl_json_real(json, "per_second", each->per_second > 0 ? each->per_second : NAN);
        frl_json_end(json);
    }
    frl_json_end(json);
    frl_json_array(json, "layers");
    listing list = {0};
    for (const frl_account *account = NULL; (account = next_account(self, &list));)
        put_account(json, self, account, total);
    frl_json_end(json);
    frl_json_end(json);
}

/* ---- The Trace Event format, in which times are microseconds ---- */

enum {
    STEPS_TRACK = 1,
    BACKENDS_TRACK = 2,
};

static void begin_event(frl_json *json, const char *name, const char *phase, int track)
{
    frl_json_object(json, NULL);
    frl_json_string(json, "name", name);
    frl_json_string(json, "ph", phase);
    frl_json_unsigned(json, "pid", 1);
    frl_json_unsigned(json, "tid", (uint64_t)track);
}

static void name_track(frl_json *json, int track, const char *name)
{
    begin_event(json, "thread_name", "M", track);
    frl_json_object(json, "args");
    frl_json_string(json, "name", name);
    frl_json_end(json);
    frl_json_end(json);
}

static void put_times(frl_json *json, double start_ns, uint64_t duration_ns)
{
    frl_json_real(json, "ts", fmax(start_ns, 0) / 1e3);
    frl_json_real(json, "dur", (double)duration_ns / 1e3);
}

static void put_trace(frl_json *json, const frl_profile *self)
{
    frl_json_object(json, NULL);
    frl_json_array(json, "traceEvents");
    name_track(json, STEPS_TRACK, "steps");
    name_track(json, BACKENDS_TRACK, "timed by backends");
    begin_event(json, "run", "X", STEPS_TRACK);
    put_times(json, 0, self->last_run_ns);
    frl_json_end(json);
    for (size_t i = 0; i < self->span_count; i++) {
        const frl_span *span = &self->spans[i];
        const frl_cost *cost = &span->account->is;
        if (span->nested_name)
            begin_event(json, span->nested_name, "X", BACKENDS_TRACK);
        else
            begin_event(json, *cost->name ? cost->name : span->account->op, "X", STEPS_TRACK);
        frl_json_string(json, "cat", cost->backend);
        put_times(json, (double)(int64_t)(span->start_ns - self->start_ns), span->duration_ns);
        frl_json_object(json, "args");
        put_work(json, span->account);
        frl_json_end(json);
        frl_json_end(json);
    }
    frl_json_end(json);
    frl_json_end(json);
}

frl_error *frl_profile_report(frl_profile *profile, frl_report_format format, frl_write_fn *write,
                              void *user)
{
    frl_text text = {.allocator = profile->runner->network->allocator};
    frl_json json = frl_json_into(&text);
    frl_profile_settle(profile);
    if (format == FRL_REPORT_TEXT)
        print_profile(&text, profile);
    else if (format == FRL_REPORT_TRACE)
        put_trace(&json, profile);
    else if (format == FRL_REPORT_JSON || format == FRL_REPORT_HTML)
        put_profile(&json, profile);
    else
        return frl_error_create(FRL_ERROR_ARGUMENT, "a profile has no report in format %d", format);
    if (format != FRL_REPORT_HTML || text.failed)
        return frl_text_deliver(&text, write, user);
    frl_error *error = frl_explain(profile->runner, format, text.characters, write, user);
    frl_text_free(&text);
    return error;
}
