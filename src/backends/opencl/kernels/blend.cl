/* Resizes one axis, whose elements are APART. Each of its outputs has TAP_COUNT pairs in TAPS, of a
 * source and a weight. If the first source is -1, the output is OUTSIDE. */
KERNEL
{
    const uint index = get_global_id(0);
    if (index >= COUNT)
        return;
    const uint line = index / APART;
    const int start = line / OUTPUT_LENGTH * INPUT_LENGTH * APART + index % APART;
    global const int2 *taps = (global const int2 *)TAPS_DATA + line % OUTPUT_LENGTH * TAP_COUNT;
    float sum = taps->x < 0 ? OUTSIDE : 0;
    for (int i = 0; i < TAP_COUNT; i++) {
        if (taps[i].y) /* an infinity that has no weight must not count */
            sum = multiply_add(as_float(taps[i].y), LOAD(start + taps[i].x * APART), sum);
    }
    FINISH(index, &sum);
}
