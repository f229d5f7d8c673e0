/* What every part of the command needs: errors, memory, and text for people. */
#ifndef CLI_COMMON_H
#define CLI_COMMON_H

#include <ferrule/backend.h>
#include <stdio.h>

#include "support/characters.h"
#include "support/json.h"

#define COUNT_OF(list) (sizeof(list) / sizeof((list)[0]))

#define TRY(call)                   \
    do {                            \
        frl_error *failed = (call); \
        if (failed)                 \
            return failed;          \
    } while (0)

#define bad_usage(...) frl_error_create(FRL_ERROR_OPTION, __VA_ARGS__)
#define bad_input(...) frl_error_create(FRL_ERROR_INPUT, __VA_ARGS__)

typedef enum exit_status {
    STATUS_DONE = 0,
    STATUS_FAILED = 1,
    STATUS_USAGE = 2,
    STATUS_DIFFERENT = 3,
} exit_status;

/* Prints and frees the error, which may be NULL. */
exit_status conclude(frl_error *error);

/* Adds the advice after the message. Takes `error`, and returns its successor. */
frl_error *with_advice(frl_error *error, const char *advice);

/* These end the process if there is no memory. What `allocate` gives is zeroed. */
void *or_exit(void *memory) __attribute__((returns_nonnull));
void *allocate(size_t count, size_t size) __attribute__((returns_nonnull));
void *reallocate(void *memory, size_t count, size_t size) __attribute__((returns_nonnull));
char *format_text(const char *format, ...) FRL_PRINTF(1, 2) __attribute__((returns_nonnull));
/* Adds to text from `format_text`, or to NULL. */
void append_text(char **text, const char *format, ...) FRL_PRINTF(2, 3);

/* One line on stdout, or one note on stderr. Control characters, which a name from a file may
 * hold, are shown and not obeyed. */
void print_line(const char *format, ...) FRL_PRINTF(1, 2);
void note(const char *format, ...) FRL_PRINTF(1, 2);
/* The same for text that has its own line breaks. */
void print_lines(FILE *stream, const char *text);

/* Starts the document of --json. */
frl_json json_on_stdout(void);

/* Returned by value, to be used within the expression that makes it. */
typedef struct phrase {
    char text[200];
} phrase;

phrase size_phrase(uint64_t bytes);
phrase time_phrase(double milliseconds);
double now_ms(void);

#endif
