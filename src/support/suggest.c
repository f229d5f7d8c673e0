#include "support/suggest.h"

#include <ctype.h>
#include <stdio.h>
#include <string.h>

#include "ferrule/backend.h"

enum {
    LONGEST = sizeof((frl_suggestion){0}.nearest) - 1
};

static size_t lesser(size_t a, size_t b)
{
    return a < b ? a : b;
}

/* The edit distance, ignoring case, between the first LONGEST characters of each. */
static size_t distance(const char *a, const char *b)
{
    size_t length = strnlen(b, LONGEST);
    size_t row[LONGEST + 1];
    for (size_t j = 0; j <= length; j++)
        row[j] = j;
    for (size_t i = 0; i < LONGEST && a[i]; i++) {
        size_t diagonal = row[0]++;
        for (size_t j = 0; j < length; j++) {
            bool differ = tolower((unsigned char)a[i]) != tolower((unsigned char)b[j]);
            size_t replaced = diagonal + differ;
            size_t added = lesser(row[j], row[j + 1]) + 1;
            diagonal = row[j + 1];
            row[j + 1] = lesser(replaced, added);
        }
    }
    return row[length];
}

void frl_suggestion_offer(frl_suggestion *suggestion, const char *name)
{
    if (!name)
        return;
    size_t edits = distance(suggestion->wanted, name);
    if (suggestion->nearest[0] && edits >= suggestion->distance)
        return;
    snprintf(suggestion->nearest, sizeof suggestion->nearest, "%s", name);
    suggestion->distance = edits;
}

const char *frl_suggestion_if_near(const frl_suggestion *suggestion)
{
    size_t wanted = strlen(suggestion->wanted);
    size_t found = strlen(suggestion->nearest);
    bool is_near = 2 * suggestion->distance <= 1 + (wanted > found ? wanted : found);
    return found && is_near ? suggestion->nearest : NULL;
}

frl_error *frl_suggestion_append(const frl_suggestion *suggestion, frl_error *error)
{
    if (!suggestion->nearest[0] || !error || frl_error_code(error) == FRL_ERROR_MEMORY)
        return error;
    frl_error *longer = frl_error_create(frl_error_code(error), "%s; did you mean '%s'?",
                                         frl_error_message(error), suggestion->nearest);
    frl_error_free(error);
    return longer;
}
