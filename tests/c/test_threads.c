/* Sharing a network, or a pool, between threads and across a fork. */
#include <pthread.h>
#include <semaphore.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/memory.h"
#include "samples.h"
#include "support/hash.h"

enum {
    CALLERS = 8,
    SHAPES = 5,
    TURNS = 15,
    WIDTH = 96
};

#ifdef __SANITIZE_THREAD__
/* ThreadSanitizer would otherwise stop a forked child that starts threads. */
FRL_API const char *__tsan_default_options(void);
const char *__tsan_default_options(void)
{
    return "die_after_fork=0";
}
#endif

static int64_t height_of(size_t shape)
{
    return 1 + 16 * (int64_t)shape;
}

/* Fractions, so that any change in the order of a sum would show in the bits. */
static frl_error *run_shape(frl_runner *runner, size_t shape, uint64_t *digest)
{
    static _Thread_local float x[(1 + 16 * SHAPES) * WIDTH * CHANNELS];
    for (size_t i = 0; i < FRL_COUNT_OF(x); i++)
        x[i] = 1 / (float)(1 + (i + shape) % 97);
    FRL_TRY(frl_runner_bind_input(runner, 0, FRL_FLOAT32,
                                  FRL_INTS(1, height_of(shape), WIDTH, CHANNELS), x));
    FRL_TRY(frl_runner_run(runner));
    const frl_tensor *y = frl_runner_output(runner, 0);
    *digest = frl_hash_bytes(0, frl_tensor_data(y), frl_tensor_bytes(y));
    return NULL;
}

typedef struct caller {
    frl_runner *runner;
    size_t index;
    const uint64_t *expected;
    frl_error *error;
    pthread_t thread;
} caller;

static void *call_repeatedly(void *argument)
{
    caller *self = argument;
    for (size_t turn = 0; turn < TURNS && !self->error; turn++) {
        size_t shape = (self->index + turn * (1 + self->index % 3)) % SHAPES;
        uint64_t digest = 0;
        self->error = run_shape(self->runner, shape, &digest);
        if (!self->error && digest != self->expected[shape])
            self->error = frl_error_create(FRL_ERROR_ARGUMENT, "shape %zu has other bits", shape);
    }
    return NULL;
}

/* Runs the callers on the networks in turn, and checks them against one thread's results. */
static void run_callers(size_t network_count, frl_network *const *networks)
{
    uint64_t expected[SHAPES];
    frl_runner *alone = runner_for(residual(FRL_OPEN, WIDTH), "threads=1");
    for (size_t shape = 0; shape < SHAPES; shape++)
        assert_ok(run_shape(alone, shape, &expected[shape]));

    caller callers[CALLERS];
    for (size_t i = 0; i < CALLERS; i++) {
        callers[i] = (caller){.index = i, .expected = expected};
        assert_ok(frl_runner_create(networks[i % network_count], &callers[i].runner));
        assert_int_equal(pthread_create(&callers[i].thread, NULL, call_repeatedly, &callers[i]), 0);
    }
    for (size_t i = 0; i < CALLERS; i++)
        pthread_join(callers[i].thread, NULL);
    for (size_t i = 0; i < CALLERS; i++) {
        assert_ok(callers[i].error);
        assert_true(frl_runner_counter(callers[i].runner, "plans_built") > SHAPES);
        assert_int_not_equal(frl_runner_counter(alone, "weights_packed"), 0);
        assert_int_equal(frl_runner_counter(callers[i].runner, "weights_packed"),
                         frl_runner_counter(alone, "weights_packed"));
        assert_int_equal(frl_runner_counter(callers[i].runner, "weight_bytes"),
                         frl_runner_counter(alone, "weight_bytes"));
        frl_runner_free(callers[i].runner);
    }
    frl_runner_free(alone);
}

