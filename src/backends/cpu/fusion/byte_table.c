/* The kernel for a table of bytes. Where looking up is slow, arithmetic takes its place if some
 * constants give every entry exactly. */
#include "chain.h"

enum {
    BYTE_VALUES = 256,
    /* How far the slope of a line may be from that of a ramp's side, which is the least that fits.
     */
    SLOPE_SEARCH = 16,
};

/* The least slope with which a ramp gives every entry on one side of its corner, or -1. `entries`
 * are unsigned, and so are their indices. */
static int32_t fit_slope(const uint8_t *entries, frl_cpu_ramp ramp, int32_t step)
{
    int64_t least = 0;
    int64_t most = UINT16_MAX;
    int64_t distance = step > 0 ? 0 : ramp.lead;
    for (int32_t at = ramp.corner; at >= 0 && at < BYTE_VALUES && least <= most;
         at += step, distance += 256) {
        /* The range of the change from `start` that gives this entry. */
        const int64_t low = (entries[at] << ramp.shift) - ramp.start;
        const int64_t high = low + (1 << ramp.shift) - 1;
        const int64_t nearest = step > 0 ? low : -high;
        const int64_t furthest = step > 0 ? high : -low;
        if (furthest < 0)
            return -1;
        if (least * distance < nearest * 65536)
            least = (nearest * 65536 + distance - 1) / distance;
        if (entries[at] != (step > 0 ? UINT8_MAX : 0) && most * distance >= (furthest + 1) * 65536)
            most = ((furthest + 1) * 65536 - 1) / distance;
    }
    return least <= most ? (int32_t)least : -1;
}

/* A slope in fixed point is rounded twice, which a lead makes up for. */
static bool fit_slopes(const uint8_t *entries, frl_cpu_ramp *ramp)
{
    const int32_t above = fit_slope(entries, *ramp, 1);
    for (int32_t lead = 0; above >= 0 && lead < 256; lead += 4) {
        ramp->lead = (uint8_t)lead;
        const int32_t below = fit_slope(entries, *ramp, -1);
        ramp->slope_below = (uint16_t)below;
        ramp->slope_above = (uint16_t)above;
        if (below >= 0)
            return true;
    }
    return false;
}

/* A change of scale, a ReLU and a leaky one are nearly always ramps, to the last bit. */
static bool fit_ramp(const uint8_t *entries, frl_cpu_ramp *ramp)
{
    for (ramp->shift = 8; ramp->shift >= 4; ramp->shift--) {
        /* In 16ths of a step: rounding once adds a half, and rounding twice a little more. */
        static const uint8_t fractions[] = {8, 12, 10, 9};
        for (size_t i = 0; i < FRL_COUNT_OF(fractions); i++) {
            ramp->start =
                (uint16_t)((16 * entries[ramp->corner] + fractions[i]) << (ramp->shift - 4));
            if (fit_slopes(entries, ramp))
                return true;
        }
    }
    return false;
}

static bool fit_offset(const uint8_t *entries, frl_cpu_line *line)
{
    int32_t least = -UINT16_MAX;
    int32_t most = UINT16_MAX;
    for (int32_t at = 0; at < BYTE_VALUES && least <= most; at++) {
        const int32_t low = (entries[at] << line->shift) - at * line->slope / 256;
        if (entries[at])
            least = FRL_MAX(least, low);
        if (entries[at] != UINT8_MAX)
            most = FRL_MIN(most, low + (1 << line->shift) - 1);
    }
    line->raised = (uint16_t)FRL_MAX(least, 0);
    line->lowered = (uint16_t)FRL_MAX(-least, 0);
    return least <= most;
}

static bool fit_line(const uint8_t *entries, frl_cpu_ramp ramp, frl_cpu_line *line)
{
    const int32_t near = ramp.corner < BYTE_VALUES / 2 ? ramp.slope_above : ramp.slope_below;
    const int32_t last = FRL_MIN(near + SLOPE_SEARCH, UINT16_MAX);
    for (int32_t slope = FRL_MAX(near - SLOPE_SEARCH, 0); slope <= last; slope++) {
        *line = (frl_cpu_line){(uint16_t)slope, .shift = ramp.shift};
        if (fit_offset(entries, line))
            return true;
    }
    return false;
}

frl_error *frl_cpu_choose_byte_table(frl_cpu_build *build, frl_cpu_link *link)
{
    const frl_cpu_kernels *kernels = &build->cpu->kernels;
    frl_cpu_math *math = &link->math;
    link->kernel = kernels->table_bytes;
    if (!kernels->ramp_bytes)
        return NULL;
    uint8_t entries[BYTE_VALUES];
    for (int32_t i = 0; i < BYTE_VALUES; i++)
        entries[i] = ((const uint8_t *)math->table)[i ^ math->a.flip] ^ (uint8_t)math->range.flip;
    struct {
        frl_cpu_ramp ramp;
        frl_cpu_line line;
    } *forms = frl_cpu_allocate(build, 1, sizeof *forms);
    if (!forms)
        return frl_out_of_memory();
    forms->ramp.corner = (uint8_t)math->a.zero;
    if (!fit_ramp(entries, &forms->ramp))
        return NULL;
    const bool is_line = fit_line(entries, forms->ramp, &forms->line);
    link->kernel = is_line ? kernels->line_bytes : kernels->ramp_bytes;
    math->table = is_line ? (const void *)&forms->line : &forms->ramp;
    return NULL;
}
