/* Gathers and scatters. An element of a dense list is paired with the one that DEPTH indices pick,
 * from the place that the pattern PICKED gives. A scatter's work-item takes its TURNS in order.
 * The first index that is out of range goes to FAULT, with its axis and that axis's size. */
KERNEL
{
    if ((int)get_global_id(0) >= COUNT)
        return;
    for (int turn = 0; turn < TURNS; turn++) {
        const int listed = turn * COUNT + (int)get_global_id(0);
        int picked = PLACE(PICKED, listed);
        for (int i = 0; i < DEPTH; i++) {
            const int size = component(SIZES, i);
            const long given = GET(INDICES, PLACE(INDICES, listed) + i);
            if (given < -size || given >= size) {
                if (!atomic_cmpxchg(FAULT_DATA, 0, FAULT_MARK)) {
                    FAULT_DATA[1] = FIRST_AXIS + i;
                    FAULT_DATA[2] = size;
                    *(global long *)(FAULT_DATA + 4) = given;
                }
                return;
            }
            picked += (int)(given < 0 ? given + size : given) * component(STEPS, i);
        }
#if defined BITS
        PUT(Y, listed, BLOCK_WEIGHT(picked / ROW_LENGTH, picked % ROW_LENGTH));
#elif !SCATTERS
        Y_DATA[listed] = X_DATA[picked];
#elif defined COMBINE
        PUT(Y, picked, COMBINE(GET(Y, picked), GET(X, listed)));
#else
        Y_DATA[picked] = X_DATA[listed];
#endif
    }
}
