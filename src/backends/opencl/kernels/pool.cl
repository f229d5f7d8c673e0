/* A work-item folds the window of one pixel, for LANES channels. A third spatial axis comes
 * first, and its planes count as images. The `planes` window has that axis alone, going down. */
#define PLANE_TAPS PLANES.s6

KERNEL
{
    const int index = (int)get_global_id(0) * LANES;
    if (index >= COUNT)
        return;
    const window along = WINDOW;
    const int3 pixel = locate(along, (uint)index / (uint)CHANNELS);
    const window planes = {(int2)(PLANES.s0, 1), (int2)(PLANES.s1, 1), (int2)(PLANES.s2, 1),
                           (int2)(PLANES.s3, 1), (int2)(PLANES.s4, 0)};
    const int3 plane = locate(planes, pixel.z);
    const int channel = (uint)index % (uint)CHANNELS;
    VALUE totals[LANES];
    VALUE lost[LANES] = {0};
    EACH (lane, LANES)
        totals[lane] = IDENTITY;
    int taps = 0;
    for (int line = 0; line < PLANE_TAPS * TAPS.x; line++) {
        const int image = source_of(planes, plane, (int2)(PLANE_TAPS > 1 ? line / TAPS.x : 0, 0));
        const int down = PLANE_TAPS > 1 ? line % TAPS.x : line;
        for (int across = 0; across < TAPS.y; across++) {
            const int source = source_of(along, (int3)(pixel.xy, image), (int2)(down, across));
            if (image < 0 || source < 0)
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
    const int plane_room = PLANES.s0 + PLANES.s4 + PLANES.s5 - plane.x * PLANES.s2;
    const int padded_planes = clamp(DIVIDE_UP(plane_room, PLANES.s3), 0, PLANE_TAPS);
    const int divisor = max(COUNTS_PADDING ? padded_planes * padded.x * padded.y : taps, 1);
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
