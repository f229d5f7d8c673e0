/* Which keys attention can skip.
 *
 * A mask alone does not prove that a key has no say: its score may be NaN, or large enough to
 * outweigh the mask, and a value that is not finite gives NaN even with a weight of 0. So the masks
 * propose which keys to skip, and one quick pass over the operands confirms it. */
#include <math.h>

#include "attention.h"
#include "numerics/half.h"

/* A mask below this is probably meant to hide its key. It decides only whether to try skipping. */
#define LOW_MASK (-1000.0F)
/* A score that is this far below another has a weight of exactly 0 in float32. */
#define VANISHING_GAP 128.0F

enum {
    MASK_RUN = 64
};

typedef struct skipping {
    float highest_hidden;     /* of the masks of the keys to be skipped */
    float lowest_shown;       /* of the masks of each query's last key that is not */
    size_t pairs;             /* of a query and a key that it skips */
    size_t nearest, furthest; /* of the queries' reaches */
} skipping;

static bool hides(skipping *skip, float mask)
{
    if (mask <= skip->highest_hidden)
        return true;
    if (mask < LOW_MASK)
        skip->highest_hidden = mask;
    return mask < LOW_MASK;
}

/* Where the keys from `first` up to `end` end, without the last ones that the mask hides. */
static size_t shown_end(skipping *skip, const frl_cpu_mask *mask, size_t first, size_t end)
{
    if (!mask->values)
        return end;
    if (mask->values_repeat)
        return hides(skip, *mask->values) ? first : end;
    while (end > first && hides(skip, mask->values[end - 1])) {
        end--;
        /* Hidden keys mostly have the same mask, which is quicker to compare in bulk. */
        while (end - first >= MASK_RUN &&
               !memcmp((const char *)&mask->values[end - MASK_RUN],
                       (const char *)&mask->values[end - MASK_RUN + 1], MASK_RUN * sizeof(float)))
            end -= MASK_RUN;
    }
    return end;
}

static void set_reach(skipping *skip, frl_cpu_query *query, size_t reach)
{
    const frl_cpu_mask *mask = &query->mask;
    const float shown = mask->values ? mask->values[mask->values_repeat ? 0 : reach - 1] : 0;
    skip->lowest_shown = shown < skip->lowest_shown ? shown : skip->lowest_shown;
    skip->pairs += query->reach - reach;
    query->reach = reach;
}

/* Shortens the queries' reaches. What is found in a row of a mask serves all that share it. */
static skipping propose_skipping(const frl_cpu_attending *job, size_t length)
{
    skipping skip = {job->least_score, INFINITY, .nearest = length};
    size_t shown = 0;
    size_t later_shown = 0;
    for (size_t row = 0; row < job->rows; row++) {
        frl_cpu_query *query = &job->queries[row];
        if (!row || query->later_mask.values != query[-1].later_mask.values)
            later_shown = shown_end(&skip, &query->later_mask, 0, length);
        const bool goes_on = row && query->mask.values == query[-1].mask.values &&
                             query->first_later >= query[-1].first_later;
        const size_t first = goes_on ? query[-1].first_later : 0;
        const size_t end = shown_end(&skip, &query->mask, first, query->first_later);
        shown = goes_on && end == first ? shown : end;
        if (shown > query->first_seen && later_shown <= query->first_later)
            set_reach(&skip, query, shown);
        skip.nearest = FRL_MIN(skip.nearest, query->reach);
        skip.furthest = FRL_MAX(skip.furthest, query->reach);
    }
    return skip;
}

/* NaN, once it is `most`, stays so. */
static float larger(float most, float value)
{
    return value > most || isnan(value) ? value : most;
}

/* As integers, magnitudes keep their order, and a NaN is above infinity. */
static float largest_float16(const uint16_t *x, size_t count)
{
    uint16_t most = 0;
    for (size_t i = 0; i < count; i++)
        most = FRL_MAX(most, (uint16_t)(x[i] & INT16_MAX));
    return frl_half_to_float(most);
}

static float largest_in(const frl_cpu_kernels *kernels, frl_cpu_matrix x)
{
    if (x.is_float16)
        return largest_float16((const uint16_t *)x.data, x.lines * x.columns);
    if (x.line_stride == sizeof(float) && x.column_stride != sizeof(float))
        x = (frl_cpu_matrix){x.data, x.columns, x.lines, x.column_stride, x.line_stride};
    if (x.column_stride == sizeof(float))
        return kernels->largest_magnitude(
            &(frl_cpu_rows){x.lines, x.columns, .a = x.data, .a_stride = x.line_stride});
    float most = 0;
    for (size_t line = 0; line < x.lines; line++) {
        const frl_cpu_rows rows = {x.columns, 1, .a = x.data + line * x.line_stride,
                                   .a_stride = x.column_stride};
        most = larger(most, kernels->largest_magnitude(&rows));
    }
    return most;
}

