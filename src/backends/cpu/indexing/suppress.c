/* Non-maximum suppression. In the first round, each class of each image fills its own rows of the
 * result. In the second, one task closes the gaps between them. */
#include <math.h>

#include "backends/cpu/indexing/sorting.h"

enum {
    BOXES,
    SCORES,
    ROW = 3,  /* image, class and box */
    END = -1, /* in place of an image, after a class's last row */
    /* Few boxes are usually looked at, so at first only so many are sorted for each that is kept.
     */
    SORTED_AT_FIRST = 4,
    BOXES_BETWEEN_POLLS = 64,
};

typedef struct suppress_step {
    frl_cpu_step step;
    frl_cpu_split lists;
    size_t boxes, classes, most;
    float overlap, threshold;
    size_t kept, work; /* in scratch */
} suppress_step;

static bool supports(const frl_cpu *cpu, const frl_layer *layer, frl_reason *reason)
{
    const frl_tensor *scores = frl_layer_input(layer, SCORES);
    if (!frl_cpu_is_f32(frl_layer_input(layer, BOXES)) || !frl_cpu_is_f32(scores))
        return frl_refuse(reason, "it suppresses only float32 boxes");
    if (frl_layer_float(layer, FRL_ATTR_BETA) > 0)
        return frl_refuse(reason, "it has no soft suppression");
    return (frl_layer_int(layer, FRL_ATTR_COUNT) && frl_cpu_dim(scores, 2) <= INT32_MAX / 64) ||
           frl_refuse(reason, "it keeps at least one of at most %d boxes", INT32_MAX / 64);
}

/* A float is above the result just if it is above the double. */
static float rounded_down(double value)
{
    const float near = (float)value;
    return near > value ? nextafterf(near, -INFINITY) : near;
}

static int32_t key_of(float value)
{
    int32_t bits = 0;
    memcpy(&bits, &value, sizeof bits);
    return bits < 0 ? -(bits & INT32_MAX) : bits;
}

static float lesser(float a, float b)
{
    return a < b || isnan(b) ? a : b;
}

static frl_cpu_box box_at(const float *corners)
{
    frl_cpu_box box = {lesser(corners[0], corners[2]), lesser(corners[1], corners[3]),
                       -lesser(-corners[0], -corners[2]), -lesser(-corners[1], -corners[3])};
    box.area = (box.bottom - box.top) * (box.right - box.left);
    return box;
}

static void keep(frl_cpu_boxes *kept, frl_cpu_box box)
{
    const size_t at = kept->count++;
    kept->top[at] = box.top;
    kept->left[at] = box.left;
    kept->bottom[at] = box.bottom;
    kept->right[at] = box.right;
    kept->area[at] = box.area;
}

static void suppress(const suppress_step *self, const frl_cpu_task *task, size_t list)
{
    const size_t most = self->most;
    const size_t image = list / self->classes;
    const float *corners = (const float *)task->call->inputs[BOXES] + image * self->boxes * 4;
    const float *scores = (const float *)task->call->inputs[SCORES] + list * self->boxes;
    int64_t *rows = (int64_t *)task->call->outputs[0] + list * most * ROW;
    float *room = (float *)(task->scratch + self->kept);
    frl_cpu_boxes kept = {room, room + most, room + 2 * most, room + 3 * most, room + 4 * most};
    const frl_cpu_keys keys = {scores, self->boxes, true};
    const int32_t least = isnan(self->threshold) ? INT32_MAX : key_of(self->threshold) + 1;
    void *work = task->scratch + self->work;

    /* With several classes, the threshold usually leaves few boxes to each. */
    size_t wanted = self->classes == 1 ? SORTED_AT_FIRST * most : self->boxes;
    frl_cpu_order order = frl_cpu_best_first(task, keys, least, wanted, work);
    for (size_t i = 0; kept.count < most; i++) {
        if (i == order.count && i >= wanted && wanted < self->boxes) {
            wanted = self->boxes;
            order = frl_cpu_best_first(task, keys, least, wanted, work);
        }
        if (i >= order.count || (i % BOXES_BETWEEN_POLLS == BOXES_BETWEEN_POLLS - 1 &&
                                 frl_call_is_cancelled(task->call)))
            break;
        const uint32_t place = order.places[i];
        const frl_cpu_box box = box_at(corners + (size_t)place * 4);
        if (isnan(scores[place]) || task->kernels->selection.overlaps(&box, &kept, self->overlap))
            continue;
        const int64_t row[ROW] = {(int64_t)image, (int64_t)(list % self->classes), place};
        memcpy(rows + kept.count * ROW, row, sizeof row);
        keep(&kept, box);
    }
    if (kept.count < most)
        rows[kept.count * ROW] = END;
}

static void close_gaps(const suppress_step *self, const frl_call *call)
{
    int64_t *rows = call->outputs[0];
    float *kept_scores = call->outputs[1];
    size_t total = 0;
    for (size_t list = 0; list < self->lists.units; list++) {
        const float *scores = (const float *)call->inputs[SCORES] + list * self->boxes;
        const int64_t *row = rows + list * self->most * ROW;
        for (size_t i = 0; i < self->most && row[0] != END; i++, row += ROW, total++) {
            kept_scores[total] = scores[row[2]];
            memmove(rows + total * ROW, row, ROW * sizeof *row);
        }
    }
    const size_t unused = self->lists.units * self->most - total;
    memset(rows + total * ROW, 0, unused * ROW * sizeof *rows);
    memset(kept_scores + total, 0, unused * sizeof *kept_scores);
    *(int64_t *)call->outputs[2] = (int64_t)total;
}

static void run(const void *step, const frl_cpu_task *task)
{
    const suppress_step *self = step;
    const frl_cpu_span lists = frl_cpu_span_of(self->lists, task->index);
    for (size_t i = 0; i < lists.count && task->round == 0; i++)
        suppress(self, task, lists.first + i);
    if (task->round == 1 && task->index == 0)
        close_gaps(self, task->call);
}

static frl_error *create(frl_cpu_build *build, const char **kernel)
{
    suppress_step *self = (suppress_step *)build->step;
    const frl_layer *layer = build->layer;
    const frl_tensor *scores = frl_layer_input(layer, SCORES);
    self->classes = frl_cpu_dim(scores, 1);
    self->boxes = frl_cpu_dim(scores, 2);
    self->most = (size_t)frl_layer_int(layer, FRL_ATTR_COUNT);
    self->overlap = rounded_down(frl_layer_float(layer, FRL_ATTR_OVERLAP));
    self->threshold = rounded_down(frl_layer_float(layer, FRL_ATTR_THRESHOLD));
    self->kept = frl_cpu_reserve(build, self->most * sizeof(frl_cpu_box));
    self->work = frl_cpu_reserve(build, frl_cpu_sorting_bytes(self->boxes));
    self->lists = frl_cpu_split_evenly(build, frl_cpu_extent(scores, 0, 2), (double)self->boxes, 0);
    self->step.rounds = 2;
    self->step.run = run;
    return NULL;
}

const frl_cpu_op frl_cpu_suppress_op = {supports, NULL, create, sizeof(suppress_step), false, true};
