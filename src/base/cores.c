#include <fcntl.h>
#include <limits.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/limits.h"
#include "base/pool.h"
#include "numerics/checked.h"

/* A file that cannot be read is empty. */
static void read_text(const char *path, char *text, size_t size)
{
    const int fd = open(path, O_RDONLY | O_CLOEXEC);
    const ssize_t length = fd < 0 ? 0 : read(fd, text, size - 1);
    text[FRL_MAX(length, 0)] = '\0';
    if (fd >= 0)
        close(fd);
}

/* Reads up to two numbers. One that is missing, "max" or negative comes out below 1. */
static void read_numbers(const char *folder, const char *name, long *first, long *second)
{
    char path[PATH_MAX];
    char text[64] = "";
    if (snprintf(path, sizeof path, "%s/%s", folder, name) < (int)sizeof path)
        read_text(path, text, sizeof text);
    char *rest = NULL;
    *first = strtol(text, &rest, 10);
    *second = strtol(rest, NULL, 10);
}

static size_t quota_in(const char *folder)
{
    long quota = 0;
    long period = 0;
    long unused = 0;
    read_numbers(folder, "cpu.max", &quota, &period);
    if (quota <= 0)
        read_numbers(folder, "cpu.cfs_quota_us", &quota, &unused);
    if (quota > 0 && period <= 0)
        read_numbers(folder, "cpu.cfs_period_us", &period, &unused);
    return quota > 0 && period > 0 ? frl_divide_up((size_t)quota, (size_t)period) : SIZE_MAX;
}

/* A group is held to the quotas of all those above it. In a container only the top may be there. */
static size_t least_quota(const char *mount, const char *controller, const char *group)
{
    char folder[PATH_MAX];
    const size_t top = strlen(mount) + strlen(controller);
    (void)snprintf(folder, sizeof folder, "%s%s%.*s", mount, controller, (int)strcspn(group, "\n"),
                   group);
    size_t cores = quota_in(folder);
    for (char *slash = NULL; (slash = strrchr(folder, '/')) && (size_t)(slash - folder) >= top;) {
        *slash = '\0';
        const size_t above = quota_in(folder);
        cores = FRL_MIN(cores, above);
    }
    return cores;
}

size_t frl_cgroup_cores(const char *membership, const char *mount)
{
    static const char *const first_version[] = {":cpu:", ":cpu,cpuacct:", ":cpuacct,cpu:"};
    for (size_t i = 0; i < FRL_COUNT_OF(first_version); i++) {
        const char *found = strstr(membership, first_version[i]);
        if (found)
            return least_quota(mount, "/cpu", found + strlen(first_version[i]));
    }
    const char *found = strstr(membership, "0::");
    return least_quota(mount, "", found ? found + strlen("0::") : "");
}

size_t frl_usable_cores(void)
{
    cpu_set_t allowed;
    long cores = sched_getaffinity(0, sizeof allowed, &allowed) ? sysconf(_SC_NPROCESSORS_ONLN)
                                                                : CPU_COUNT(&allowed);
    char membership[PATH_MAX];
    read_text("/proc/self/cgroup", membership, sizeof membership);
    size_t usable = (size_t)frl_clamp(cores, 1, FRL_MAX_THREADS);
    size_t quota = frl_cgroup_cores(membership, "/sys/fs/cgroup");
    return FRL_MIN(usable, quota);
}
