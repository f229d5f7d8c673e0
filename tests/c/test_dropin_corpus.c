/* Each model of the corpus gives the same bits through its peer's C API as through Ferrule's. */
#include <glob.h>
#include <stdio.h>
#include <stdlib.h>

#include "peer_runs.h"
#include "support.h"

enum {
    SKIPPED = 77 /* as ctest is told */
};

/* The first run leaves state, which the comparison must reset. */
static void a_model_gives_the_same_bits(void **state)
{
    peer_runs *runs = open_peer_runs(*state);
    run_peer_api(runs, 1);
    compare_peer_runs(runs);
    close_peer_runs(runs);
}

int main(void)
{
    char pattern[4096];
    glob_t models = {0};
    const char *corpus = getenv("FERRULE_CORPUS");
    snprintf(pattern, sizeof pattern, "%s/models/*", corpus ? corpus : "");
    if (!corpus || glob(pattern, 0, NULL, &models))
        return SKIPPED;
    struct CMUnitTest *tests = calloc(models.gl_pathc, sizeof *tests);
    for (size_t i = 0; i < models.gl_pathc; i++)
        tests[i] = (struct CMUnitTest){models.gl_pathv[i], a_model_gives_the_same_bits,
                                       .initial_state = models.gl_pathv[i]};
    const int failures = _cmocka_run_group_tests("corpus", tests, models.gl_pathc, NULL, NULL);
    free(tests);
    globfree(&models);
    return failures;
}
