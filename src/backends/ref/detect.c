/* Kernels that choose among overlapping boxes. Scores and overlaps are float32. */
#include <math.h>
#include <string.h>

#include "backends/ref/kernels.h"
#include "backends/ref/ranking.h"
#include "backends/ref/walk.h"

typedef struct candidate {
    float low[2];
    float high[2];
    float score;
    int64_t compared; /* with this many of the kept boxes */
} candidate;

typedef struct suppression {
    int64_t count;
    double overlap;
    double threshold; /* which a score must exceed */
    float sigma;
    candidate *boxes;
    frl_ranked *queue;
    int64_t *kept;
    const frl_call *call;
} suppression;

enum {
    SCRATCH_FOR_A_BOX = sizeof(candidate) + sizeof(frl_ranked) + sizeof(int64_t)
};

static suppression suppression_of(const frl_call *call)
{
    suppression job = {
        .count = frl_tensor_dims(frl_layer_input(call->layer, 0))[1],
        .overlap = frl_layer_float(call->layer, FRL_ATTR_OVERLAP),
        .threshold = frl_layer_float(call->layer, FRL_ATTR_THRESHOLD),
        .sigma = (float)frl_layer_float(call->layer, FRL_ATTR_BETA),
        .boxes = call->scratch,
        .call = call,
    };
    job.queue = (frl_ranked *)(job.boxes + job.count);
    job.kept = (int64_t *)(job.queue + job.count);
    return job;
}

static float area_of(const candidate *box)
{
    return (box->high[0] - box->low[0]) * (box->high[1] - box->low[1]);
}

static float overlap_of(const candidate *a, const candidate *b)
{
    if (area_of(a) <= 0 || area_of(b) <= 0)
        return 0;
    float shared = 1;
    for (int i = 0; i < 2; i++) {
        float side = FRL_MIN(a->high[i], b->high[i]) - FRL_MAX(a->low[i], b->low[i]);
        shared *= FRL_MAX(side, 0);
    }
    return shared / (area_of(a) + area_of(b) - shared);
}

/* Compares a box with those kept since it was last looked at, the latest first. */
static bool survives(const suppression *job, candidate *box, int64_t kept)
{
    for (int64_t i = kept - 1; i >= box->compared; i--) {
        float overlap = overlap_of(box, &job->boxes[job->kept[i]]);
        if (job->sigma > 0)
            box->score *= expf(-0.5F / job->sigma * overlap * overlap);
        if (overlap > job->overlap || !(box->score > job->threshold))
            return false;
    }
    box->compared = kept;
    return true;
}

/* Fills `kept` with at most `most` boxes, the best first, and returns how many. */
static int64_t suppress(const suppression *job, int64_t most)
{
    frl_ranking waiting = {job->queue};
    for (int64_t i = 0; i < job->count; i++) {
        job->boxes[i].compared = 0;
        if (job->boxes[i].score > job->threshold)
            frl_ranking_add(&waiting, frl_real_key(job->boxes[i].score), i);
    }
    int64_t kept = 0;
    while (kept < most && waiting.count && !frl_call_is_cancelled(job->call)) {
        int64_t index = frl_ranking_take(&waiting);
        candidate *box = &job->boxes[index];
        float score = box->score;
        if (!survives(job, box, kept))
            continue;
        if (box->score == score)
            job->kept[kept++] = index;
        else
            frl_ranking_add(&waiting, frl_real_key(box->score), index);
    }
    return kept;
}

static float real_of(const frl_array *array, frl_value value)
{
    if (array->is_float)
        return (float)value.real;
    double steps = frl_value_to_real(array, value) - (double)array->zero_point;
    return (float)steps * frl_tensor_scale(array->tensor, 0);
}

static float real_at(const frl_array *array, int64_t at)
{
    return real_of(array, frl_array_get(array, at));
}

static void clear_outputs(const frl_call *call)
{
    for (size_t i = 0; i < frl_layer_output_count(call->layer); i++) {
        size_t bytes = frl_tensor_bytes(frl_layer_output(call->layer, i));
        if (bytes)
            memset(call->outputs[i], 0, bytes);
    }
}

/* ---- Suppression alone ---- */