static float largest_of(const frl_cpu_kernels *kernels, const frl_cpu_head *head, frl_cpu_span keys)
{
    float most = 0;
    for (size_t at = keys.first, end = keys.first + keys.count; at < end;) {
        const frl_cpu_matrix lines = frl_cpu_head_lines(head, at, end);
        most = larger(most, largest_in(kernels, lines));
        at += lines.lines;
    }
    return most;
}

/* Takes together the queries that are evenly spaced, as those of one head are. */
static float largest_query(const frl_cpu_kernels *kernels, const frl_cpu_attending *job)
{
    float most = 0;
    for (size_t row = 0; row < job->rows;) {
        const frl_cpu_query *queries = &job->queries[row];
        frl_cpu_matrix run = {queries->query, 1, job->depth, 0, job->query_step};
        if (row + 1 < job->rows && queries[1].query > run.data)
            run.line_stride = (size_t)(queries[1].query - run.data);
        while (row + run.lines < job->rows &&
               queries[run.lines].query - queries[run.lines - 1].query ==
                   (ptrdiff_t)run.line_stride)
            run.lines++;
        most = larger(most, largest_in(kernels, run));
        row += run.lines;
    }
    return most;
}

/* `hidden` is the task's share of the keys that all the queries would skip. */
static bool confirm_skipping(const frl_cpu_kernels *kernels, const frl_cpu_sequence *sequence,
                             const frl_cpu_attending *job, const skipping *skip,
                             frl_cpu_span hidden)
{
    /* These include the last key that each query is shown, which outweighs those that it skips. */
    const frl_cpu_span edge = {skip->nearest - 1, skip->furthest - skip->nearest + 1};
    const float key = larger(largest_of(kernels, &sequence->keys, edge),
                             largest_of(kernels, &sequence->keys, hidden));
    /* No score of theirs is larger. The 2 leaves room for rounding. */
    const float bound =
        largest_query(kernels, job) * key * (2 * (float)job->depth) * fabsf(job->scale);
    return (skip->lowest_shown - bound) - (skip->highest_hidden + bound) > VANISHING_GAP &&
           isfinite(largest_of(kernels, &sequence->values, edge)) &&
           isfinite(largest_of(kernels, &sequence->values, hidden));
}

static frl_cpu_span share_of(const frl_cpu_sequence *sequence, size_t first, size_t end)
{
    const size_t size =
        frl_round_up(frl_divide_up(end - first, sequence->parts), FRL_CPU_MOST_LANES);
    first = FRL_MIN(first + sequence->part * size, end);
    return (frl_cpu_span){first, FRL_MIN(size, end - first)};
}

static bool may_hide(const frl_cpu_kernels *kernels, const frl_cpu_attending *job, size_t length)
{
    /* Keys are scored a panel at a time, so padding within the first saves next to nothing. */
    if (job->queries->mask.values && length > kernels->head_panel)
        return true;
    return job->queries[0].first_later < length || job->queries[job->rows - 1].first_later < length;
}

void frl_cpu_find_needed_keys(const frl_cpu *cpu, const frl_cpu_sequence *sequence,
                              const frl_cpu_attending *job, frl_cpu_span spans[FRL_CPU_KEY_SPANS])
{
    const frl_cpu_kernels *kernels = &cpu->kernels;
    const size_t end = sequence->end;
    size_t start = end;
    for (size_t row = 0; row < job->rows; row++)
        start = FRL_MIN(start, job->queries[row].first_seen);
    /* Before all these queries' windows, only a value that is not finite has a say. */
    spans[0] = share_of(sequence, sequence->start, start);
    if (cpu->fast_math || isfinite(largest_of(kernels, &sequence->values, spans[0])))
        spans[0].count = 0;
    spans[1] = share_of(sequence, start, end);
    spans[2].count = 0;
    if (!may_hide(kernels, job, end))
        return;

    const skipping skip = propose_skipping(job, end);
    spans[1] = share_of(sequence, start, skip.furthest);
    const frl_cpu_span hidden = share_of(sequence, skip.furthest, end);
    /* Confirming a key costs about as much as one query does. */
    const bool pays = skip.pairs && skip.pairs >= end - skip.nearest;
    if (cpu->fast_math ? skip.lowest_shown - skip.highest_hidden > VANISHING_GAP
                       : pays && confirm_skipping(kernels, sequence, job, &skip, hidden))
        return;
    spans[2] = hidden;
    for (size_t row = 0; row < job->rows; row++)
        job->queries[row].reach = end;
}
