/* One model of the corpus, ready to run on one thread both through Ferrule's C API and through its
 * peer's, on the same seeded inputs. bench/dropin.py loads this too. */
#ifndef FRL_TESTS_PEER_RUNS_H
#define FRL_TESTS_PEER_RUNS_H

#include <stddef.h>

typedef struct peer_runs peer_runs;

#pragma GCC visibility push(default)

peer_runs *open_peer_runs(const char *path);
void close_peer_runs(peer_runs *self);
void run_own_api(peer_runs *self, size_t times);
void run_peer_api(peer_runs *self, size_t times);
/* Resets both, runs each once, and asserts that they give the same bits. */
void compare_peer_runs(peer_runs *self);

#pragma GCC visibility pop

#endif
