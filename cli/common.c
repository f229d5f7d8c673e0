#include "common.h"

#include <inttypes.h>
#include <stdarg.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

exit_status conclude(frl_error *error)
{
    if (!error)
        return STATUS_DONE;
    exit_status status = frl_error_code(error) == FRL_ERROR_OPTION ? STATUS_USAGE : STATUS_FAILED;
    fflush(stdout);
    fputs("ferrule: ", stderr);
    print_lines(stderr, frl_error_message(error));
    fputc('\n', stderr);
    frl_error_free(error);
    return status;
}

frl_error *with_advice(frl_error *error, const char *advice)
{
    frl_error *advised =
        frl_error_create(frl_error_code(error), "%s; %s", frl_error_message(error), advice);
    frl_error_free(error);
    return advised;
}

void *or_exit(void *memory)
{
    if (memory)
        return memory;
    fputs("ferrule: out of memory\n", stderr);
    exit(STATUS_FAILED);
}

void *allocate(size_t count, size_t size)
{
    return or_exit(calloc(count ? count : 1, size ? size : 1));
}

void *reallocate(void *memory, size_t count, size_t size)
{
    return or_exit(reallocarray(memory, count ? count : 1, size));
}

FRL_PRINTF(1, 0) static char *format_list(const char *format, va_list values)
{
    char *text = NULL;
    return or_exit(vasprintf(&text, format, values) < 0 ? NULL : text);
}

#define FORMAT_INTO(text, format)                   \
    va_list values;                                 \
    va_start(values, format);                       \
    char *const text = format_list(format, values); \
    va_end(values)

char *format_text(const char *format, ...)
{
    FORMAT_INTO(text, format);
    return text;
}

void append_text(char **text, const char *format, ...)
{
    FORMAT_INTO(tail, format);
    char *whole = format_text("%s%s", *text ? *text : "", tail);
    free(tail);
    free(*text);
    *text = whole;
}

static void print_escaped(FILE *stream, const char *text, bool keep_breaks)
{
    while (*text) {
        const unsigned char *bytes = (const unsigned char *)text;
        size_t length = frl_utf8_length(text);
        if (length == 0 || (frl_is_control(text) && !(keep_breaks && bytes[0] == '\n'))) {
            fprintf(stream, "\\x%02x", bytes[0]);
            length = 1;
        } else {
            fwrite(text, 1, length, stream);
        }
        text += length;
    }
}

void print_lines(FILE *stream, const char *text)
{
    print_escaped(stream, text, true);
}

void print_line(const char *format, ...)
{
    FORMAT_INTO(text, format);
    print_escaped(stdout, text, false);
    putchar('\n');
    free(text);
}

void note(const char *format, ...)
{
    FORMAT_INTO(text, format);
    fflush(stdout);
    fputs("ferrule: ", stderr);
    print_escaped(stderr, text, false);
    fputc('\n', stderr);
    free(text);
}

static void write_to_stream(void *stream, const char *text, size_t length)
{
    fwrite(text, 1, length, stream);
}

frl_json json_on_stdout(void)
{
    return (frl_json){write_to_stream, stdout, .indented_depth = FRL_JSON_MOST_DEPTH};
}

phrase size_phrase(uint64_t bytes)
{
    static const char *const units[] = {"KiB", "MiB", "GiB", "TiB"};
    phrase result;
    double amount = (double)bytes / 1024;
    size_t unit = 0;
    for (; amount >= 1024 && unit + 1 < COUNT_OF(units); unit++)
        amount /= 1024;
    if (bytes < 1024)
        snprintf(result.text, sizeof result.text, "%" PRIu64 " bytes", bytes);
    else
        snprintf(result.text, sizeof result.text, "%.1f %s", amount, units[unit]);
    return result;
}

phrase time_phrase(double milliseconds)
{
    phrase result;
    int decimals = 1 + (milliseconds < 100) + (milliseconds < 1) + (milliseconds < 0.01);
    snprintf(result.text, sizeof result.text, "%.*f ms", decimals, milliseconds);
    return result;
}

double now_ms(void)
{
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (double)now.tv_sec * 1e3 + (double)now.tv_nsec / 1e6;
}
