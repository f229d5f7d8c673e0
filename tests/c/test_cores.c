/* How many cores a network uses, which, and when. */
#include <ftw.h>
#include <pthread.h>
#include <sched.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <time.h>
#include <unistd.h>

#include "base/pool.h"
#include "samples.h"

enum {
    LONG_SIDE = 128,
    MOST_RUNS = 20000,
    VISITS = 20,
};

static cpu_set_t cores_of(pid_t thread)
{
    cpu_set_t cores;
    CPU_ZERO(&cores);
    (void)sched_getaffinity(thread, sizeof cores, &cores);
    return cores;
}

static cpu_set_t only_the_last(cpu_set_t cores, int *last)
{
    for (*last = CPU_SETSIZE - 1; !CPU_ISSET(*last, &cores);)
        --*last;
    CPU_ZERO(&cores);
    CPU_SET(*last, &cores);
    return cores;
}

static void the_default_pool_keeps_to_the_callers_affinity(void **state)
{
    int last = 0;
    const cpu_set_t all = cores_of(0);
    const cpu_set_t one = only_the_last(all, &last);
    frl_pool *pool = NULL;
    assert_int_equal(sched_setaffinity(0, sizeof one, &one), 0);
    assert_ok(frl_pool_create(0, &pool));
    assert_int_equal(sched_setaffinity(0, sizeof all, &all), 0);
    assert_int_equal(frl_pool_threads(pool), 1);
    frl_pool_free(pool);
}

/* Without any text, it makes a folder. */
typedef struct visit {
    cpu_set_t callers, workers;
    int workers_core;
    atomic_bool is_over;
} visit;

/* The worker notes where it is, and then joins the caller as if the system had put it there. */
static void join_the_caller(void *argument, size_t thread)
{
    visit *seen = argument;
    if (thread) {
        seen->workers_core = sched_getcpu();
        seen->workers = cores_of(0);
        (void)sched_setaffinity(0, sizeof(cpu_set_t), &seen->callers);
        (void)sched_setaffinity(0, sizeof(cpu_set_t), &seen->workers);
        atomic_store(&seen->is_over, true);
    }
    for (const time_t start = time(NULL); !atomic_load(&seen->is_over) && time(NULL) < start + 10;)
        sched_yield();
}

/* The system may move it back at any moment, so only most visits must find it elsewhere. */
static void a_worker_leaves_the_callers_core_and_keeps_its_affinity(void **state)
{
    int last = 0;
    const cpu_set_t all = cores_of(0);
    const cpu_set_t one = only_the_last(all, &last);
    if (CPU_COUNT(&all) < 2)
        skip();
    frl_pool *pool = NULL;
    assert_ok(frl_pool_create(2, &pool));
    assert_int_equal(sched_setaffinity(0, sizeof one, &one), 0);
    int kept = 0;
    int elsewhere = 0;
    for (int i = 0; i < VISITS; i++) {
        visit seen = {one};
        frl_pool_run(pool, join_the_caller, &seen);
        kept += CPU_EQUAL(&seen.workers, &all);
        elsewhere += seen.workers_core != last;
    }
    assert_int_equal(sched_setaffinity(0, sizeof all, &all), 0);
    frl_pool_free(pool);
    assert_int_equal(kept, VISITS);
    assert_true(elsewhere > VISITS / 2);
}

static void put(const char *mount, const char *name, const char *text)
{
    char path[128];
    snprintf(path, sizeof path, "%s/%s", mount, name);
    if (!text) {
        assert_int_equal(mkdir(path, S_IRWXU), 0);
        return;
    }
    FILE *file = fopen(path, "w");
    assert_non_null(file);
    fputs(text, file);
    assert_int_equal(fclose(file), 0);
}

static int remove_entry(const char *path, const struct stat *facts, int kind, struct FTW *place)
{
    return remove(path);
}

