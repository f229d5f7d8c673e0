KERNEL
{
    const uint index = get_global_id(0);
    if (index >= COUNT)
        return;
    const int row = index / DEPTH;
    const int column = index % DEPTH;
    const float result = TURNED(X, row, column);
    FINISH(index, &result);
}
