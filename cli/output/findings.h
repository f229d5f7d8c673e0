/* What a detector or a segmenter found, and drawing that onto its picture. */
#ifndef CLI_FINDINGS_H
#define CLI_FINDINGS_H

#include "input/labels.h"
#include "session.h"

typedef struct finding {
    size_t class_index;
    const char *label; /* or NULL */
    double score;      /* of a box; for a class of a mask, its share of the picture */
    double box[4];     /* top, left, bottom, right, from 0 to 1 */
} finding;

typedef struct findings {
    size_t count;
    finding *items;
    size_t *mask; /* a class for each cell; NULL if these are boxes */
    size_t width;
    size_t height;
} findings;

/* Reads the outputs as an SSD's boxes, or else as a mask. `labels` must outlive the result. Call
 * `findings_free` also after an error. */
frl_error *findings_read(const session *opened, const label_list *labels, findings *found);
void findings_free(findings *found);
void findings_print(const findings *found);
void findings_write(frl_json *out, const findings *found);

/* Writes the first input that is a picture, with the findings on it, to --draw (overlay.c). */
frl_error *findings_draw(const session *opened, const findings *found);
/* Its name, and its red, green and blue. */
const char *colour_of_class(size_t class_index, uint8_t colour[3]);

#endif
