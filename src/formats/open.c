/* Opening a model: telling its format from its bytes, or saying what the file is instead. */
#include "base/options.h"
#include "formats/formats.h"

enum {
    TELLING_BYTES = 64 * 1024,
    LEAST_QUOTED = 8,
    MOST_QUOTED = 60
};

typedef struct format {
    const char *name;
    bool (*matches)(const uint8_t *bytes, size_t size);
    frl_error *(*read)(frl_model *model, const uint8_t *bytes, size_t size,
                       const frl_options *options);
} format;

/* ONNX's and Arm NN's files have no identifier and are told by their looks, so they come last. */
static const format formats[] = {
    {"ferrule", frl_is_saved, frl_read_saved},
#ifdef FRL_READS_TFLITE
    {"tflite", frl_is_tflite, frl_read_tflite},
#endif
#ifdef FRL_READS_TOSA
    {"tosa", frl_is_tosa, frl_read_tosa},
#endif
#ifdef FRL_READS_ONNX
    {"onnx", frl_is_onnx, frl_read_onnx},
#endif
#ifdef FRL_READS_ARMNN
    {"armnn", frl_is_armnn, frl_read_armnn},
#endif
    {NULL},
};

/* How much of the first line to show, if the file starts as text does, such as a server's reply. */
static int quoted_length(const uint8_t *bytes, size_t size)
{
    size_t length = 0;
    while (length < FRL_MIN(size, MOST_QUOTED) && bytes[length] >= ' ' && bytes[length] <= '~')
        length++;
    bool is_whole =
        length == FRL_MIN(size, MOST_QUOTED) || bytes[length] == '\n' || bytes[length] == '\r';
    return is_whole && length >= LEAST_QUOTED ? (int)length : 0;
}

static const format *format_of(const uint8_t *bytes, size_t size)
{
    const format *candidate = formats;
    while (candidate->name && !candidate->matches(bytes, size))
        candidate++;
    return candidate->name ? candidate : NULL;
}

static frl_error *read_model(frl_model *model, const uint8_t *bytes, size_t size,
                             const frl_options *options)
{
    if (!size)
        return frl_error_create(FRL_ERROR_MODEL, "the file is empty");
    const format *candidate = format_of(bytes, size);
    if (candidate) {
        model->format = candidate->name;
        frl_error *error = candidate->read(model, bytes, size, options);
        /* What would be a caller's mistake in the builder is here the file's. */
        return frl_error_recode(error ? error : frl_model_seal(model), FRL_ERROR_ARGUMENT,
                                FRL_ERROR_MODEL);
    }
    const char *mistake = frl_mistaken_for_model(bytes, size);
    if (mistake)
        return frl_error_create(FRL_ERROR_MODEL, "this is not a model but %s", mistake);
    if (quoted_length(bytes, size))
        return frl_error_create(FRL_ERROR_MODEL,
                                "this is not a model but text, which starts '%.*s'",
                                quoted_length(bytes, size), (const char *)bytes);
    return frl_error_create(FRL_ERROR_MODEL,
                            "this is in none of the formats that this build reads (%s)%s",
                            FRL_FORMAT_NAMES, size < 8 ? ", or it is truncated" : "");
}

/* What is no model may be huge, so the rest is read only if its start looks right. */
static frl_error *read_file(frl_model *model, const char *path, const frl_options *options)
{
    frl_cancellation *cancellation = model->builder.cancellation;
    frl_file *file = NULL;
    FRL_TRY(frl_model_add_file(model, path, &file));
    size_t start = FRL_MIN(file->size, (size_t)TELLING_BYTES);
    FRL_TRY(frl_file_load(file, 0, start, cancellation));
    if (!format_of(file->bytes, start))
        return read_model(model, file->bytes, start, options);
    FRL_TRY(frl_file_load(file, start, file->size - start, cancellation));
    return read_model(model, file->bytes, file->size, options);
}

static frl_error *conclude(frl_model **model, frl_error *error)
{
    frl_cancellation *cancellation = (*model)->builder.cancellation;
    error = frl_cancellation_conclude(cancellation, "loading",
                                      error ? error : frl_check_cancelled(cancellation));
    (*model)->builder.cancellation = NULL;
    if (!error)
        return NULL;
    error = frl_model_wrap_error(*model, error);
    frl_model_free(*model);
    *model = NULL;
    return error;
}

frl_error *frl_model_open(const char *path, const frl_options *options, frl_model **model)
{
    *model = NULL;
    if (!path)
        return frl_error_create(FRL_ERROR_ARGUMENT, "the model's path is NULL");
    FRL_TRY(frl_model_new(options, path, model));
    frl_cancellation cancellation = frl_options_cancellation(options);
    (*model)->builder.cancellation = &cancellation;
    return conclude(model, read_file(*model, path, options));
}

frl_error *frl_model_open_memory(const void *bytes, size_t size, const frl_options *options,
                                 frl_model **model)
{
    FRL_TRY(frl_model_new(options, NULL, model));
    frl_cancellation cancellation = frl_options_cancellation(options);
    (*model)->builder.cancellation = &cancellation;
    (*model)->stored_bytes = size;
    return conclude(model, read_model(*model, bytes, bytes ? size : 0, options));
}