static void the_least_quota_above_a_process_counts(void **state)
{
    char mount[] = "/tmp/ferrule-XXXXXX";
    assert_non_null(mkdtemp(mount));
    assert_int_equal(frl_cgroup_cores("", mount), SIZE_MAX);
    put(mount, "cpu.max", "800000 100000\n");
    put(mount, "slice", NULL);
    put(mount, "slice/cpu.max", "250000 100000\n");
    put(mount, "slice/service", NULL);
    put(mount, "slice/service/cpu.max", "max 100000\n");
    assert_int_equal(frl_cgroup_cores("0::/\n", mount), 8);
    assert_int_equal(frl_cgroup_cores("0::/slice/service\n", mount), 3);
    assert_int_equal(frl_cgroup_cores("0::/outside/the/container\n", mount), 8);

    put(mount, "cpu", NULL);
    put(mount, "cpu/cpu.cfs_quota_us", "-1\n");
    put(mount, "cpu/job", NULL);
    put(mount, "cpu/job/cpu.cfs_quota_us", "50000\n");
    put(mount, "cpu/job/cpu.cfs_period_us", "100000\n");
    assert_int_equal(frl_cgroup_cores("3:cpuset:/\n2:cpu,cpuacct:/job\n0::/\n", mount), 1);
    assert_int_equal(frl_cgroup_cores("1:cpu:/\n0::/slice\n", mount), SIZE_MAX);
    assert_int_equal(nftw(mount, remove_entry, 4, FTW_DEPTH), 0);
}

typedef struct watch {
    pid_t thread;
    cpu_set_t wanted;
    atomic_bool has_seen, is_over;
} watch;

static void *watch_cores(void *argument)
{
    watch *self = argument;
    while (!atomic_load(&self->is_over) && !atomic_load(&self->has_seen)) {
        const cpu_set_t cores = cores_of(self->thread);
        atomic_store(&self->has_seen, CPU_EQUAL(&cores, &self->wanted));
        usleep(100);
    }
    return NULL;
}

static void a_run_keeps_to_the_listed_cores_and_gives_the_caller_back(void **state)
{
    int last = 0;
    const cpu_set_t before = cores_of(0);
    watch watcher = {gettid(), only_the_last(before, &last)};
    char settings[64];
    snprintf(settings, sizeof settings, "threads=3 cpu.affinity=%d,%d-%d", last, last, last);
    frl_runner *runner = runner_for(residual(LONG_SIDE, LONG_SIDE), settings);
    pthread_t thread;
    assert_int_equal(pthread_create(&thread, NULL, watch_cores, &watcher), 0);
    for (size_t run = 0; run < MOST_RUNS && !atomic_load(&watcher.has_seen); run++)
        assert_ok(run_residual(runner, LONG_SIDE, LONG_SIDE));
    atomic_store(&watcher.is_over, true);
    pthread_join(thread, NULL);
    assert_true(atomic_load(&watcher.has_seen));
    const cpu_set_t after = cores_of(0);
    assert_true(CPU_EQUAL(&before, &after));
    frl_runner_free(runner);
}

static void a_bad_list_of_cores_is_refused(void **state)
{
    assert_options_refused("cpu.affinity=big", "such as 0,4-7, not 'big'");
    assert_options_refused("cpu.affinity=0,", "not '0,'");
    assert_options_refused("cpu.affinity=3-1", "not '3-1'");
    assert_options_refused("cpu.affinity=0-99999999999999999999", "such as");
    assert_options_refused("cpu.affinity=1023", "cannot use core 1023");
}

/* A worker that never slept would use all the time that it was given. */
static void an_idle_network_uses_no_processor_time(void **state)
{
    frl_runner *runner = runner_for(residual(LONG_SIDE, LONG_SIDE), "threads=3");
    assert_ok(run_residual(runner, LONG_SIDE, LONG_SIDE));
    bool is_idle = false;
    for (int tries = 0; tries < 20 && !is_idle; tries++) {
        const clock_t start = clock();
        usleep(100 * 1000);
        is_idle = clock() - start < CLOCKS_PER_SEC / 1000;
    }
    assert_true(is_idle);
    frl_runner_free(runner);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(the_default_pool_keeps_to_the_callers_affinity),
        cmocka_unit_test(a_worker_leaves_the_callers_core_and_keeps_its_affinity),
        cmocka_unit_test(the_least_quota_above_a_process_counts),
        cmocka_unit_test(a_run_keeps_to_the_listed_cores_and_gives_the_caller_back),
        cmocka_unit_test(a_bad_list_of_cores_is_refused),
        cmocka_unit_test(an_idle_network_uses_no_processor_time),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
