/* libsndfile and libsoxr. They are loaded on demand, so that the command starts quickly, and runs
 * where they are not installed. */
#include <dlfcn.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "input/sound.h"

#define SNDFILE_LIBRARY "libsndfile.so.1"
#define SOXR_LIBRARY "libsoxr.so.0"
#define WAV_ADVICE "without it, only uncompressed WAV can be read"

#ifdef HAVE_SOUND_LIBRARIES
#include <sndfile.h>
#include <soxr.h>

#define FUNCTION(library, name) (__extension__(__typeof__(&(name))) dlsym(library, #name))

enum {
    CHUNK_FRAMES = 4096,
    MOST_UPSAMPLING = 256,
};

/* The library stays loaded. */
static frl_error *load(const char *name, const char *advice, void **library)
{
    *library = dlopen(name, RTLD_NOW);
    return *library ? NULL : bad_input("%s; %s", dlerror(), advice);
}

typedef struct cursor {
    const contents *file;
    sf_count_t at;
} cursor;

static sf_count_t cursor_size(void *user)
{
    return (sf_count_t)((const cursor *)user)->file->size;
}

static sf_count_t cursor_tell(void *user)
{
    return ((const cursor *)user)->at;
}

static sf_count_t cursor_seek(sf_count_t offset, int whence, void *user)
{
    cursor *source = user;
    sf_count_t origin = whence == SEEK_CUR ? source->at : 0;
    origin = whence == SEEK_END ? cursor_size(user) : origin;
    if (__builtin_add_overflow(origin, offset, &offset) || offset < 0)
        return -1;
    source->at = offset;
    return offset;
}

static sf_count_t cursor_read(void *bytes, sf_count_t count, void *user)
{
    cursor *source = user;
    sf_count_t left = cursor_size(user) - source->at;
    count = count < left ? count : left;
    if (count <= 0)
        return 0;
    memcpy(bytes, source->file->bytes + source->at, (size_t)count);
    source->at += count;
    return count;
}

/* The header's count of frames is not trusted with the size of the memory. */
static frl_error *read_frames(void *library, SNDFILE *stream, const SF_INFO *info, sound *recording)
{
    size_t capacity = 0;
    for (sf_count_t got = 1; got > 0; recording->frames += (size_t)got) {
        if (capacity - recording->frames < CHUNK_FRAMES) {
            capacity = 2 * capacity + CHUNK_FRAMES;
            recording->samples =
                reallocate(recording->samples, capacity, recording->channels * sizeof(double));
        }
        double *end = recording->samples + recording->frames * recording->channels;
        got = FUNCTION(library, sf_readf_double)(stream, end, CHUNK_FRAMES);
        if (FUNCTION(library, sf_error)(stream))
            return bad_input("the recording is damaged or cut short: %s",
                             FUNCTION(library, sf_strerror)(stream));
    }
    /* An MP3's length is only an estimate, and a FLAC from a pipe has none. */
    bool is_flac = (info->format & SF_FORMAT_TYPEMASK) == SF_FORMAT_FLAC;
    bool is_ogg = (info->format & SF_FORMAT_TYPEMASK) == SF_FORMAT_OGG;
    bool is_short = (sf_count_t)recording->frames < info->frames;
    if (is_short && (is_ogg || (is_flac && info->frames != SF_COUNT_MAX)))
        return bad_input("the recording is cut short, after %zu samples", recording->frames);
    return recording->frames ? NULL : bad_input("the recording has no samples");
}

frl_error *sndfile_read(const contents *file, sound *recording)
{
    *recording = (sound){0};
    void *library = NULL;
    TRY(load(SNDFILE_LIBRARY, WAV_ADVICE, &library));
    SF_VIRTUAL_IO access = {cursor_size, cursor_seek, cursor_read, NULL, cursor_tell};
    cursor source = {file};
    SF_INFO info = {0};
    SNDFILE *stream = FUNCTION(library, sf_open_virtual)(&access, SFM_READ, &info, &source);
    if (!stream)
        return bad_input("it starts as a recording does, but libsndfile cannot read it: %s",
                         FUNCTION(library, sf_strerror)(NULL));
    SF_FORMAT_INFO format = {info.format & SF_FORMAT_TYPEMASK, "sound"};
    FUNCTION(library, sf_command)(NULL, SFC_GET_FORMAT_INFO, &format, sizeof format);
    snprintf(recording->format.text, sizeof recording->format.text, "%.*s",
             (int)strcspn(format.name, " "), format.name);
    recording->rate = (uint32_t)info.samplerate;
    recording->channels = (size_t)info.channels;
    frl_error *error = read_frames(library, stream, &info, recording);
    FUNCTION(library, sf_close)(stream);
    return error;
}

frl_error *sound_resample(sound *recording, uint32_t rate)
{
    if (rate > (uint64_t)recording->rate * MOST_UPSAMPLING)
        return bad_input("the rates are too far apart");
    void *library = NULL;
    TRY(load(SOXR_LIBRARY, "install it, or resample the recording first", &library));
    size_t room = (size_t)ceil((double)recording->frames * rate / recording->rate) + 1;
    double *resampled = allocate(room, recording->channels * sizeof(double));
    soxr_io_spec_t types = FUNCTION(library, soxr_io_spec)(SOXR_FLOAT64_I, SOXR_FLOAT64_I);
    /* The default of soxr_oneshot is low quality, which dulls the top third of the band. */
    soxr_quality_spec_t quality = FUNCTION(library, soxr_quality_spec)(SOXR_HQ, 0);
    soxr_error_t failure = FUNCTION(library, soxr_oneshot)(
        recording->rate, rate, (unsigned)recording->channels, recording->samples, recording->frames,
        NULL, resampled, room, &recording->frames, &types, &quality, NULL);
    free(recording->samples);
    recording->samples = resampled;
    if (failure || recording->frames == 0)
        return bad_input("%s", failure ? failure : "no sample is left");
    recording->rate = rate;
    return NULL;
}

#else

frl_error *sndfile_read(const contents *file, sound *recording)
{
    *recording = (sound){0};
    return bad_input("this command was built without libsndfile; " WAV_ADVICE);
}

frl_error *sound_resample(sound *recording, uint32_t rate)
{
    return bad_input("this command was built without libsoxr; resample the recording first");
}

#endif
