/* A copy. The first value that is outside the limits goes to FAULT, where an index would. */
KERNEL
{
    const int at = (int)get_global_id(0);
    if (at >= COUNT)
        return;
    const long value = Y_DATA[at] = X_DATA[at];
    if ((value < LEAST || value > MOST) && !atomic_xchg(FAULT_DATA, 1))
        *(global long *)(FAULT_DATA + 4) = value;
}
