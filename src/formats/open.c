/* Opening a model: telling its format from its bytes, or saying what the file is instead. */
#include <string.h>

#include "formats/formats.h"

typedef struct format {
    const char *name;
    bool (*matches)(const uint8_t *bytes, size_t size);
    frl_error *(*read)(frl_model *model, const uint8_t *bytes, size_t size);
} format;

/* ONNX has no identifier and is told by its look, so it comes last. */
static const format formats[] = {
#ifdef FRL_READS_TFLITE
    {"tflite", frl_is_tflite, frl_read_tflite},
#endif
#ifdef FRL_READS_ONNX
    {"onnx", frl_is_onnx, frl_read_onnx},
#endif
    {NULL},
};

typedef struct mistake {
    const char *start;
    const char *what;
} mistake;

static const mistake mistakes[] = {
    {"version https://git-lfs", "a Git LFS pointer; `git lfs pull` fetches the model itself"},
    {"<!DOCTYPE", "a web page; download the raw file instead"},
    {"<!doctype", "a web page; download the raw file instead"},
    {"<html", "a web page; download the raw file instead"},
    {"PK\3\4", "a zip archive, as PyTorch and Keras files are; unpack it, or export the model"},
    {"\x89HDF", "an HDF5 file, as Keras writes; export the model to TFLite or ONNX"},
    {"\x80\x02", "a Python pickle, as PyTorch writes; export the model to ONNX"},
    {"\x1f\x8b", "compressed with gzip; unpack it first"},
    {"\xfd"
     "7zXZ",
     "compressed with xz; unpack it first"},
    {"\x28\xb5\x2f\xfd", "compressed with zstd; unpack it first"},
    {"BZh", "compressed with bzip2; unpack it first"},
    {"GGUF", "a GGUF file, which holds weights but no graph"},
    {"\x89PNG", "a picture"},
    {"\xff\xd8\xff", "a picture"},
    {"\x93NUMPY", "a NumPy array"},
};

static frl_error *explain_mistake(const uint8_t *bytes, size_t size)
{
    while (size > 1 && (*bytes == '\n' || *bytes == '\r' || *bytes == ' ')) {
        bytes++;
        size--;
    }
    for (size_t i = 0; i < FRL_COUNT_OF(mistakes); i++) {
        size_t length = strlen(mistakes[i].start);
        if (size >= length && !memcmp(bytes, mistakes[i].start, length))
            return frl_error_create(FRL_ERROR_MODEL, "this is not a model but %s",
                                    mistakes[i].what);
    }
    return NULL;
}

static frl_error *read_model(frl_model *model, const uint8_t *bytes, size_t size)
{
    if (!size)
        return frl_error_create(FRL_ERROR_MODEL, "the file is empty");
    for (const format *candidate = formats; candidate->name; candidate++) {
        if (!candidate->matches(bytes, size))
            continue;
        model->format = candidate->name;
        frl_error *error = candidate->read(model, bytes, size);
        /* What would be a caller's mistake in the builder is here the file's. */
        return frl_error_recode(error ? error : frl_model_seal(model), FRL_ERROR_ARGUMENT,
                                FRL_ERROR_MODEL);
    }
    FRL_TRY(explain_mistake(bytes, size));
    return frl_error_create(FRL_ERROR_MODEL,
                            "this is in none of the formats that this build reads (%s)%s",
                            FRL_FORMAT_NAMES, size < 8 ? ", or it is truncated" : "");
}

static frl_error *conclude(frl_model **model, frl_error *error)
{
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
    frl_mapped_file file;
    frl_error *error = frl_model_map(*model, path, &file);
    return conclude(model, error ? error : read_model(*model, file.bytes, file.size));
}

frl_error *frl_model_open_memory(const void *bytes, size_t size, const frl_options *options,
                                 frl_model **model)
{
    FRL_TRY(frl_model_new(options, NULL, model));
    return conclude(model, read_model(*model, bytes, bytes ? size : 0));
}