static frl_network *new_network(const frl_options *options)
{
    frl_model *model = NULL;
    frl_network *network = NULL;
    assert_ok(frl_graph_finish(residual(FRL_OPEN, WIDTH), &model));
    assert_ok(frl_network_create(model, options, &network));
    frl_model_free(model);
    return network;
}

static void eight_runners_share_a_network_and_one_copy_of_its_weights(void **state)
{
    frl_options *options = options_from("threads=2 plan_cache=2");
    frl_network *network = new_network(options);
    run_callers(1, &network);
    frl_network_free(network);
    frl_options_free(options);
}

static void networks_share_a_pool(void **state)
{
    frl_options *options = options_from("plan_cache=2");
    frl_pool *pool = NULL;
    assert_ok(frl_pool_create(3, &pool));
    frl_options_set_pool(options, pool);
    frl_pool_free(pool);
    frl_network *networks[] = {new_network(options), new_network(options)};
    frl_options_free(options);
    run_callers(2, networks);
    frl_network_free(networks[0]);
    frl_network_free(networks[1]);
}

/* Thread 0 stays until a worker has joined it. */
static void meet(void *met, size_t thread)
{
    if (thread)
        atomic_store((atomic_bool *)met, true);
    for (int waited = 0; waited < 10000 && !atomic_load((atomic_bool *)met); waited++)
        usleep(1000);
}

static bool workers_come(frl_pool *pool)
{
    atomic_bool met = false;
    frl_pool_run(pool, meet, &met);
    return met;
}

typedef struct parent {
    frl_runner *runner;
    frl_pool *pool;
    pid_t child;
} parent;

/* ThreadSanitizer tells threads by their stacks, and does not know that the parent's are gone. */
static void avoid_old_stacks(void)
{
    pthread_attr_t settings;
    size_t bytes = 0;
    pthread_getattr_default_np(&settings);
    pthread_attr_getstacksize(&settings, &bytes);
    pthread_attr_setstacksize(&settings, 2 * bytes);
    pthread_setattr_default_np(&settings);
    pthread_attr_destroy(&settings);
}

static void *fork_and_run(void *argument)
{
    parent *self = argument;
    self->child = fork();
    if (self->child != 0)
        return NULL;
    avoid_old_stacks();
    bool works = !run_residual(self->runner, 128, 128) && !run_residual(self->runner, 100, 90) &&
                 workers_come(self->pool);
    frl_runner_free(self->runner);
    frl_pool_free(self->pool);
    _exit(!works);
}

static void a_forked_child_restarts_the_workers(void **state)
{
    frl_options *options = options_from("");
    frl_pool *pool = NULL;
    frl_runner *runner = NULL;
    assert_ok(frl_pool_create(2, &pool));
    frl_options_set_pool(options, pool);
    assert_ok(try_runner(residual(FRL_OPEN, FRL_OPEN), options, &runner));
    frl_options_free(options);
    assert_ok(run_residual(runner, 128, 128));
    assert_true(workers_come(pool));

    /* From the newest thread: qemu 7.2 aborts if the child of any other starts one. */
    parent self = {runner, pool};
    pthread_t newest;
    assert_int_equal(pthread_create(&newest, NULL, fork_and_run, &self), 0);
    assert_int_equal(pthread_join(newest, NULL), 0);
    int status = -1;
    assert_int_equal(waitpid(self.child, &status, 0), self.child);
    assert_int_equal(status, 0);
    assert_ok(run_residual(runner, 128, 128));
    frl_runner_free(runner);
    frl_pool_free(pool);
}

/* ---- A fork at each point where another thread allocates, frees or asks whether to stop ---- */

typedef struct warm_up {
    frl_network *network;
    frl_runner *runner;
    atomic_long points_left;
    sem_t has_stopped, may_go_on;
    frl_error *error;
    pid_t child;
} warm_up;

