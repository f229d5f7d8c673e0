/* Copies between any two patterns. */
KERNEL
{
    const int index = get_global_id(0);
    if (index < COUNT)
        Y_DATA[Y_START + PLACE(Y, index)] = X_DATA[X_START + PLACE(X, index)];
}
