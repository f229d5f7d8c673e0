/* One pass of Stockham's transform, over lines of LENGTH complex numbers that are APART. Before it,
 * a line holds the spectra of its interleaved parts, each KNOWN long, frequency by frequency. A
 * work-item joins RADIX of those at one frequency. ROOTS has the LENGTH roots of unity. */
KERNEL
{
    const uint index = get_global_id(0);
    if (index >= COUNT)
        return;
    const uint joined = KNOWN * RADIX;
    const uint parts = LENGTH / joined;
    const uint own = index / APART % LENGTH;
    const uint frequency = own / parts;
    const int start = index + (frequency % KNOWN * RADIX * parts + own % parts - own) * APART;
    float2 sum = (float2)(LOAD(2 * start), LOAD(2 * start + 1));
    uint turn = 0;
    for (int i = 1; i < RADIX; i++) {
        turn += frequency - (turn + frequency >= joined ? joined : 0);
        const float2 root = ((global const float2 *)ROOTS_DATA)[turn * parts];
        const int at = 2 * (start + i * parts * APART);
        const float2 x = (float2)(LOAD(at), LOAD(at + 1));
        sum += x.x * root + x.y * (float2)(-root.y, root.x);
    }
    const float results[2] = {real_div(sum.x, DIVISOR), real_div(sum.y, DIVISOR)};
    EACH (part, 2)
        FINISH(2 * index + part, results + part);
}