static bool stop_at_point(void *argument)
{
    warm_up *self = argument;
    if (atomic_fetch_sub(&self->points_left, 1) == 0) {
        sem_post(&self->has_stopped);
        sem_wait(&self->may_go_on);
    }
    return false;
}

static void *allocate_at_point(void *self, size_t bytes, size_t alignment)
{
    stop_at_point(self);
    return frl_system_allocator().allocate(NULL, bytes, alignment);
}

static void release_at_point(void *self, void *memory)
{
    frl_system_allocator().release(NULL, memory);
    stop_at_point(self);
}

/* The second size evicts the first one's plan, and outgrows its memory. */
static frl_error *run_two_sizes(frl_runner *runner)
{
    FRL_TRY(run_residual(runner, 3, WIDTH));
    return run_residual(runner, 128, WIDTH);
}

static void *warm_up_runner(void *argument)
{
    warm_up *self = argument;
    self->error = run_two_sizes(self->runner);
    if (self->points_left >= 0) {
        sem_post(&self->has_stopped);
        sem_wait(&self->may_go_on);
    }
    return NULL;
}

static void *fork_and_use_everything(void *argument)
{
    warm_up *self = argument;
    self->child = fork();
    if (self->child != 0)
        return NULL;
    alarm(60);
    avoid_old_stacks();
    self->points_left = -1;
    frl_runner *fresh = NULL;
    const bool works = !frl_runner_create(self->network, &fresh) && !run_two_sizes(fresh) &&
                       !run_two_sizes(self->runner);
    frl_runner_free(fresh);
    frl_runner_free(self->runner);
    frl_network_free(self->network);
    _exit(!works);
}

/* Returns whether the warm-up has so many points. */
static bool fork_at(long point)
{
    warm_up self = {.points_left = -1};
    sem_init(&self.has_stopped, 0, 0);
    sem_init(&self.may_go_on, 0, 0);
    /* No thread may be starting or ending at the fork: AddressSanitizer allocates for it then, and
     * unlike libc's, its allocator's locks stay taken in the child. */
    frl_pool *pool = NULL;
    assert_ok(frl_pool_create(2, &pool));
    assert_true(workers_come(pool));
    frl_options *options = options_from("plan_cache=1");
    frl_options_set_pool(options, pool);
    frl_pool_free(pool);
    frl_options_set_allocator(options, &(frl_allocator){.size = sizeof(frl_allocator),
                                                        .allocate = allocate_at_point,
                                                        .release = release_at_point,
                                                        .user = &self});
    self.network = new_network(options);
    frl_options_free(options);
    assert_ok(frl_runner_create(self.network, &self.runner));
    frl_runner_set_cancel_callback(self.runner, stop_at_point, &self);
    self.points_left = point;

    pthread_t warming;
    pthread_t forking;
    assert_int_equal(pthread_create(&warming, NULL, warm_up_runner, &self), 0);
    sem_wait(&self.has_stopped);
    assert_int_equal(pthread_create(&forking, NULL, fork_and_use_everything, &self), 0);
    pthread_join(forking, NULL);
    int status = -1;
    assert_int_equal(waitpid(self.child, &status, 0), self.child);
    sem_post(&self.may_go_on);
    pthread_join(warming, NULL);
    if (status)
        fail_msg("the child of point %ld ended with the status %#x", point, (unsigned)status);
    assert_ok(self.error);
    const bool was_reached = atomic_exchange(&self.points_left, -1) < 0;
    frl_runner_free(self.runner);
    frl_network_free(self.network);
    return was_reached;
}

static void a_forked_child_runs_wherever_another_thread_was(void **state)
{
    long point = 0;
    while (fork_at(point))
        point++;
    assert_true(point > 20);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_forked_child_restarts_the_workers),
        cmocka_unit_test(a_forked_child_runs_wherever_another_thread_was),
        cmocka_unit_test(eight_runners_share_a_network_and_one_copy_of_its_weights),
        cmocka_unit_test(networks_share_a_pool),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
