#include <fcntl.h>
#include <sched.h>
#include <stdlib.h>
#include <unistd.h>

#include "base/checked.h"
#include "base/limits.h"
#include "base/pool.h"

/* Reads up to two numbers. One that is missing, "max" or negative comes out below 1. */
static void read_numbers(const char *path, long *first, long *second)
{
    char text[64] = "";
    int fd = open(path, O_RDONLY | O_CLOEXEC);
    if (fd >= 0) {
        if (read(fd, text, sizeof text - 1) < 0)
            text[0] = '\0';
        close(fd);
    }
    char *rest = NULL;
    *first = strtol(text, &rest, 10);
    *second = strtol(rest, NULL, 10);
}

/* The quota of the cgroup that a container sees as its root, in cores; or SIZE_MAX. */
static size_t cgroup_cores(void)
{
    long quota = 0;
    long period = 0;
    long unused = 0;
    read_numbers("/sys/fs/cgroup/cpu.max", &quota, &period);
    if (quota <= 0) {
        read_numbers("/sys/fs/cgroup/cpu/cpu.cfs_quota_us", &quota, &unused);
        read_numbers("/sys/fs/cgroup/cpu/cpu.cfs_period_us", &period, &unused);
    }
    return quota > 0 && period > 0 ? frl_divide_up((size_t)quota, (size_t)period) : SIZE_MAX;
}

size_t frl_usable_cores(void)
{
    cpu_set_t allowed;
    long cores = sched_getaffinity(0, sizeof allowed, &allowed) ? sysconf(_SC_NPROCESSORS_ONLN)
                                                                : CPU_COUNT(&allowed);
    size_t usable = (size_t)frl_clamp(cores, 1, FRL_MAX_THREADS);
    size_t quota = cgroup_cores();
    return FRL_MIN(usable, quota);
}
