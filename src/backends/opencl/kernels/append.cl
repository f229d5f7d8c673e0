/* Each head has LENGTH rows: of its past up to the sequence's start, then the ADDED, then zeros. */
KERNEL
{
    const uint index = get_global_id(0);
    if (index >= COUNT)
        return;
    const int head = index / DEPTH / LENGTH;
    const int row = index / DEPTH % LENGTH;
    const int start = whole_clamp(STARTS_DATA[head / HEADS], 0, min(PITCH, LENGTH));
    const int column = index % DEPTH;
    Y_DATA[index] = row < start           ? PAST_DATA[(head * PITCH + row) * DEPTH + column]
                    : row < start + ADDED ? X_DATA[(head * ADDED + row - start) * DEPTH + column]
                                          : 0;
}
