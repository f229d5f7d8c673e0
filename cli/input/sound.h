/* Recordings, and how they become a model's input. */
#ifndef CLI_SOUND_H
#define CLI_SOUND_H

#include "array.h"
#include "file.h"

typedef struct sound {
    uint32_t rate;
    size_t channels;
    size_t frames;
    phrase format;   /* such as "16-bit WAV" */
    double *samples; /* from -1 to 1, frame by frame; the owner frees them, also after an error */
} sound;

bool is_sound(const contents *file);
/* An MP3 without a tag has only a frame's sync word, which raw values may have by chance. */
bool starts_with_mpeg_frame(const contents *file);
frl_error *sound_decode(const contents *file, sound *recording);

/* Mixes, cuts or pads, and quantises the recording for `input`, and adds what it did to
 * `description`. It is first resampled to `rate`, unless that is 0. */
frl_error *sound_to_input(sound *recording, const frl_tensor *input, uint32_t rate, array *values,
                          char **description);

/* ---- WAV without compression, which needs no library (wav.c) ---- */

bool is_wav(const contents *file);
/* Takes integers of 8 to 32 bits, and floats of 32 or 64. Others are FRL_ERROR_UNSUPPORTED. */
frl_error *wav_read(const contents *file, sound *recording);

/* ---- libsndfile and libsoxr, loaded when they are first needed (sound_libraries.c) ---- */

frl_error *sndfile_read(const contents *file, sound *recording);
frl_error *sound_resample(sound *recording, uint32_t rate);

#endif
