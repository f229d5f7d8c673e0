#include <math.h>
#include <string.h>

#include "input/sound.h"

enum {
    FIRST_CHUNK = 12,
    CHUNK_HEADER = 8,
    LEAST_FORMAT_BYTES = 16,
    EXTENSIBLE_BYTES = 26,

    CODING_INTEGER = 1,
    CODING_FLOAT = 3,
    CODING_EXTENSIBLE = 0xfffe,
};

typedef struct sample_type {
    unsigned bits;
    bool is_float;
} sample_type;

/* RIFX is RIFF with the high byte first. */
static uint64_t number_at(const contents *file, size_t offset, size_t bytes)
{
    uint64_t number = 0;
    for (size_t i = 0; i < bytes; i++)
        number = number << 8 | file->bytes[offset + (file->bytes[3] == 'X' ? i : bytes - 1 - i)];
    return number;
}

bool is_wav(const contents *file)
{
    return has_at(file, 8, "WAVE") &&
           (starts_with(file, "RIFF") || starts_with(file, "RIFX") || starts_with(file, "RF64"));
}

/* Gives where the chunk's contents start, and the size that it claims. */
static bool find_chunk(const contents *file, const char *name, size_t *start, uint64_t *size)
{
    for (uint64_t at = FIRST_CHUNK; at + CHUNK_HEADER <= file->size;
         at += CHUNK_HEADER + *size + *size % 2) {
        *start = (size_t)at + CHUNK_HEADER;
        *size = number_at(file, (size_t)at + 4, 4);
        if (has_at(file, (size_t)at, name))
            return true;
    }
    return false;
}

static frl_error *read_format(const contents *file, sound *recording, sample_type *type)
{
    size_t at = 0;
    uint64_t size = 0;
    if (!find_chunk(file, "fmt ", &at, &size) || size < LEAST_FORMAT_BYTES ||
        size > file->size - at)
        return bad_input("the WAV is damaged or cut short: it does not say how it is coded");
    uint64_t coding = number_at(file, at, 2);
    if (coding == CODING_EXTENSIBLE && size >= EXTENSIBLE_BYTES)
        coding = number_at(file, at + 24, 2);
    if (coding != CODING_INTEGER && coding != CODING_FLOAT)
        return frl_error_create(FRL_ERROR_UNSUPPORTED, "the WAV is compressed");
    type->is_float = coding == CODING_FLOAT;
    recording->channels = (size_t)number_at(file, at + 2, 2);
    recording->rate = (uint32_t)number_at(file, at + 4, 4);
    unsigned bits = type->bits = ((unsigned)number_at(file, at + 14, 2) + 7) / 8 * 8;
    bool known = type->is_float ? bits == 32 || bits == 64 : bits >= 8 && bits <= 32;
    if (!known || recording->channels == 0 ||
        number_at(file, at + 12, 2) != recording->channels * bits / 8)
        return bad_input("the WAV is damaged: it claims %zu channels of %u bits in frames of %u "
                         "bytes",
                         recording->channels, bits, (unsigned)number_at(file, at + 12, 2));
    return NULL;
}

static double sample_of(const sample_type *type, uint64_t bits)
{
    union {
        uint32_t narrow_bits;
        float narrow;
        uint64_t wide_bits;
        double wide;
    } real = {(uint32_t)bits};
    if (type->is_float && type->bits == 32)
        return real.narrow;
    real.wide_bits = bits;
    if (type->is_float)
        return real.wide;
    double fraction = ldexp((double)bits, 1 - (int)type->bits);
    if (type->bits == 8)
        return fraction - 1;
    return fraction < 1 ? fraction : fraction - 2;
}

/* A program that writes to a pipe cannot know the size, and leaves 0 or about the most there is. */
static bool is_unknown_size(uint64_t size)
{
    return size == 0 || size >= 0x7fff0000;
}

frl_error *wav_read(const contents *file, sound *recording)
{
    *recording = (sound){0};
    sample_type type = {0};
    TRY(read_format(file, recording, &type));
    snprintf(recording->format.text, sizeof recording->format.text, "%u-bit %sWAV", type.bits,
             type.is_float ? "float " : "");
    size_t at = 0;
    uint64_t size = 0;
    if (!find_chunk(file, "data", &at, &size))
        return bad_input("the WAV is damaged or cut short: it has no samples");
    size_t present = file->size - at;
    if (size > present && !is_unknown_size(size))
        return bad_input("the WAV is cut short: its samples take %zu bytes, but only %zu are there",
                         (size_t)size, present);
    size_t width = type.bits / 8;
    size_t frame = width * recording->channels;
    recording->frames = frame ? (size == 0 || size > present ? present : (size_t)size) / frame : 0;
    if (recording->frames == 0)
        return bad_input("the WAV has no samples");
    size_t count = recording->frames * recording->channels;
    recording->samples = allocate(count, sizeof *recording->samples);
    for (size_t i = 0; i < count; i++)
        recording->samples[i] = sample_of(&type, number_at(file, at + i * width, width));
    return NULL;
}
