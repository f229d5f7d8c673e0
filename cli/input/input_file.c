/* Telling what kind of file an input is given, and turning that into its values. */
#include <ferrule/metadata.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "input/inputs.h"
#include "input/numbers.h"
#include "input/sound.h"
#include "input/text.h"
#include "npy.h"
#include "tensors.h"

static bool quantises(const input_request *wanted, const input *target)
{
    return wanted->given->quantise && frl_tensor_scale_count(target->tensor) == 1;
}

static frl_error *load_npy(const input_request *wanted, const contents *file, input *target)
{
    array *values = &target->values;
    target->is_array = true;
    TRY(npy_read(file, values));
    append_text(&target->description, "%s",
                shape_phrase(values->type, values->rank, values->dims).text);
    if (quantises(wanted, target) && frl_type_is_float(values->type))
        TRY(array_quantise(values, target->tensor, &target->description));
    return array_conform(values, target->tensor, &target->description);
}

static frl_error *load_text(const input_request *wanted, const contents *file, input *target)
{
    const frl_tensor *tensor = target->tensor;
    target->is_array = true;
    frl_type type = quantises(wanted, target) ? FRL_FLOAT32 : frl_tensor_type(tensor);
    target->values = (array){.type = type};
    text_lines text;
    frl_error *error = text_decode(file, wanted->given->encoding, &text);
    if (!error)
        error =
            numbers_read(&text, frl_tensor_count(tensor), &target->values, &target->description);
    text_free(&text);
    if (error && target->values.data && !frl_type_is_float(type) &&
        frl_tensor_scale_count(tensor) == 1)
        return with_advice(error, "if these are real values, --quantise converts them");
    TRY(error);
    if (quantises(wanted, target))
        TRY(array_quantise(&target->values, tensor, &target->description));
    return array_shape_like(&target->values, tensor);
}

static frl_error *load_raw(const contents *file, input *target)
{
    array *values = &target->values;
    frl_type type = frl_tensor_type(target->tensor);
    size_t size = frl_type_size(type);
    *values = (array){type, 1, {(int64_t)(file->size / size)}};
    TRY(array_measure(values));
    frl_error *misfit = array_shape_like(values, target->tensor);
    frl_error_free(misfit);
    if (misfit || file->size % size)
        return bad_input(
            "its %zu bytes are not the raw values of input '%s', which is %s", file->size,
            frl_tensor_name(target->tensor),
            shape_phrase(type, frl_tensor_rank(target->tensor), frl_tensor_dims(target->tensor))
                .text);
    TRY(array_allocate(values));
    memcpy(values->data, file->bytes, file->size);
    for (size_t i = 0; type == FRL_BOOL && i < values->count; i++)
        frl_store_int(values->data, type, i, file->bytes[i] != 0);
    target->is_array = true;
    append_text(&target->description, "%zu bytes, taken as raw %s", file->size,
                frl_type_name(type));
    return NULL;
}

/* Gives no values unless they are one or three finite numbers, which is all that flags can give. */
static channel_values stated_values(const input_request *wanted, const input *target,
                                    const char *key)
{
    const frl_tensor *stated = frl_graph_input_metadata(wanted->graph, target->index, key);
    size_t count = stated ? frl_tensor_count(stated) : 0;
    channel_values values = {count == 1 || count == 3 ? count : 0};
    for (size_t i = 0; i < values.count; i++) {
        values.values[i] = tensor_value(stated, i);
        if (!isfinite(values.values[i]))
            return (channel_values){0};
    }
    return values;
}

/* A uint8 input takes pixels as they are, as its stated normalisation and scale cancel. */
static arguments with_stated_normalisation(const input_request *wanted, input *target)
{
    arguments flags = *wanted->given;
    frl_type type = frl_tensor_type(target->tensor);
    if (flags.mean.count || flags.deviation.count || type == FRL_UINT8 ||
        !(frl_type_is_float(type) || frl_tensor_scale_count(target->tensor)))
        return flags;
    flags.mean = stated_values(wanted, target, FRL_METADATA_MEAN);
    flags.deviation = stated_values(wanted, target, FRL_METADATA_DEVIATION);
    for (size_t i = 0; i < flags.deviation.count; i++) {
        if (flags.deviation.values[i] == 0)
            return *wanted->given;
    }
    return flags;
}

/* 0 if the model states none. */
static double stated_rate(const input_request *wanted, const input *target)
{
    const frl_metadata *about = frl_model_metadata(wanted->model);
    for (size_t i = 0; i < about->entry_count; i++) {
        char *end = NULL;
        double rate = strtod(about->values[i], &end);
        if (!*end && rate >= 1 &&
            (!strcmp(about->keys[i], "sample_rate") || !strcmp(about->keys[i], "sampling_rate")))
            return rate;
    }
    return stated_values(wanted, target, FRL_METADATA_SAMPLE_RATE).values[0];
}

static frl_error *load_sound(const input_request *wanted, const contents *file, input *target)
{
    double rate = wanted->given->rate ? (double)wanted->given->rate : stated_rate(wanted, target);
    sound recording;
    frl_error *error = sound_decode(file, &recording);
    if (!error)
        error = sound_to_input(&recording, target->tensor, (uint32_t)fmin(fabs(rate), UINT32_MAX),
                               &target->values, &target->description);
    free(recording.samples);
    return error;
}

