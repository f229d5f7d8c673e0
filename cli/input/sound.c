#include "input/sound.h"

#include <inttypes.h>
#include <math.h>
#include <string.h>

enum {
    MOST_CHANNELS = 8,
};

typedef struct layout {
    size_t frames;
    size_t channels;
    bool channels_first;
} layout;

bool is_sound(const contents *file)
{
    return is_wav(file) || starts_with(file, "fLaC") || starts_with(file, "OggS") ||
           starts_with(file, "ID3") || starts_with(file, "caff") || starts_with(file, ".snd") ||
           (starts_with(file, "FORM") && has_at(file, 8, "AIF"));
}

bool starts_with_mpeg_frame(const contents *file)
{
    /* Eleven ones, the version, and layer III. */
    return file->size > 4 && file->bytes[0] == 0xff && (file->bytes[1] & 0xe6) == 0xe2;
}

frl_error *sound_decode(const contents *file, sound *recording)
{
    if (is_wav(file)) {
        frl_error *error = wav_read(file, recording);
        if (frl_error_code(error) != FRL_ERROR_UNSUPPORTED)
            return error;
        frl_error_free(error);
    }
    return sndfile_read(file, recording);
}

/* Time is the last axis that is too long to be channels, or else the last open one. */
static int find_time_axis(int rank, const int64_t *dims)
{
    int open = -1;
    for (int axis = rank - 1; axis >= 0; axis--) {
        if (dims[axis] > MOST_CHANNELS)
            return axis;
        if (dims[axis] == FRL_OPEN && open < 0)
            open = axis;
    }
    return open;
}

/* Fills in the shape of `values`. False if the input cannot be samples. */
static bool choose_layout(const sound *recording, const frl_tensor *input, array *values,
                          layout *place)
{
    const int64_t *dims = frl_tensor_dims(input);
    int time = find_time_axis(frl_tensor_rank(input), dims);
    if (time < 0)
        return false;
    *place = (layout){dims[time] == FRL_OPEN ? recording->frames : (size_t)dims[time], 1};
    values->rank = frl_tensor_rank(input);
    for (int axis = 0; axis < values->rank; axis++) {
        values->dims[axis] = axis == time ? (int64_t)place->frames : 1;
        if (axis == time || dims[axis] == FRL_OPEN || dims[axis] == 1)
            continue;
        if (place->channels > 1 || dims[axis] == 0 || dims[axis] > MOST_CHANNELS)
            return false;
        values->dims[axis] = dims[axis];
        place->channels = (size_t)dims[axis];
        place->channels_first = axis < time;
    }
    return true;
}

static double sample_for(const sound *recording, layout place, size_t frame, size_t channel)
{
    if (frame >= recording->frames)
        return 0;
    const double *samples = recording->samples + frame * recording->channels;
    if (place.channels == recording->channels)
        return samples[channel];
    double sum = 0;
    for (size_t i = 0; i < recording->channels; i++)
        sum += samples[i];
    return sum / (double)recording->channels;
}

static void tell(const sound *recording, layout place, char **description)
{
    if (recording->channels != place.channels)
        append_text(description,
                    recording->channels > 1 ? ", %zu channels mixed" : ", %zu channel repeated",
                    recording->channels);
    if (recording->frames != place.frames)
        append_text(description, ", %s to %zu",
                    recording->frames > place.frames ? "cut" : "padded with silence", place.frames);
}

static frl_error *match_rate(sound *recording, uint32_t rate, char **description)
{
    append_text(description, "%s, %zu samples at %" PRIu32 " Hz", recording->format.text,
                recording->frames, recording->rate);
    if (!rate)
        append_text(description, " (--rate resamples it, if the model wants another)");
    if (!rate || rate == recording->rate)
        return NULL;
    append_text(description, ", resampled to %" PRIu32 " Hz", rate);
    frl_error *error = sound_resample(recording, rate);
    return frl_error_wrap(error, "cannot resample it from %" PRIu32 " Hz to %" PRIu32,
                          recording->rate, rate);
}

frl_error *sound_to_input(sound *recording, const frl_tensor *input, uint32_t rate, array *values,
                          char **description)
{
    frl_type type = frl_tensor_type(input);
    bool quantised = frl_tensor_scale_count(input) == 1;
    bool whole = !quantised && (type == FRL_INT16 || type == FRL_INT32);
    layout place;
    *values = (array){.type = type};
    TRY(match_rate(recording, rate, description));
    if (!(frl_type_is_float(type) || quantised || whole) ||
        !choose_layout(recording, input, values, &place))
        return bad_input("this is a recording, but input '%s' is %s, which is not samples; "
                         "if it takes features such as a spectrogram, give them as a .npy file",
                         frl_tensor_name(input),
                         shape_phrase(type, frl_tensor_rank(input), frl_tensor_dims(input)).text);
    TRY(array_allocate(values));
    tell(recording, place, description);
    append_text(description, whole ? ", as 16-bit values" : ", from -1 to 1%s",
                quantised ? ", quantised" : "");
    double scale = whole ? 0x1p-15 : 1;
    scale = quantised ? frl_tensor_scale(input, 0) : scale;
    for (size_t i = 0; i < values->count; i++) {
        size_t frame = place.channels_first ? i % place.frames : i / place.channels;
        size_t channel = place.channels_first ? i / place.frames : i % place.channels;
        store_rounded(values->data, type, i,
                      sample_for(recording, place, frame, channel) / scale +
                          frl_tensor_zero_point(input, 0));
    }
    return NULL;
}
