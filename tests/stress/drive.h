/* Driving a model that is known only by its file, for the stress programs and the fuzzers. */
#ifndef FRL_TESTS_DRIVE_H
#define FRL_TESTS_DRIVE_H

#include "ferrule/ferrule.h"
#include "ledger.h"

/* Aborts, saying what does not hold. */
void require(bool holds, const char *what);
/* Frees the error. Any is in order, so long as it says something. */
bool succeeds(frl_error *error);
void require_success(frl_error *error);

uint64_t draw(uint64_t *seed, uint64_t limit);

/* Options from words of the form "key=value". */
frl_options *options_from_words(int count, char **words);

/* Gives each open dimension the size `open`. Values are small and not negative, so that they are in
 * range as indices and sizes, unless they are `wild`. */
frl_error *give_inputs(const frl_network *network, frl_runner *runner, int64_t open, bool wild,
                       uint64_t seed);
/* Of the last run's shapes and values. */
uint64_t hash_outputs(const frl_network *network, const frl_runner *runner);
frl_error *explain_to_nobody(frl_runner *runner, frl_report_format format);

#endif
