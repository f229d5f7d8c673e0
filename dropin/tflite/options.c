/* An interpreter's options, and delegates. Most setters cannot fail, so what Ferrule cannot do is
 * noted, and refused when the interpreter is created. */
#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>

#include "lite.h"

typedef struct xnnpack_delegate {
    TfLiteDelegate seen;
    int threads;
} xnnpack_delegate;

static void refuse(TfLiteInterpreterOptions *options, const char *what, const char *name)
{
    if (!options->refused[0])
        snprintf(options->refused, sizeof options->refused, "%s %s", what, name ? name : "NULL");
}

frl_error *lite_check_options(const TfLiteInterpreterOptions *options)
{
    if (!options->refused[0])
        return NULL;
    return frl_error_create(FRL_ERROR_UNSUPPORTED,
                            "cannot use %s; choose Ferrule's own backends with FERRULE_OPTIONS",
                            options->refused);
}

TfLiteInterpreterOptions *TfLiteInterpreterOptionsCreate(void)
{
    return calloc(1, sizeof(TfLiteInterpreterOptions));
}

TfLiteInterpreterOptions *TfLiteInterpreterOptionsCopy(const TfLiteInterpreterOptions *options)
{
    TfLiteInterpreterOptions *copy = LITE_HAS(options) ? malloc(sizeof *copy) : NULL;
    if (copy)
        *copy = *options;
    return copy;
}

void TfLiteInterpreterOptionsDelete(TfLiteInterpreterOptions *options)
{
    free(options);
}

void TfLiteInterpreterOptionsSetNumThreads(TfLiteInterpreterOptions *options, int32_t threads)
{
    if (LITE_HAS(options))
        options->threads = threads;
}

void TfLiteInterpreterOptionsSetErrorReporter(TfLiteInterpreterOptions *options,
                                              lite_report_fn *report, void *user)
{
    if (LITE_HAS(options))
        options->reporter = (lite_reporter){report, user};
}

TfLiteStatus TfLiteInterpreterOptionsEnableCancellation(TfLiteInterpreterOptions *options,
                                                        bool enable)
{
    if (!LITE_HAS(options))
        return kTfLiteError;
    options->can_cancel = enable;
    return kTfLiteOk;
}

/* No delegate runs, so none can fail in a run. */
void TfLiteInterpreterOptionsSetEnableDelegateFallback(TfLiteInterpreterOptions *options,
                                                       bool enable)
{
}

void TfLiteInterpreterOptionsSetUseNNAPI(TfLiteInterpreterOptions *options, bool enable)
{
    if (LITE_HAS(options) && enable)
        refuse(options, "the delegate", "NNAPI");
}

void TfLiteInterpreterOptionsAddBuiltinOp(TfLiteInterpreterOptions *options, int code,
                                          const void *kernel, int32_t first, int32_t last)
{
    if (LITE_HAS(options))
        refuse(options, "a kernel from", __func__);
}

/* Ferrule runs the custom operators that it knows, and refuses a model with any other by name. */
void TfLiteInterpreterOptionsAddCustomOp(TfLiteInterpreterOptions *options, const char *name,
                                         const void *kernel, int32_t first, int32_t last)
{
}

void TfLiteInterpreterOptionsSetOpResolver(TfLiteInterpreterOptions *options, void *find_builtin,
                                           void *find_custom, void *user)
{
    if (LITE_HAS(options))
        refuse(options, "kernels from", __func__);
}

/* ---- Delegates ---- */

/* Marks a delegate as ours. It is never called. */
static host_status claim_nothing(host_context *context, host_delegate *delegate)
{
    return HOST_OK;
}

/* A delegate has no name of its own, so it goes by the file that holds its code. */
static const char *name_of(const TfLiteDelegate *delegate)
{
    Dl_info found;
    void *code = delegate->claim ? (void *)delegate->claim : delegate->opaque_builder;
    return dladdr(code, &found) ? found.dli_fname : "an unknown library";
}

void lite_add_delegate(TfLiteInterpreterOptions *options, const TfLiteDelegate *delegate)
{
    if (!delegate)
        refuse(options, "a delegate that is", NULL);
    else if (delegate->claim == claim_nothing)
        options->xnnpack_threads = ((const xnnpack_delegate *)delegate)->threads;
    else
        refuse(options, "the delegate from", name_of(delegate));
}

void TfLiteInterpreterOptionsAddDelegate(TfLiteInterpreterOptions *options,
                                         TfLiteDelegate *delegate)
{
    if (LITE_HAS(options))
        lite_add_delegate(options, delegate);
}

TfLiteXNNPackDelegateOptions TfLiteXNNPackDelegateOptionsDefault(void)
{
    return (TfLiteXNNPackDelegateOptions){0};
}

TfLiteDelegate *TfLiteXNNPackDelegateCreate(const TfLiteXNNPackDelegateOptions *options)
{
    xnnpack_delegate *delegate = malloc(sizeof *delegate);
    if (!delegate)
        return NULL;
    *delegate = (xnnpack_delegate){{.claim = claim_nothing}, options ? options->num_threads : 0};
    return &delegate->seen;
}

void TfLiteXNNPackDelegateDelete(TfLiteDelegate *delegate)
{
    free(delegate);
}

static TfLiteDelegate *refuse_delegate(const char *name)
{
    TfLiteInterpreterOptions options = {0};
    refuse(&options, "the delegate", name);
    lite_conclude(NULL, lite_check_options(&options));
    return NULL;
}

TfLiteExternalDelegateOptions TfLiteExternalDelegateOptionsDefault(const char *path)
{
    return (TfLiteExternalDelegateOptions){.lib_path = path};
}

/* The delegate that these options are for is refused, by its path. */
TfLiteStatus TfLiteExternalDelegateOptionsInsert(TfLiteExternalDelegateOptions *options,
                                                 const char *key, const char *value)
{
    return kTfLiteOk;
}

TfLiteDelegate *TfLiteExternalDelegateCreate(const TfLiteExternalDelegateOptions *options)
{
    return LITE_HAS(options) ? refuse_delegate(options->lib_path) : NULL;
}

void TfLiteExternalDelegateDelete(TfLiteDelegate *delegate)
{
}

TfLiteNnapiDelegateOptions TfLiteNnapiDelegateOptionsDefault(void)
{
    return (TfLiteNnapiDelegateOptions){0};
}

TfLiteDelegate *TfLiteNnapiDelegateCreate(const TfLiteNnapiDelegateOptions *options)
{
    return refuse_delegate("NNAPI");
}

void TfLiteNnapiDelegateDelete(TfLiteDelegate *delegate)
{
}
