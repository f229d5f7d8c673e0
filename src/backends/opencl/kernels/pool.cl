/* A work-item folds the window of one pixel, for LANES channels. */
KERNEL
{
    const int index = (int)get_global_id(0) * LANES;
    if (index >= COUNT)
        return;
    const window along = WINDOW;
    const int3 pixel = locate(along, (uint)index / (uint)CHANNELS);
    const int channel = (uint)index % (uint)CHANNELS;
    VALUE totals[LANES];
    VALUE lost[LANES] = {0};
    EACH (lane, LANES)
        totals[lane] = IDENTITY;
    int taps = 0;
    for (int down = 0; down < TAPS.x; down++) {
        for (int across = 0; across < TAPS.y; across++) {
            const int source = source_of(along, pixel, (int2)(down, across));
            if (source < 0)
                continue;
            VALUE x[LANES];
            GET_SOME(X, source * CHANNELS + channel, LANES, x);
            EACH (lane, LANES) {
                const VALUE term = SQUARES ? x[lane] * x[lane] : x[lane];
                FOLD_LONG(VALUE, totals[lane], lost[lane], FOLD, term)
            }
            taps++;
        }
    }

#if AVERAGES
    const int2 room = along.input + along.lead + TRAIL - pixel.xy * along.stride;
    const int2 padded = clamp(DIVIDE_UP(room, along.dilation), (int2)0, TAPS);
    const int divisor = max(COUNTS_PADDING ? padded.x * padded.y : taps, 1);
    EACH (lane, LANES) {
#if IS_FLOAT
        const float mean = real_div(totals[lane], divisor);
        totals[lane] = SQUARES ? real_sqrt(mean) : mean;
#else
        totals[lane] = rounded_quotient(totals[lane] + (long)(divisor - taps) * X_ZERO, divisor);
#endif
    }
#endif
    FINISH(index, totals);
}
