/* Errors. */
#include <stdarg.h>
#include <stdio.h>

#include "ort.h"

/* The message follows it in the same allocation. */
struct OrtStatus {
    OrtErrorCode code;
    const char *message;
};

static const OrtStatus out_of_memory = {ORT_FAIL, "ferrule: out of memory"};

OrtStatus *ort_out_of_memory(void)
{
    return (OrtStatus *)&out_of_memory;
}

static OrtStatus *create(OrtErrorCode code, const char *prefix, const char *message)
{
    const size_t bytes = strlen(prefix) + strlen(message) + 1;
    OrtStatus *status = malloc(sizeof *status + bytes);
    if (!status)
        return ort_out_of_memory();
    char *text = (char *)(status + 1);
    snprintf(text, bytes, "%s%s", prefix, message);
    *status = (OrtStatus){code, text};
    return status;
}

OrtStatus *ort_fail(OrtErrorCode code, const char *format, ...)
{
    char *message = NULL;
    va_list arguments;
    va_start(arguments, format);
    const int length = vasprintf(&message, format, arguments);
    va_end(arguments);
    if (length < 0)
        return ort_out_of_memory();
    OrtStatus *status = create(code, "ferrule: ", message);
    free(message);
    return status;
}

static OrtErrorCode code_for(frl_code code)
{
    switch (code) {
    case FRL_ERROR_ARGUMENT:
    case FRL_ERROR_OPTION:
    case FRL_ERROR_INPUT:
        return ORT_INVALID_ARGUMENT;
    case FRL_ERROR_IO:
        return ORT_NO_SUCHFILE;
    case FRL_ERROR_UNSUPPORTED:
        return ORT_NOT_IMPLEMENTED;
    case FRL_ERROR_BACKEND:
        return ORT_EP_FAIL;
    default:
        return ORT_FAIL;
    }
}

OrtStatus *ort_status_of(frl_error *error)
{
    if (!error)
        return NULL;
    OrtStatus *status = ort_fail(code_for(frl_error_code(error)), "%s", frl_error_message(error));
    frl_error_free(error);
    return status;
}

OrtStatus *ort_null_argument(const char *function, const char *names, size_t index)
{
    for (; index; index--)
        names = strchr(names, ',') + strlen(", ");
    if (strncmp(function, "ort_", strlen("ort_")) == 0)
        function += strlen("ort_");
    return ort_fail(ORT_INVALID_ARGUMENT, "%s: '%.*s' is NULL", function, (int)strcspn(names, ","),
                    names);
}

OrtStatus *ort_CreateStatus(OrtErrorCode code, const char *message)
{
    return create(code, "", message ? message : "");
}

OrtErrorCode ort_GetErrorCode(const OrtStatus *status)
{
    return status ? status->code : ORT_OK;
}

const char *ort_GetErrorMessage(const OrtStatus *status)
{
    return status ? status->message : "";
}

void ort_ReleaseStatus(OrtStatus *status)
{
    if (status != &out_of_memory)
        free(status);
}
