/* Recordings, and how they become a model's input. */
#ifndef CLI_SOUND_H
#define CLI_SOUND_H

#include "array.h"
#include "file.h"

typedef struct sound {
    uint32_t rate;
    size_t channels;
    size_t frames;
    unsigned bits;
    bool is_float;
    double *samples; /* from -1 to 1, frame by frame; the owner frees them, also after an error */
} sound;

bool is_wav(const contents *file);
/* Takes integers of 8 to 32 bits, and floats of 32 or 64. */
frl_error *wav_read(const contents *file, sound *recording);

/* Mixes, cuts or pads, and quantises the recording for `input`, and adds what it did to `story`.
 * `rate` is the one that the model asks for, or 0. */
frl_error *sound_to_input(const sound *recording, const frl_tensor *input, uint32_t rate,
                          array *values, char **story);

#endif
