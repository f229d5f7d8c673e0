#include "streams.h"

#include <math.h>
#include <pthread.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

#include "repeat.h"

typedef struct stream {
    session own; /* the session, but for its runner */
    pthread_t thread;
    double start_ms;
    double next_frame;
    size_t capacity;
    stream_times times;
    frl_error *error;
} stream;

static double processor_ms(void)
{
    struct timespec used;
    clock_gettime(CLOCK_PROCESS_CPUTIME_ID, &used);
    return (double)used.tv_sec * 1e3 + (double)used.tv_nsec / 1e6;
}

static void sleep_until(double moment_ms)
{
    for (double left = 0; (left = (moment_ms - now_ms()) / 1e3) > 0;)
        nanosleep(&(struct timespec){(time_t)fmin(left, 1e6), (long)(fmod(left, 1) * 1e9)}, NULL);
}

/* A stream that has fallen behind goes on with the newest frame, as a camera's would. */
static frl_error *run_frame(stream *self, double *latency_ms)
{
    const double period_ms = 1000 / self->own.given->fps;
    const double frame = fmax(self->next_frame, floor((now_ms() - self->start_ms) / period_ms));
    const double arrival_ms = self->start_ms + frame * period_ms;
    self->times.dropped += (size_t)(frame - self->next_frame);
    self->next_frame = frame + 1;
    sleep_until(arrival_ms);
    TRY(session_run_again(&self->own, latency_ms));
    *latency_ms = now_ms() - arrival_ms;
    self->times.late += *latency_ms > period_ms;
    return NULL;
}

static frl_error *time_run(void *user)
{
    stream *self = user;
    stream_times *times = &self->times;
    if (times->count == self->capacity) {
        self->capacity = 2 * self->capacity + 1024;
        times->runs_ms = reallocate(times->runs_ms, self->capacity, sizeof *times->runs_ms);
    }
    double *run_ms = &times->runs_ms[times->count++];
    return self->own.given->fps > 0 ? run_frame(self, run_ms)
                                    : session_run_again(&self->own, run_ms);
}

static void *run_stream(void *user)
{
    stream *self = user;
    self->start_ms = now_ms();
    self->error = repeat(self->own.given, time_run, self);
    return NULL;
}

static frl_error *add_runner(session *own)
{
    TRY(frl_runner_create(own->network, &own->runner));
    for (size_t i = 0; i < own->input_count; i++) {
        const array *values = &own->inputs[i].values;
        TRY(frl_runner_bind_input(own->runner, i, values->type, values->rank, values->dims,
                                  values->data));
    }
    return frl_runner_run(own->runner);
}

/* Moves the stream's times to `all`. Returns the first of the two errors. */
static frl_error *collect(stream *from, stream_times *all, frl_error *error)
{
    const stream_times *own = &from->times;
    all->runs_ms = reallocate(all->runs_ms, all->count + own->count, sizeof *all->runs_ms);
    memcpy(all->runs_ms + all->count, own->runs_ms, own->count * sizeof *own->runs_ms);
    free(own->runs_ms);
    all->count += own->count;
    all->late += own->late;
    all->dropped += own->dropped;
    /* The last frame's period counts in full. */
    if (from->own.given->fps > 0)
        all->wall_ms = fmax(all->wall_ms, from->next_frame * 1000 / from->own.given->fps);
    if (!error)
        return from->error;
    frl_error_free(from->error);
    return error;
}

static frl_error *run_streams(stream *streams, size_t count, stream_times *times)
{
    times->peak_bytes = peak_resident_bytes();
    const double start_ms = now_ms();
    const double used_ms = processor_ms();
    size_t started = 1;
    while (started < count &&
           !pthread_create(&streams[started].thread, NULL, run_stream, &streams[started]))
        started++;
    run_stream(streams);
    for (size_t i = 1; i < started; i++)
        pthread_join(streams[i].thread, NULL);
    times->wall_ms = now_ms() - start_ms;
    times->processor_ms = processor_ms() - used_ms;

    frl_error *error =
        started < count
            ? frl_error_create(FRL_ERROR_LIMIT, "only %zu streams could be started", started)
            : NULL;
    for (size_t i = 0; i < started; i++)
        error = collect(&streams[i], times, error);
    sort_times(times->runs_ms, times->count);
    return error;
}

frl_error *time_streams(session *opened, stream_times *times)
{
    const size_t count = opened->given->streams ? (size_t)opened->given->streams : 1;
    stream *streams = allocate(count, sizeof *streams);
    frl_error *error = NULL;
    for (size_t i = 0; i < count && !error; i++) {
        streams[i].own = *opened;
        error = i ? add_runner(&streams[i].own) : NULL;
    }
    error = error ? error : run_streams(streams, count, times);
    for (size_t i = 1; i < count; i++)
        frl_runner_free(streams[i].own.runner);
    free(streams);
    return error;
}
