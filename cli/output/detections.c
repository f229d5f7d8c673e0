#include "output/detections.h"

#include <math.h>
#include <stdlib.h>

#include "tensors.h"

enum {
    MOST_CLASSES = 1 << 20,
    LEAST_MASK_SIDE = 8,
};

static const frl_tensor *output_at(const session *opened, size_t index)
{
    bool is_own = index < frl_graph_output_count(session_graph(opened));
    return is_own ? frl_runner_output(opened->runner, index) : NULL;
}

static double threshold_of(const session *opened)
{
    return opened->given->threshold.is_given ? opened->given->threshold.value : 0.5;
}

static size_t as_class(double value)
{
    return value > 0 ? (size_t)fmin(value, MOST_CLASSES - 1) : 0;
}

static void add_detection(detections *found, detection item)
{
    found->items = reallocate(found->items, found->count + 1, sizeof item);
    found->items[found->count++] = item;
}

static bool is_whole(const frl_tensor *tensor)
{
    for (size_t i = 0; i < frl_tensor_count(tensor); i++) {
        if (tensor_value(tensor, i) != floor(tensor_value(tensor, i)))
            return false;
    }
    return true;
}

/* Converters order an SSD's four outputs as they like: [1, N, 4], [1, N] twice, and [1]. */
static bool read_boxes(const session *opened, detections *found)
{
    const frl_tensor *by_rank[4] = {0};
    const frl_tensor *scores = NULL;
    for (size_t i = 0; output_at(opened, i); i++) {
        const frl_tensor *output = output_at(opened, i);
        int rank = frl_tensor_rank(output);
        if (rank == 2 && by_rank[2])
            scores = output;
        else if (rank >= 1 && rank <= 3)
            by_rank[rank] = output;
    }
    const frl_tensor *boxes = by_rank[3];
    const frl_tensor *classes = by_rank[2];
    if (!boxes || !scores || !by_rank[1] || frl_tensor_count(by_rank[1]) != 1 ||
        frl_tensor_count(boxes) != 4 * frl_tensor_count(scores) ||
        frl_tensor_count(classes) != frl_tensor_count(scores))
        return false;
    if (!is_whole(classes)) {
        classes = scores;
        scores = by_rank[2];
    }
    for (size_t i = 0; i < frl_tensor_count(scores) && (double)i < tensor_value(by_rank[1], 0);
         i++) {
        detection item = {as_class(tensor_value(classes, i)), NULL, tensor_value(scores, i)};
        for (size_t side = 0; side < 4; side++)
            item.box[side] = fmin(fmax(tensor_value(boxes, 4 * i + side), 0), 1);
        if (item.score >= threshold_of(opened))
            add_detection(found, item);
    }
    return true;
}

typedef struct mask_layout {
    size_t channels;
    size_t cell_stride;
    size_t channel_stride;
} mask_layout;

/* [1, H, W], [1, H, W, C] or [1, C, H, W]; classes are fewer than the picture is wide. */
static bool find_mask_layout(const frl_tensor *output, detections *found, mask_layout *place)
{
    int rank = frl_tensor_rank(output);
    const int64_t *dims = frl_tensor_dims(output);
    if (rank < 3 || rank > 4 || dims[0] != 1 || frl_tensor_count(output) == 0)
        return false;
    bool channels_first =
        rank == 4 && dims[1] != dims[2] && (dims[2] == dims[3] || dims[1] < dims[3]);
    found->height = (size_t)dims[1 + channels_first];
    found->width = (size_t)dims[2 + channels_first];
    size_t cells = found->width * found->height;
    size_t channels = frl_tensor_count(output) / cells;
    *place =
        channels_first ? (mask_layout){channels, 1, cells} : (mask_layout){channels, channels, 1};
    size_t shorter = found->width < found->height ? found->width : found->height;
    return shorter >= LEAST_MASK_SIDE && cells <= 8 * shorter * shorter;
}

static size_t class_of_cell(const session *opened, const frl_tensor *output, mask_layout place,
                            size_t cell)
{
    size_t first = cell * place.cell_stride;
    if (place.channels == 1 &&
        (frl_type_is_float(frl_tensor_type(output)) || frl_tensor_scale_count(output)))
        return tensor_value(output, first) >= threshold_of(opened);
    if (place.channels == 1)
        return as_class(tensor_value(output, first));
    size_t best = 0;
    for (size_t i = 1; i < place.channels; i++) {
        if (tensor_value(output, first + i * place.channel_stride) >
            tensor_value(output, first + best * place.channel_stride))
            best = i;
    }
    return as_class((double)best);
}

static bool read_mask(const session *opened, detections *found)
{
    size_t index = 0;
    mask_layout place = {0};
    while (output_at(opened, index) && !find_mask_layout(output_at(opened, index), found, &place))
        index++;
    if (!output_at(opened, index))
        return false;
    size_t cells = found->width * found->height;
    size_t *counts = allocate(MOST_CLASSES, sizeof *counts);
    found->mask = allocate(cells, sizeof *found->mask);
    for (size_t cell = 0; cell < cells; cell++)
        counts[found->mask[cell] = class_of_cell(opened, output_at(opened, index), place, cell)]++;
    for (size_t i = 1; i < MOST_CLASSES; i++) {
        if (counts[i])
            add_detection(found, (detection){i, NULL, (double)counts[i] / (double)cells});
    }
    free(counts);
    return true;
}

frl_error *detections_read(const session *opened, const label_list *labels, detections *found)
{
    *found = (detections){0};
    if (!read_boxes(opened, found) && !read_mask(opened, found))
        return bad_input("%s: there is nothing to draw: --draw takes an SSD's boxes, classes, "
                         "scores and count, or a mask such as [1, H, W] or [1, H, W, classes]",
                         opened->given->model);
    for (size_t i = 0; i < found->count; i++)
        found->items[i].label = label_of_class(labels, found->items[i].class_index);
    return NULL;
}

void detections_free(detections *found)
{
    free(found->items);
    free(found->mask);
}

void detections_print(const detections *found)
{
    for (size_t i = 0; i < found->count; i++) {
        const detection *item = &found->items[i];
        char *name = item->label ? format_text("%s (class %zu)", item->label, item->class_index)
                                 : format_text("class %zu", item->class_index);
        const char *colour = colour_of_class(item->class_index, (uint8_t[3]){0});
        if (found->mask)
            print_line("mask       %5.1f%%  %s, in %s", 100 * item->score, name, colour);
        else
            print_line("box        %.3f  %s, in %s: from %.2f, %.2f to %.2f, %.2f", item->score,
                       name, colour, item->box[1], item->box[0], item->box[3], item->box[2]);
        free(name);
    }
}

void detections_write(frl_json *out, const detections *found)
{
    static const char *const sides[] = {"top", "left", "bottom", "right"};
    frl_json_array(out, found->mask ? "mask" : "boxes");
    for (size_t i = 0; i < found->count; i++) {
        const detection *item = &found->items[i];
        frl_json_object(out, NULL);
        frl_json_integer(out, "index", (int64_t)item->class_index);
        frl_json_string(out, "label", item->label);
        frl_json_real(out, found->mask ? "share" : "score", item->score);
        for (size_t side = 0; !found->mask && side < COUNT_OF(sides); side++)
            frl_json_real(out, sides[side], item->box[side]);
        frl_json_end(out);
    }
    frl_json_end(out);
}