bool input_takes_frames(const arguments *given, const input *target)
{
    char *key = format_text("frame.%s", frl_tensor_name(target->tensor));
    const bool is_named = option_given(given, key);
    free(key);
    return is_named || (target->index == 0 && option_given(given, "frame"));
}

static frl_error *load_picture(input_request *wanted, const contents *file, input *target)
{
    picture image = {0};
    arguments flags = with_stated_normalisation(wanted, target);
    frl_error *error = picture_decode(file, &image);
    if (!error)
        error = picture_to_input(&image, target->tensor, wanted->channels_first, &flags,
                                 &target->values, &target->description);
    if (flags.mean.count + flags.deviation.count >
        wanted->given->mean.count + wanted->given->deviation.count)
        append_text(&target->description, ", as the model's metadata asks");
    if (wanted->given->draw)
        target->image = image;
    else
        free(image.samples);
    wanted->saw_picture = true;
    return error;
}

static frl_error *refuse_known_kinds(const contents *file)
{
    static const char convert_picture[] = "save it as JPEG or PNG";
    static const struct {
        size_t offset;
        const char *magic;
        const char *what;
        const char *advice;
    } kinds[] = {
        {0, "PK\3\4", "a zip archive, such as a .npz", "give each array as a .npy file"},
        {0, "\x1f\x8b\x08", "compressed with gzip", "unpack it first"},
        {0, "version https://git-lfs", "a Git LFS pointer", "`git lfs pull` fetches the file"},
        {0, "%PDF-", "a PDF document", "give a picture of the page"},
        {0, "\x89HDF", "an HDF5 file", "give each array as a .npy file"},
        {0, "\x1a\x45\xdf\xa3", "a WebM or Matroska file", "save it as JPEG, PNG or WAV"},
        {0, "GIF8", "a GIF picture", convert_picture},
        {0, "II*", "a TIFF picture", convert_picture},
        {0, "P5\n", "a PGM picture", convert_picture},
        {0, "P6\n", "a PPM picture", convert_picture},
        {8, "WEBP", "a WebP picture", convert_picture},
        {4, "ftyp", "a HEIC, AVIF or MP4 file", "save it as JPEG, PNG or WAV"},
    };
    for (size_t i = 0; i < COUNT_OF(kinds); i++) {
        if (has_at(file, kinds[i].offset, kinds[i].magic))
            return bad_input("this is %s; %s", kinds[i].what, kinds[i].advice);
    }
    bool bitmap =
        starts_with(file, "BM") && file->size > 14 && !memcmp(file->bytes + 6, &(int){0}, 4);
    return bitmap ? bad_input("this is a BMP picture; %s", convert_picture) : NULL;
}

/* Any bytes would fill an open size, so only an exact size is a sign of raw values. */
static bool has_size_of_raw(const contents *file, const input *target)
{
    static const char others[] = " .npy .npz .jpg .jpeg .png .bmp .tif .tiff .wav .flac .ogg .opus "
                                 ".mp3 .aac .m4a .pb .pt .pth .pkl .mat .safetensors ";
    return file->size == frl_tensor_bytes(target->tensor) && !has_extension(target->path, others);
}

static frl_error *refuse_unknown(const contents *file, const frl_tensor *tensor)
{
    const char *unknown = "this is not a .npy, JPEG, PNG, WAV or text file, nor FLAC, Ogg or MP3";
    phrase shape =
        shape_phrase(frl_tensor_type(tensor), frl_tensor_rank(tensor), frl_tensor_dims(tensor));
    size_t wanted = frl_tensor_bytes(tensor);
    if (wanted && wanted != file->size)
        return bad_input("%s, and its %zu bytes are not the raw values of input '%s', which is %s",
                         unknown, file->size, frl_tensor_name(tensor), shape.text);
    return bad_input(
        "%s; if it holds the raw values of input '%s', which is %s, end its name in .raw", unknown,
        frl_tensor_name(tensor), shape.text);
}

static frl_error *load_contents(input_request *wanted, const contents *file, input *target)
{
    if (starts_with(file, NPY_MAGIC))
        return load_npy(wanted, file, target);
    /* Raw values have no signature, and may by chance begin as any other kind of file does. */
    if (has_extension(target->path, " .raw "))
        return load_raw(file, target);
    if (input_takes_frames(wanted->given, target))
        return has_size_of_raw(file, target) ? load_raw(file, target)
                                             : bad_usage("input '%s' takes frames: give a .npy "
                                                         "file, or a raw one of the frame's size",
                                                         frl_tensor_name(target->tensor));
    if (is_picture(file))
        return load_picture(wanted, file, target);
    if (is_sound(file))
        return load_sound(wanted, file, target);
    TRY(refuse_known_kinds(file));
    if (looks_like_text(file))
        return load_text(wanted, file, target);
    if (has_size_of_raw(file, target))
        return load_raw(file, target);
    if (starts_with_mpeg_frame(file))
        return load_sound(wanted, file, target);
    return wanted->given->encoding || has_extension(target->path, " .txt .csv .tsv ")
               ? load_text(wanted, file, target)
               : refuse_unknown(file, target->tensor);
}

frl_error *input_load_file(input_request *wanted, input *target)
{
    contents file;
    target->description = format_text("%s: ", target->path);
    frl_error *error = file_read(target->path, &file);
    if (!error)
        error = load_contents(wanted, &file, target);
    free(file.bytes);
    return frl_error_wrap(error, "%s", target->path);
}
