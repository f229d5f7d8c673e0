#include "base/suggest.h"

#include <ctype.h>
#include <stdio.h>
#include <string.h>

#include "base/checked.h"
#include "base/error.h"

enum {
    LONGEST = sizeof((frl_suggestion){0}.nearest) - 1
};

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
            size_t added = FRL_MIN(row[j], row[j + 1]) + 1;
            diagonal = row[j + 1];
            row[j + 1] = FRL_MIN(replaced, added);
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

frl_error *frl_suggestion_append(const frl_suggestion *suggestion, frl_error *error)
{
    if (!suggestion->nearest[0])
        return error;
    return frl_error_append(error, "; did you mean '%s'?", suggestion->nearest);
}
