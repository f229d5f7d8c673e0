#include "affinity.h"

#include <ctype.h>
#include <stdlib.h>

static bool read_core(const char **text, size_t *core)
{
    if (!isdigit((unsigned char)**text))
        return false;
    char *end = NULL;
    *core = strtoul(*text, &end, 10);
    *text = end;
    return *core < CPU_SETSIZE;
}

static bool read_list(const char *text, cpu_set_t *cores)
{
    do {
        size_t first = 0;
        if (!read_core(&text, &first))
            return false;
        size_t last = first;
        if (*text == '-') {
            text++;
            if (!read_core(&text, &last) || last < first)
                return false;
        }
        for (; first <= last; first++)
            CPU_SET(first, cores);
    } while (*text++ == ',');
    return !text[-1];
}

/* Only trying shows which cores the system will grant: it leaves out the others without a word. */
static frl_error *check_granted(const char *list, const frl_cpu_affinity *affinity)
{
    frl_cpu_affinity before;
    cpu_set_t granted;
    CPU_ZERO(&granted);
    frl_cpu_move_thread(affinity, &before);
    (void)sched_getaffinity(0, sizeof granted, &granted);
    frl_cpu_move_thread(&before, NULL);
    for (size_t core = 0; core < CPU_SETSIZE; core++)
        if (CPU_ISSET(core, &affinity->cores) && !CPU_ISSET(core, &granted))
            return frl_error_create(FRL_ERROR_OPTION,
                                    "cpu.affinity is '%s', but this process cannot use core %zu",
                                    list, core);
    return NULL;
}

frl_error *frl_cpu_read_affinity(const char *list, frl_cpu_affinity *affinity)
{
    *affinity = (frl_cpu_affinity){0};
    if (!list || !*list)
        return NULL;
    if (!read_list(list, &affinity->cores))
        return frl_error_create(FRL_ERROR_OPTION,
                                "cpu.affinity takes a list of cores such as 0,4-7, not '%s'", list);
    affinity->count = (size_t)CPU_COUNT(&affinity->cores);
    return check_granted(list, affinity);
}

void frl_cpu_move_thread(const frl_cpu_affinity *affinity, frl_cpu_affinity *before)
{
    if (before)
        before->count = 0;
    if (!affinity->count || (before && sched_getaffinity(0, sizeof(cpu_set_t), &before->cores)))
        return;
    if (!sched_setaffinity(0, sizeof(cpu_set_t), &affinity->cores) && before)
        before->count = (size_t)CPU_COUNT(&before->cores);
}