size_t frl_ref_suppress_scratch(const frl_layer *layer)
{
    return frl_scratch_for(frl_tensor_dims(frl_layer_input(layer, 0))[1] + 1, SCRATCH_FOR_A_BOX);
}

static void load_corners(const suppression *job, const frl_array *corners, int64_t batch)
{
    for (int64_t i = 0; i < job->count; i++) {
        for (int axis = 0; axis < 2; axis++) {
            float a = real_at(corners, (batch * job->count + i) * 4 + axis);
            float b = real_at(corners, (batch * job->count + i) * 4 + axis + 2);
            job->boxes[i].low[axis] = fminf(a, b);
            job->boxes[i].high[axis] = fmaxf(a, b);
        }
    }
}

frl_error *frl_ref_suppress(const frl_call *call)
{
    frl_array corners = frl_call_input(call, 0);
    frl_array scores = frl_call_input(call, 1);
    frl_array kept_scores = frl_call_output(call, 1);
    int64_t *rows = call->outputs[0];
    int64_t classes = scores.dims[1];
    int64_t total = 0;
    suppression job = suppression_of(call);
    clear_outputs(call);
    for (int64_t list = 0;
         kept_scores.count && list < scores.dims[0] * classes && !frl_call_is_cancelled(call);
         list++) {
        if (list % classes == 0)
            load_corners(&job, &corners, list / classes);
        for (int64_t i = 0; i < job.count; i++)
            job.boxes[i].score = real_at(&scores, list * job.count + i);
        int64_t kept = suppress(&job, frl_layer_int(call->layer, FRL_ATTR_COUNT));
        for (int64_t i = 0; i < kept; i++, total++) {
            rows[3 * total] = list / classes;
            rows[3 * total + 1] = list % classes;
            rows[3 * total + 2] = job.kept[i];
            frl_array_set(&kept_scores, total, (frl_value){job.boxes[job.kept[i]].score});
        }
    }
    *(int64_t *)call->outputs[2] = total;
    return NULL;
}

/* ---- An SSD's post-processing, of one image ---- */

typedef struct detection {
    const frl_call *call;
    suppression boxes;
    frl_array scores;
    int64_t image;
    int64_t classes;
    int64_t most;
    frl_ranked *ranked;
} detection;

/* What is ranked at once: one box's classes, or the boxes that all the classes keep. */
static int64_t most_ranked(const frl_layer *layer)
{
    int64_t boxes = frl_tensor_dims(frl_layer_input(layer, 0))[1];
    int64_t per_class = FRL_MIN(frl_layer_int(layer, FRL_ATTR_COUNT_PER_CLASS), boxes);
    return frl_layer_int(layer, FRL_ATTR_CLASSES) * FRL_MAX(per_class, 1);
}

size_t frl_ref_detect_scratch(const frl_layer *layer)
{
    int64_t boxes = frl_tensor_dims(frl_layer_input(layer, 0))[1];
    return frl_scratch_for(
        boxes * SCRATCH_FOR_A_BOX + most_ranked(layer) * (int64_t)sizeof(frl_ranked), 1);
}

static void decode_boxes(const detection *job)
{
    frl_array encodings = frl_call_input(job->call, 0);
    frl_array anchors = frl_call_input(job->call, 2);
    const double *factors = frl_layer_floats(job->call->layer, FRL_ATTR_FACTORS, NULL);
    for (int64_t i = 0; i < job->boxes.count; i++) {
        int64_t at = (job->image * job->boxes.count + i) * encodings.dims[2];
        for (int axis = 0; axis < 2; axis++) {
            double side = real_at(&anchors, 4 * i + 2 + axis);
            double offset = real_at(&encodings, at + axis) / factors[axis];
            double growth = exp(real_at(&encodings, at + 2 + axis) / factors[2 + axis]);
            float centre = (float)(offset * side + real_at(&anchors, 4 * i + axis));
            float half = (float)(0.5 * growth * side);
            job->boxes.boxes[i].low[axis] = centre - half;
            job->boxes.boxes[i].high[axis] = centre + half;
        }
    }
}

/* A background class, if there is one, comes before the rest. */
static int64_t score_place(const detection *job, int64_t box, int64_t label)
{
    return (job->image * job->boxes.count + box + 1) * job->scores.dims[2] - job->classes + label;
}

