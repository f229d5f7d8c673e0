/* What a detector or a segmenter found, and drawing that onto its picture. */
#ifndef CLI_DETECTIONS_H
#define CLI_DETECTIONS_H

#include "input/labels.h"
#include "session.h"

typedef struct detection {
    size_t class_index;
    const char *label; /* or NULL */
    double score;      /* of a box; for a class of a mask, its share of the picture */
    double box[4];     /* top, left, bottom, right, from 0 to 1 */
} detection;

typedef struct detections {
    size_t count;
    detection *items;
    size_t *mask; /* a class for each cell; NULL if these are boxes */
    size_t width;
    size_t height;
} detections;

/* Reads the outputs as an SSD's boxes, or else as a mask. `labels` must outlive the result. Call
 * `detections_free` also after an error. */
frl_error *detections_read(const session *opened, const label_list *labels, detections *found);
void detections_free(detections *found);
void detections_print(const detections *found);
void detections_write(frl_json *out, const detections *found);

/* Writes the first input that is a picture, with the detections on it, to --draw (overlay.c). */
frl_error *detections_draw(const session *opened, const detections *found);
/* Its name, and its red, green and blue. */
const char *colour_of_class(size_t class_index, uint8_t colour[3]);

#endif
