/* Inputs that take a camera's frames, as the option `frame` asks. docs/camera.md describes them. */
#ifndef FRL_RUNTIME_FRAMES_FRAMES_H
#define FRL_RUNTIME_FRAMES_FRAMES_H

#include "numerics/frame.h"
#include "runtime/network.h"

/* One value for all channels, or one for each. */
typedef struct frl_channel_values {
    size_t count; /* 0 if not given */
    double values[3];
} frl_channel_values;

/* The words of the option. What is not given is zero. */
typedef struct frl_frame_words {
    frl_pixel_format format;
    int64_t width, height;
    int64_t stride, rows;
    bool is_bt709;
    bool is_full_range;
    bool gives_bgr;
    bool letterboxes;
    frl_channel_values mean, deviation, fill;
} frl_frame_words;

frl_error *frl_frame_words_read(const char *text, frl_frame_words *words);

/* The transform of frame i is the graph's input i after the states. The runner supplies it. */
struct frl_frame_input {
    size_t input;
    frl_frame_words words;
    int64_t width, height; /* of the model's own input */
};

/* Puts a FRAME layer before each input that the options name, in a graph that has only its inputs
 * so far. `copies` holds the graph's tensor for each of the source's (layer.c). */
frl_error *frl_frames_add_layers(frl_network *network, frl_tensor **copies);

/* ---- A runner's crops (crop.c) ---- */

/* Which of the network's frames the input takes. False if it takes none. */
bool frl_find_frame(const frl_network *network, size_t input, size_t *frame);
frl_error *frl_crops_create(frl_runner *runner);
/* Works out each frame's transform, for the frames' present sizes. */
frl_error *frl_crops_begin_run(frl_runner *runner);

#endif