static float score_of(const detection *job, int64_t box, int64_t label)
{
    return real_at(&job->scores, score_place(job, box, label));
}

static float best_score_of(const detection *job, int64_t box)
{
    frl_value values[FRL_RUN];
    frl_value best = frl_array_get(&job->scores, score_place(job, box, 0));
    for (int64_t first = 0; first < job->classes; first += FRL_RUN) {
        int64_t count = FRL_MIN(job->classes - first, FRL_RUN);
        frl_array_load(&job->scores, score_place(job, box, first), 1, count, values);
        for (int64_t i = 0; i < count; i++)
            if (job->scores.is_float ? values[i].real > best.real : values[i].whole > best.whole)
                best = values[i];
    }
    return real_of(&job->scores, best);
}

static void write_row(const detection *job, int64_t row, int64_t box, int64_t label)
{
    void *const *outputs = job->call->outputs;
    const candidate *found = &job->boxes.boxes[box];
    row += job->image * frl_tensor_dims(frl_layer_output(job->call->layer, 1))[1];
    memcpy((float *)outputs[0] + 4 * row, found->low, sizeof found->low);
    memcpy((float *)outputs[0] + 4 * row + 2, found->high, sizeof found->high);
    ((float *)outputs[1])[row] = (float)label;
    ((float *)outputs[2])[row] = score_of(job, box, label);
}

static int64_t detect_across_classes(const detection *job)
{
    int64_t per_box = frl_layer_int(job->call->layer, FRL_ATTR_CLASSES_PER_BOX);
    for (int64_t i = 0; i < job->boxes.count; i++)
        job->boxes.boxes[i].score = best_score_of(job, i);
    int64_t kept = suppress(&job->boxes, job->most);
    for (int64_t i = 0; i < kept; i++) {
        int64_t box = job->boxes.kept[i];
        frl_ranking labels = {job->ranked};
        for (int64_t label = 0; label < job->classes; label++)
            frl_ranking_add(&labels, frl_real_key(score_of(job, box, label)), label);
        for (int64_t j = 0; j < per_box && labels.count; j++)
            write_row(job, i * per_box + j, box, frl_ranking_take(&labels));
    }
    return kept;
}

static int64_t detect_within_classes(const detection *job, int64_t per_class)
{
    const suppression *boxes = &job->boxes;
    frl_ranking found = {job->ranked};
    for (int64_t label = 0; boxes->count && label < job->classes; label++) {
        for (int64_t i = 0; i < boxes->count; i++)
            boxes->boxes[i].score = score_of(job, i, label);
        int64_t kept = suppress(boxes, per_class);
        for (int64_t i = 0; i < kept; i++)
            frl_ranking_add(&found, frl_real_key(boxes->boxes[boxes->kept[i]].score),
                            label * boxes->count + boxes->kept[i]);
    }
    int64_t rows = FRL_MIN(found.count, job->most);
    for (int64_t row = 0; row < rows; row++) {
        int64_t pair = frl_ranking_take(&found);
        write_row(job, row, pair % boxes->count, pair / boxes->count);
    }
    return rows;
}

frl_error *frl_ref_detect(const frl_call *call)
{
    detection job = {
        .call = call,
        .boxes = suppression_of(call),
        .scores = frl_call_input(call, 1),
        .classes = frl_layer_int(call->layer, FRL_ATTR_CLASSES),
        .most = frl_layer_int(call->layer, FRL_ATTR_COUNT),
    };
    job.ranked = (frl_ranked *)(job.boxes.kept + job.boxes.count);
    job.boxes.threshold =
        nextafter(job.boxes.threshold, -INFINITY); /* here an equal score passes */
    int64_t per_class = frl_layer_int(call->layer, FRL_ATTR_COUNT_PER_CLASS);
    float *counts = call->outputs[3];
    clear_outputs(call);
    for (; job.image < job.scores.dims[0] && !frl_call_is_cancelled(call); job.image++) {
        decode_boxes(&job);
        counts[job.image] = (float)(per_class ? detect_within_classes(&job, per_class)
                                              : detect_across_classes(&job));
    }
    return NULL;
}
