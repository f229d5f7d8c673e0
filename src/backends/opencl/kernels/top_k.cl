/* A work-item counts those that come before its element, in a line of LENGTH that are APART. A NaN
 * is the greatest value, so the order of the LEAST is just the other's reversed. */
KERNEL
{
    const int index = get_global_id(0);
    if (index >= COUNT)
        return;
    const int own = index / APART % LENGTH;
    const long flip = LEAST ? -1 : 0;
    const long key = KEY(GET(X, index), false) ^ flip;
    int rank = 0;
    for (int i = 0; i < LENGTH && rank < KEPT; i++) {
        const long other = KEY(GET(X, index + (i - own) * APART), false) ^ flip;
        rank += other > key || (other == key && i < own);
    }
    if (rank >= KEPT)
        return;
    const int at = (index / APART / LENGTH * KEPT + rank) * APART + index % APART;
    Y_DATA[at] = X_DATA[index];
    PUT(PLACES, at, own);
}
