/* Time, for events and for bounding a spin. */
#ifndef FRL_SUPPORT_CLOCK_H
#define FRL_SUPPORT_CLOCK_H

#include <stdint.h>
#include <time.h>

static inline uint64_t frl_now_ns(void)
{
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (uint64_t)now.tv_sec * 1000000000U + (uint64_t)now.tv_nsec;
}

/* Tells the core that this thread is waiting in a loop. */
static inline void frl_spin_pause(void)
{
#if defined(__x86_64__) || defined(__i386__)
    __builtin_ia32_pause();
#elif defined(__aarch64__) || defined(__arm__)
    __asm__ volatile("yield");
#endif
}

#endif
