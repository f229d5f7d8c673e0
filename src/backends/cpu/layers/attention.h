/* What attention.c shares with hidden_keys.c. */
#ifndef FRL_CPU_LAYERS_ATTENTION_H
#define FRL_CPU_LAYERS_ATTENTION_H

#include "backends/cpu/cpu.h"

/* Of floats. Strides are in bytes. */
typedef struct frl_cpu_matrix {
    const char *data;
    size_t lines, columns, line_stride, column_stride;
    size_t head_stride; /* to the head that the same thread probably reads next, or 0 */
    bool is_float16;    /* as only a cache may be, which is dense */
} frl_cpu_matrix;

/* One head's keys, or its values, with a line for each: those of a cache, and then the new ones. */
typedef struct frl_cpu_head {
    frl_cpu_matrix past, added;
} frl_cpu_head;

/* The lines from `first` on that lie together, up to `end` at most. */
static inline frl_cpu_matrix frl_cpu_head_lines(const frl_cpu_head *head, size_t first, size_t end)
{
    const bool is_past = first < head->past.lines;
    const size_t skipped = is_past ? first : first - head->past.lines;
    frl_cpu_matrix lines = is_past ? head->past : head->added;
    lines.data += skipped * lines.line_stride;
    lines.lines = FRL_MIN(lines.lines - skipped, end - first);
    return lines;
}

/* What one task attends to: part `part` of `parts` of the keys from `start` up to `end`. */
typedef struct frl_cpu_sequence {
    frl_cpu_head keys, values;
    size_t start, end;
    size_t part, parts;
} frl_cpu_sequence;

enum {
    FRL_CPU_KEY_SPANS = 3
};

/* Gives the keys that the task cannot skip, of which any span may be empty, and shortens the
 * queries' reaches to match. */
void frl_cpu_find_needed_keys(const frl_cpu *cpu, const frl_cpu_sequence *sequence,
                              const frl_cpu_attending *job, frl_cpu_span spans[FRL_CPU_KEY_SPANS]);

#endif
