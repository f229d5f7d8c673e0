/* Decodes the anchors of BlazeFace, in its short-range form, for faces.c. */
#include <ferrule/ferrule.h>
#include <math.h>

enum {
    FINE_ANCHORS = 16 * 16 * 2, /* and then 8 * 8 * 6 coarse ones */
    ANCHORS = 896,
    ANCHOR_VALUES =
        16, /* a box's centre and size, and then six points, of which two are the eyes */
};

/* The crop, with level eyes and a margin, of the likeliest face. False if there is none. */
static bool find_face(const frl_runner *detector, frl_crop *face)
{
    const float *logits = frl_tensor_data(frl_runner_output(detector, 1));
    size_t best = 0;
    for (size_t i = 1; i < ANCHORS; i++)
        best = logits[i] > logits[best] ? i : best;
    const size_t cells = best < FINE_ANCHORS ? 16 : 8;
    const size_t cell = best < FINE_ANCHORS ? best / 2 : (best - FINE_ANCHORS) / 6;
    const size_t row = cell / cells;
    const float x = ((float)(cell % cells) + 0.5F) * 128 / (float)cells;
    const float y = ((float)row + 0.5F) * 128 / (float)cells;

    const float *box = frl_tensor_data(frl_runner_output(detector, 0));
    box += best * ANCHOR_VALUES;
    const frl_point centre = frl_runner_to_frame(detector, 0, x + box[0], y + box[1]);
    const frl_point edge = frl_runner_to_frame(detector, 0, x + box[0] + box[2] / 2, y + box[1]);
    const float side = 1.5F * 2 * (edge.x - centre.x);
    *face = (frl_crop){sizeof *face, centre.x, centre.y,
                       side,         side,     atan2f(box[7] - box[5], box[6] - box[4])};
    return logits[best] > 0;
}
