/* Adds up what the SLICES of a product's depth have left in PARTS, and finishes it. */
KERNEL
{
    const int index = (int)get_global_id(0) * LANES;
    if (index >= COUNT)
        return;
    PARTS_TYPE totals[LANES] = {0};
    EACH (slice, SLICES) {
        PARTS_TYPE part[LANES];
        GET_SOME(PARTS, slice * COUNT + index, LANES, part);
        EACH (lane, LANES)
            totals[lane] += part[lane];
    }
    FINISH(index, totals);
}
