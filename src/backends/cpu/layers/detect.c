/* An SSD's post-processing, in its usual form: one class for each box, suppressed across classes.
 * Boxes are taken best first, and only those are decoded. */
#include <math.h>

#include "backends/cpu/cpu.h"

enum {
    ENCODINGS,
    SCORES,
    ANCHORS,
    /* Boxes compete in heats, so that taking one replays only its heat and the final. */
    HEAT = 128,
};

typedef struct detect_step {
    frl_cpu_step step;
    size_t boxes, classes, heats, most;
    double overlap, threshold;
    const double *factors;
    size_t labels, scores, leaders; /* in scratch */
} detect_step;

static bool supports(const frl_cpu *cpu, const frl_layer *layer, frl_reason *reason)
{
    const frl_tensor *scores = frl_layer_input(layer, SCORES);
    if (frl_layer_int(layer, FRL_ATTR_COUNT_PER_CLASS) ||
        frl_layer_int(layer, FRL_ATTR_CLASSES_PER_BOX) != 1)
        return frl_refuse(reason, "it suppresses only across classes, with one for each box");
    if (!frl_tensor_count(frl_layer_output(layer, 0)) ||
        frl_tensor_count(scores) > FRL_CPU_LONGEST_RANKING)
        return frl_refuse(reason, "it keeps at least one box, by at most %d scores",
                          FRL_CPU_LONGEST_RANKING);
    for (size_t i = ENCODINGS; i <= ANCHORS; i++)
        if (!frl_cpu_check_type(frl_layer_input(layer, i), reason))
            return false;
    return true;
}

static float value_at(const frl_call *call, size_t input, size_t index)
{
    const frl_tensor *tensor = frl_layer_input(call->layer, input);
    if (frl_cpu_is_f32(tensor))
        return ((const float *)call->inputs[input])[index];
    const frl_cpu_source source = frl_cpu_source_of(tensor);
    const int32_t centred =
        (((const uint8_t *)call->inputs[input])[index] ^ source.flip) - source.zero;
    return (float)centred * frl_tensor_scale(tensor, 0);
}

/* As top, left, bottom and right. */
static void decode(const detect_step *self, const frl_call *call, size_t image, size_t box,
                   float *corners)
{
    const size_t first =
        (image * self->boxes + box) * frl_cpu_dim(frl_layer_input(call->layer, ENCODINGS), 2);
    for (size_t axis = 0; axis < 2; axis++) {
        const double size = value_at(call, ANCHORS, box * 4 + axis + 2);
        const double shift = value_at(call, ENCODINGS, first + axis) / self->factors[axis];
        const double stretch =
            value_at(call, ENCODINGS, first + axis + 2) / self->factors[axis + 2];
        const float middle = (float)(shift * size + value_at(call, ANCHORS, box * 4 + axis));
        const float reach = (float)(0.5 * exp(stretch) * size);
        corners[axis] = middle - reach;
        corners[axis + 2] = middle + reach;
    }
}

static bool overlaps(const float *a, const float *b, double limit)
{
    const float a_area = (a[2] - a[0]) * (a[3] - a[1]);
    const float b_area = (b[2] - b[0]) * (b[3] - b[1]);
    const float height = FRL_MIN(a[2], b[2]) - FRL_MAX(a[0], b[0]);
    const float width = FRL_MIN(a[3], b[3]) - FRL_MAX(a[1], b[1]);
    const float shared = FRL_MAX(height, 0) * FRL_MAX(width, 0);
    return (a_area <= 0 || b_area <= 0 ? 0 : shared / (a_area + b_area - shared)) > limit;
}

static size_t place_of_best(const frl_cpu_task *task, const float *values, size_t count)
{
    int32_t place = 0;
    task->kernels->rank_along_f32(&(frl_cpu_ranking){values, &place, 1, count});
    return (size_t)place;
}

/* The best of a box's scores, among which a NaN counts only if it comes first. */
static float best_number(const float *scores, size_t count)
{
    float best = scores[0];
    for (size_t i = 1; i < count; i++)
        best = scores[i] > best ? scores[i] : best;
    return best;
}

/* Where a box's scores start: after the background's, if there is one. */
static size_t first_score(const detect_step *self, const frl_call *call, size_t image, size_t box)
{
    const size_t width = frl_cpu_dim(frl_layer_input(call->layer, SCORES), 2);
    return (image * self->boxes + box + 1) * width - self->classes;
}

