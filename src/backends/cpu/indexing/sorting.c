/* The working memory has two halves. The candidates lie in the first, and the order in the second.
 * A radix sort goes to and fro between them. */
#include "backends/cpu/indexing/sorting.h"

enum {
    KEYS_BETWEEN_POLLS = 1 << 16,
    DIGITS = 4,
    RADIX = 256,
};

static void *second_half(void *work, size_t length)
{
    return (char *)work + frl_cpu_sorting_bytes(length) / 2;
}

frl_cpu_candidates frl_cpu_candidates_in(void *work, size_t length)
{
    return (frl_cpu_candidates){work, (uint32_t *)work + length};
}

static bool stops_at(const frl_cpu_task *task, size_t index)
{
    return index % KEYS_BETWEEN_POLLS == KEYS_BETWEEN_POLLS - 1 &&
           frl_call_is_cancelled(task->call);
}

/* As an unsigned number, the best key is the least. */
typedef struct item {
    uint32_t key, place;
} item;

static size_t digit_of(item of, size_t digit)
{
    return of.key >> 8 * digit & (RADIX - 1);
}

static bool distribute(const frl_cpu_task *task, const item *from, size_t count, size_t digit,
                       uint32_t *counts, item *to)
{
    for (uint32_t value = 0, start = 0; value < RADIX; value++) {
        start += counts[value];
        counts[value] = start - counts[value];
    }
    for (size_t i = 0; i < count; i++) {
        if (stops_at(task, i))
            return false;
        to[counts[digit_of(from[i], digit)]++] = from[i];
    }
    return true;
}

static frl_cpu_order radix_sort(const frl_cpu_task *task, frl_cpu_candidates all, item *first,
                                item *second)
{
    uint32_t counts[DIGITS][RADIX] = {0};
    for (size_t i = 0; i < all.count; i++) {
        if (stops_at(task, i))
            return (frl_cpu_order){0};
        const item next = {(uint32_t)all.keys[i] ^ INT32_MAX, all.places[i]};
        second[i] = next;
#pragma GCC unroll 4
        for (size_t digit = 0; digit < DIGITS; digit++)
            counts[digit][digit_of(next, digit)]++;
    }
    item *items = second;
    for (size_t digit = 0; digit < DIGITS; digit++) {
        if (counts[digit][digit_of(items[0], digit)] == all.count)
            continue;
        item *other = items == second ? first : second;
        if (!distribute(task, items, all.count, digit, counts[digit], other))
            return (frl_cpu_order){0};
        items = other;
    }
    uint32_t *places = (uint32_t *)second;
    for (size_t i = 0; i < all.count; i++)
        places[i] = items[i].place;
    return (frl_cpu_order){places, all.count};
}

frl_cpu_order frl_cpu_sort(const frl_cpu_task *task, frl_cpu_candidates all, void *work,
                           size_t length)
{
    void *second = second_half(work, length);
    if (all.count > FRL_CPU_FEW_KEYS)
        return radix_sort(task, all, work, second);
    task->kernels->selection.sort_few(&all, second);
    return (frl_cpu_order){second, all.count};
}

/* The list is dealt into groups, each of which has its greatest key. So at least `wanted` keys
 * reach the wanted-th of those, and with twice as many groups few more do. */
static int32_t bound_for(const frl_cpu_task *task, frl_cpu_keys list, size_t wanted, void *work)
{
    const size_t groups = frl_round_up(2 * wanted, FRL_CPU_KEY_GROUPS);
    if (list.length < 3 * groups)
        return INT32_MIN;
    /* A sort of the groups uses only the start of each half, so these outlast it. */
    int32_t *maxima = (int32_t *)second_half(work, list.length) + 2 * groups;
    task->kernels->selection.group_maxima(&list, groups, maxima);
    frl_cpu_candidates all = {maxima, work, groups};
    for (uint32_t i = 0; i < groups; i++)
        all.places[i] = i;
    const frl_cpu_order order = frl_cpu_sort(task, all, work, list.length);
    return order.count ? maxima[order.places[wanted - 1]] : INT32_MAX;
}

frl_cpu_order frl_cpu_best_first(const frl_cpu_task *task, frl_cpu_keys list, int32_t least,
                                 size_t wanted, void *work)
{
    const int32_t bound = wanted < list.length ? bound_for(task, list, wanted, work) : INT32_MIN;
    frl_cpu_candidates found = frl_cpu_candidates_in(work, list.length);
    for (size_t first = 0; first < list.length; first += KEYS_BETWEEN_POLLS) {
        if (first && frl_call_is_cancelled(task->call))
            return (frl_cpu_order){0};
        frl_cpu_keys part = list;
        part.values = (const int32_t *)list.values + first;
        part.length = FRL_MIN(list.length - first, (size_t)KEYS_BETWEEN_POLLS);
        task->kernels->selection.filter(&part, FRL_MAX(least, bound), (uint32_t)first, &found);
    }
    return frl_cpu_sort(task, found, work, list.length);
}
