/* A work-item runs along one line of LENGTH elements, which are APART. */
KERNEL
{
    const int line = get_global_id(0);
    if (line >= COUNT)
        return;
    VALUE total = IDENTITY;
    VALUE lost = 0;
    for (int i = 0; i < LENGTH; i++) {
        const int along = REVERSE ? LENGTH - 1 - i : i;
        const int at = (line / APART * LENGTH + along) * APART + line % APART;
        const VALUE before = total;
        FOLD_LONG(VALUE, total, lost, FOLD, GET(X, at))
        PUT(Y, at, EXCLUSIVE ? before : total);
    }
}