/* A box that is out of the running has a score of -infinity. */
static void score_boxes(const detect_step *self, const frl_cpu_task *task, size_t image)
{
    const frl_tensor *tensor = frl_layer_input(task->call->layer, SCORES);
    const bool is_float = frl_cpu_is_f32(tensor);
    const frl_cpu_source source = frl_cpu_source_of(tensor);
    const float scale = frl_tensor_scale(tensor, 0);
    const size_t stride = frl_cpu_row_stride(tensor);
    const uint8_t *row = (const uint8_t *)task->call->inputs[SCORES] +
                         first_score(self, task->call, image, 0) * frl_cpu_element_bytes(tensor);
    int32_t *labels = (int32_t *)(task->scratch + self->labels);
    float *scores = (float *)(task->scratch + self->scores);
    const frl_cpu_ranking job = {row, labels, self->boxes, self->classes, stride, source.flip};
    (is_float ? task->kernels->rank_along_f32 : task->kernels->rank_along_q8)(&job);
    for (size_t box = 0; box < self->boxes; box++, row += stride) {
        float score = is_float ? ((const float *)row)[labels[box]]
                               : (float)((row[labels[box]] ^ source.flip) - source.zero) * scale;
        if (is_float && isnan(score))
            score = best_number((const float *)row, self->classes);
        scores[box] = score >= self->threshold ? score : -INFINITY;
    }
}

static size_t winner_of(const detect_step *self, const frl_cpu_task *task, size_t heat)
{
    const frl_cpu_span span = frl_cpu_span_of((frl_cpu_split){self->boxes, HEAT}, heat);
    const float *scores = (const float *)(task->scratch + self->scores);
    return span.first + place_of_best(task, scores + span.first, span.count);
}

static void run(const void *step, const frl_cpu_task *task)
{
    const detect_step *self = step;
    const size_t image = task->index;
    const int32_t *labels = (const int32_t *)(task->scratch + self->labels);
    float *scores = (float *)(task->scratch + self->scores);
    float *leaders = (float *)(task->scratch + self->leaders);
    float *boxes = (float *)task->call->outputs[0] + image * self->most * 4;
    float *kept_labels = (float *)task->call->outputs[1] + image * self->most;
    float *kept_scores = (float *)task->call->outputs[2] + image * self->most;
    score_boxes(self, task, image);
    for (size_t heat = 0; heat < self->heats; heat++)
        leaders[heat] = scores[winner_of(self, task, heat)];
    size_t kept = 0;
    while (kept < self->most) {
        const size_t heat = place_of_best(task, leaders, self->heats);
        if (leaders[heat] == -INFINITY)
            break;
        const size_t box = winner_of(self, task, heat);
        scores[box] = -INFINITY;
        leaders[heat] = scores[winner_of(self, task, heat)];
        decode(self, task->call, image, box, boxes + kept * 4);
        size_t rival = 0;
        while (rival < kept && !overlaps(boxes + kept * 4, boxes + rival * 4, self->overlap))
            rival++;
        kept_labels[kept] = (float)labels[box];
        kept_scores[kept] = value_at(
            task->call, SCORES, first_score(self, task->call, image, box) + (size_t)labels[box]);
        kept += rival == kept;
    }
    const size_t unused = (self->most - kept) * sizeof(float);
    memset(boxes + kept * 4, 0, unused * 4);
    memset(kept_labels + kept, 0, unused);
    memset(kept_scores + kept, 0, unused);
    ((float *)task->call->outputs[3])[image] = (float)kept;
}

static frl_error *create(frl_cpu_build *build, const char **kernel)
{
    detect_step *self = (detect_step *)build->step;
    const frl_layer *layer = build->layer;
    const frl_tensor *scores = frl_layer_input(layer, SCORES);
    self->boxes = frl_cpu_dim(scores, 1);
    self->classes = (size_t)frl_layer_int(layer, FRL_ATTR_CLASSES);
    self->heats = frl_divide_up(self->boxes, HEAT);
    self->most = (size_t)frl_layer_int(layer, FRL_ATTR_COUNT);
    self->overlap = frl_layer_float(layer, FRL_ATTR_OVERLAP);
    self->threshold = frl_layer_float(layer, FRL_ATTR_THRESHOLD);
    self->factors = frl_layer_floats(layer, FRL_ATTR_FACTORS, NULL);
    self->labels = frl_cpu_reserve(build, self->boxes * sizeof(int32_t));
    self->scores = frl_cpu_reserve(build, self->boxes * sizeof(float));
    self->leaders = frl_cpu_reserve(build, self->heats * sizeof(float));
    self->step.run = run;
    self->step.tasks = frl_cpu_dim(scores, 0);
    frl_cpu_plan_tasks(build, (double)frl_tensor_count(scores) / 4);
    return NULL;
}

const frl_cpu_op frl_cpu_detect_op = {supports, NULL, create, sizeof(detect_step), false, true};
