/* Error reports, versions and models. */
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "lite.h"

static void call_reporter(const lite_reporter *reporter, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    reporter->report(reporter->user, format, arguments);
    va_end(arguments);
}

TfLiteStatus lite_conclude(const lite_reporter *reporter, frl_error *error)
{
    if (!error)
        return kTfLiteOk;
    if (reporter && reporter->report)
        call_reporter(reporter, "ferrule: %s", frl_error_message(error));
    else
        fprintf(stderr, "ERROR: ferrule: %s\n", frl_error_message(error));
    bool is_cancelled = frl_error_code(error) == FRL_ERROR_CANCELLED;
    frl_error_free(error);
    return is_cancelled ? kTfLiteCancelled : kTfLiteError;
}

bool lite_report_null(const char *function, const char *argument)
{
    lite_conclude(NULL,
                  frl_error_create(FRL_ERROR_ARGUMENT, "%s: '%s' is NULL", function, argument));
    return false;
}

frl_error *lite_check_index(const char *what, int64_t index, size_t count)
{
    if (index >= 0 && (uint64_t)index < count)
        return NULL;
    return frl_error_create(FRL_ERROR_ARGUMENT, "there is no %s %" PRId64 ": the model has %zu",
                            what, index, count);
}

/* The release whose interface this follows, for programs that compare versions. */
const char *TfLiteVersion(void)
{
    return "2.17.1+ferrule." FRL_VERSION;
}

const char *TfLiteExtensionApisVersion(void)
{
    return TfLiteVersion();
}

int TfLiteSchemaVersion(void)
{
    return 3;
}

/* From the path if there is one, and otherwise from the bytes. */
static frl_error *read_model(const char *path, const void *bytes, size_t size, frl_model **model)
{
    frl_options *options = NULL;
    FRL_TRY(dropin_create_options(1, &options));
    frl_error *error = path ? frl_model_open(path, options, model)
                            : frl_model_open_memory(bytes, size, options, model);
    frl_options_free(options);
    if (error || strcmp(frl_model_format(*model), "tflite") == 0)
        return error;
    return frl_error_create(FRL_ERROR_MODEL, "%s is in the format '%s', not TFLite's",
                            path ? path : "the model", frl_model_format(*model));
}

static TfLiteModel *create_model(const char *path, const void *bytes, size_t size,
                                 lite_reporter reporter)
{
    TfLiteModel *model = malloc(sizeof *model);
    if (model)
        *model = (TfLiteModel){.holders = 1, .reporter = reporter};
    frl_error *error = model ? read_model(path, bytes, size, &model->model) : frl_out_of_memory();
    if (lite_conclude(&reporter, error) == kTfLiteOk)
        return model;
    TfLiteModelDelete(model);
    return NULL;
}

TfLiteModel *TfLiteModelCreateWithErrorReporter(const void *bytes, size_t size,
                                                lite_report_fn *report, void *user)
{
    return create_model(NULL, bytes, size, (lite_reporter){report, user});
}

TfLiteModel *TfLiteModelCreate(const void *bytes, size_t size)
{
    return TfLiteModelCreateWithErrorReporter(bytes, size, NULL, NULL);
}

TfLiteModel *TfLiteModelCreateFromFileWithErrorReporter(const char *path, lite_report_fn *report,
                                                        void *user)
{
    return LITE_HAS(path) ? create_model(path, NULL, 0, (lite_reporter){report, user}) : NULL;
}

TfLiteModel *TfLiteModelCreateFromFile(const char *path)
{
    return TfLiteModelCreateFromFileWithErrorReporter(path, NULL, NULL);
}

void TfLiteModelDelete(TfLiteModel *model)
{
    if (!model || atomic_fetch_sub(&model->holders, 1) > 1)
        return;
    frl_model_free(model->model);
    free(model);
}
