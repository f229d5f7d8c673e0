#include "support.h"

#include <stdio.h>
#include <string.h>

void check_ok(frl_error *error, const char *file, int line)
{
    if (!error)
        return;
    print_error("unexpected error: %s\n", frl_error_message(error));
    frl_error_free(error);
    _fail(file, line);
}

void check_error(frl_error *error, frl_code code, const char *words, const char *file, int line)
{
    bool expected = frl_error_code(error) == code && strstr(frl_error_message(error), words);
    if (!expected)
        print_error("expected code %d with \"%s\", but got code %d: %s\n", code, words,
                    frl_error_code(error), frl_error_message(error));
    frl_error_free(error);
    if (!expected)
        _fail(file, line);
}

frl_options *options_from(const char *settings)
{
    frl_options *options = NULL;
    assert_ok(frl_options_create(&options));
    char copy[1024];
    char *rest = NULL;
    snprintf(copy, sizeof copy, "%s", settings);
    for (char *key = strtok_r(copy, " ", &rest); key; key = strtok_r(NULL, " ", &rest)) {
        char *equals = key + strcspn(key, "=");
        assert_int_equal(*equals, '=');
        *equals = '\0';
        assert_ok(frl_options_set(options, key, equals + 1));
    }
    return options;
}
