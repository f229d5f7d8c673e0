/* The kernels behind top-k and non-maximum suppression. */
#include "harness.h"

static frl_cpu_keys draw_keys(trial *t, size_t length)
{
    frl_cpu_keys list = {NULL, length, draw_bool(t), draw_bool(t) ? -1 : 0};
    list.values = list.are_floats ? (void *)new_floats(t, length, true) : new_bytes(t, 4 * length);
    return list;
}

static int32_t key_at(frl_cpu_keys list, size_t place)
{
    int32_t bits = 0;
    float value = 0;
    memcpy(&bits, (const char *)list.values + 4 * place, 4);
    memcpy(&value, &bits, 4);
    if (list.are_floats)
        bits = isnan(value) ? INT32_MAX : bits < 0 ? -(bits & INT32_MAX) : bits;
    return bits ^ list.flip;
}

static void check_group_maxima(trial *t)
{
    const size_t groups = FRL_CPU_KEY_GROUPS * draw_size(t, 1, 3, 4);
    const frl_cpu_keys list = draw_keys(t, groups + draw_size(t, 0, 200, 4096));
    int32_t *maxima = new_output(t, 4 * groups);
    int32_t *expected = new_output(t, 4 * groups);
    for (size_t i = 0; i < list.length; i++)
        expected[i % groups] =
            FRL_MAX(key_at(list, i), i < groups ? INT32_MIN : expected[i % groups]);
    RUN(t, list.length, t->kernels->selection.group_maxima(&list, groups, maxima));
    expect_bytes(t, expected, maxima, 4 * groups);
}

static void check_filter(trial *t)
{
    const frl_cpu_keys list = draw_keys(t, draw_size(t, 1, 100, 4096));
    const int32_t least = key_at(list, (size_t)draw(t, 0, (int64_t)list.length - 1));
    frl_cpu_candidates found = {new_output(t, 4 * list.length), new_output(t, 4 * list.length)};
    frl_cpu_candidates expected = {new_output(t, 4 * list.length), new_output(t, 4 * list.length)};
    for (uint32_t i = 0; i < list.length; i++) {
        if (key_at(list, i) < least)
            continue;
        expected.keys[expected.count] = key_at(list, i);
        expected.places[expected.count++] = 7 + i;
    }
    RUN(t, list.length, (found.count = 0, t->kernels->selection.filter(&list, least, 7, &found)));
    expect_bytes(t, &expected.count, &found.count, sizeof found.count);
    expect_bytes(t, expected.keys, found.keys, 4 * expected.count);
    expect_bytes(t, expected.places, found.places, 4 * expected.count);
}

static void check_sort_few(trial *t)
{
    const size_t count = draw_size(t, 1, FRL_CPU_FEW_KEYS, 32);
    const frl_cpu_candidates few = {new_output(t, 4 * count), new_output(t, 4 * count), count};
    uint32_t *sorted = new_output(t, 4 * count);
    uint32_t *expected = new_output(t, 4 * count);
    const int64_t spread = draw_bool(t) ? 3 : INT32_MAX;
    for (uint32_t i = 0; i < count; i++) {
        few.keys[i] = (int32_t)draw(t, -spread - 1, spread);
        few.places[i] = i;
        size_t to = i;
        for (; to && few.keys[expected[to - 1]] < few.keys[i]; to--)
            expected[to] = expected[to - 1];
        expected[to] = i;
    }
    RUN(t, count, t->kernels->selection.sort_few(&few, sorted));
    expect_bytes(t, expected, sorted, 4 * count);
}

/* Corners on a grid give exact areas, some of them 0. */
static frl_cpu_box draw_box(trial *t)
{
    frl_cpu_box box = {(float)draw(t, 0, 9), (float)draw(t, 0, 9)};
    box.bottom = box.top + (float)draw(t, 0, 5);
    box.right = box.left + (float)draw(t, 0, 5);
    box.area = (box.bottom - box.top) * (box.right - box.left);
    return box;
}

static void check_overlaps(trial *t)
{
    const size_t count = draw_size(t, 1, 40, 100);
    const frl_cpu_boxes others = {new_output(t, 4 * count), new_output(t, 4 * count),
                                  new_output(t, 4 * count), new_output(t, 4 * count),
                                  new_output(t, 4 * count), count};
    const frl_cpu_box box = draw_box(t);
    const float limit = t->is_timed ? 1 : (float)draw(t, 0, 4) / 8;
    bool expected = false;
    for (size_t i = 0; i < count; i++) {
        const frl_cpu_box other = draw_box(t);
        others.top[i] = other.top;
        others.left[i] = other.left;
        others.bottom[i] = other.bottom;
        others.right[i] = other.right;
        others.area[i] = other.area;
        const float shared = fmaxf(fminf(box.bottom, other.bottom) - fmaxf(box.top, other.top), 0) *
                             fmaxf(fminf(box.right, other.right) - fmaxf(box.left, other.left), 0);
        expected |= shared > limit * (box.area + other.area - shared);
    }
    bool found = false;
    RUN(t, count, found = t->kernels->selection.overlaps(&box, &others, limit));
    expect_bytes(t, &expected, &found, sizeof found);
}

const kernel_case selection_cases[] = {
    {"group_maxima", check_group_maxima},
    {"filter_keys", check_filter},
    {"sort_few", check_sort_few},
    {"overlaps", check_overlaps},
    {NULL},
};
