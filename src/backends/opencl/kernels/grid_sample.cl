/* A work-item gives LANES channels of one of an image's POINTS. SIZES lists the AXES from the last,
 * as a point of the grid does, and each has TAPS: 1 for the nearest, 2 or 4. */
#define MARGIN (ALIGNS_CORNERS ? 0.0f : 0.5f)
/* Where the border takes a position that is outside the image. */
#define BRING_INSIDE(position, last)                                                    \
    if ((HOLDS || REFLECTS) && !(position >= -MARGIN && position <= last + MARGIN))     \
        position = HOLDS || last + MARGIN == 0                                          \
                       ? fmin(fmax(position, 0.0f), last)                               \
                       : fabs(remainder(position + MARGIN, 2 * last + 4 * MARGIN)) - MARGIN

KERNEL
{
    const int index = (int)get_global_id(0) * LANES;
    if (index >= COUNT)
        return;
    const int point = (uint)index / CHANNELS;
    float weights[AXES][TAPS];
    int sources[AXES][TAPS];
    int stride = CHANNELS;
    EACH (axis, AXES) {
        const float last = component(SIZES, axis) - 1;
        float position = fma(GET(GRID, point * AXES + axis), 0.5f * last + MARGIN, 0.5f * last);
        position = TAPS == 1 ? rint(position) : position;
        BRING_INSIDE(position, last);
        EACH (tap, TAPS) {
            float source = floor(position) + (tap - TAPS / 4);
            const float d = fabs(source - position);
            const float weight = TAPS < 4 ? 1 - d
                                 : d <= 1 ? (1.25f * d - 2.25f) * d * d + 1
                                          : -0.75f * (d - 1) * (d - 2) * (d - 2);
            BRING_INSIDE(source, last);
            const bool counts = source >= 0 && source <= last && d < (TAPS < 4 ? 1 : 2);
            weights[axis][tap] = weight;
            sources[axis][tap] = counts && weight != 0 ? (int)source * stride : -1;
        }
        stride *= component(SIZES, axis);
    }

    float sums[LANES] = {0};
    UNROLL_BY(16)
    for (int corner = 0; corner < CORNERS; corner++) {
        int at = point / POINTS * PIXELS * CHANNELS + (uint)index % CHANNELS;
        float weight = 1;
        bool counts = true;
        int rest = corner;
        EACH (axis, AXES) {
            counts = counts && sources[axis][rest % TAPS] >= 0;
            at += sources[axis][rest % TAPS];
            weight *= weights[axis][rest % TAPS];
            rest /= TAPS;
        }
        if (!counts)
            continue;
        float x[LANES];
        GET_SOME(X, at, LANES, x);
        EACH (lane, LANES)
            sums[lane] = multiply_add(weight, x[lane], sums[lane]);
    }
    FINISH(index, sums);
}
