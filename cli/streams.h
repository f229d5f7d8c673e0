/* Timing runs in streams, each on its own thread and runner, as --streams and --fps say. */
#ifndef CLI_STREAMS_H
#define CLI_STREAMS_H

#include "session.h"

/* Of all the streams together. */
typedef struct stream_times {
    /* Sorted. With --fps, each is counted from its frame's arrival. */
    double *runs_ms;
    size_t count;
    size_t late;    /* runs that ended after the next frame had arrived */
    size_t dropped; /* frames that a newer one replaced before they could run */
    double wall_ms;
    double processor_ms;
    uint64_t peak_bytes;
} stream_times;

/* The session's runner is warm, and takes the first stream. Free `runs_ms` also after an error. */
frl_error *time_streams(session *opened, stream_times *times);

#endif
