/* Errors outlive the objects that raise them, so they come from malloc and not from an allocator.
 */
#include "base/error.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

struct frl_error {
    frl_code code;
    const char *message;
};

/* A number and not an object's address: a plug-in may return this from its own copy of the library,
 * which is unloaded before the error is read. */
frl_error *frl_out_of_memory(void)
{
    return (frl_error *)sizeof(frl_error); // NOLINT(performance-no-int-to-ptr)
}

static bool is_allocated(const frl_error *error)
{
    return error && error != frl_out_of_memory();
}

/* An error that reads `before`, the formatted text, `separator`, `after`; or NULL. */
FRL_PRINTF(5, 0)
static frl_error *compose(frl_code code, const char *before, const char *separator,
                          const char *after, const char *format, va_list arguments)
{
    va_list again;
    va_copy(again, arguments);
    int length = vsnprintf(NULL, 0, format, again);
    va_end(again);
    if (length < 0)
        return NULL;

    size_t size = strlen(before) + (size_t)length + strlen(separator) + strlen(after) + 1;
    frl_error *error = malloc(sizeof *error + size);
    if (!error)
        return NULL;
    char *message = (char *)(error + 1);
    char *end = stpcpy(message, before);
    end += vsnprintf(end, (size_t)length + 1, format, arguments);
    stpcpy(stpcpy(end, separator), after);
    *error = (frl_error){code, message};
    return error;
}

/* Without memory for a longer message, the shorter one has to do. */
static frl_error *succeed(frl_error *error, frl_error *successor)
{
    if (!successor)
        return error;
    frl_error_free(error);
    return successor;
}

frl_error *frl_error_create_v(frl_code code, const char *format, va_list arguments)
{
    frl_error *error = compose(code, "", "", "", format, arguments);
    return error ? error : frl_out_of_memory();
}

frl_error *frl_error_create(frl_code code, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    frl_error *error = frl_error_create_v(code, format, arguments);
    va_end(arguments);
    return error;
}

frl_error *frl_error_wrap(frl_error *error, const char *format, ...)
{
    if (!error)
        return NULL;
    va_list arguments;
    va_start(arguments, format);
    frl_error *longer =
        compose(frl_error_code(error), "", ": ", frl_error_message(error), format, arguments);
    va_end(arguments);
    return succeed(error, longer);
}

frl_error *frl_error_append(frl_error *error, const char *format, ...)
{
    if (!is_allocated(error))
        return error;
    va_list arguments;
    va_start(arguments, format);
    frl_error *longer = compose(error->code, error->message, "", "", format, arguments);
    va_end(arguments);
    return succeed(error, longer);
}

frl_error *frl_error_recode(frl_error *error, frl_code from, frl_code to)
{
    if (is_allocated(error) && error->code == from)
        error->code = to;
    return error;
}

frl_code frl_error_code(const frl_error *error)
{
    return is_allocated(error) ? error->code : error ? FRL_ERROR_MEMORY : FRL_OK;
}

const char *frl_error_message(const frl_error *error)
{
    return is_allocated(error) ? error->message : error ? "out of memory" : "no error";
}

void frl_error_free(frl_error *error)
{
    if (is_allocated(error))
        free(error);
}
