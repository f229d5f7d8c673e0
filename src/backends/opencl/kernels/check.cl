/* A copy. The first value that is outside the limits goes to FAULT, where an index would. */
KERNEL
{
    const int at = (int)get_global_id(0);
    if (at >= COUNT)
        return;
    const long value = Y_DATA[at] = X_DATA[at];
    if ((value < LEAST || value > MOST) && !atomic_cmpxchg(FAULT_DATA, 0, FAULT_MARK))
        *(global long *)(FAULT_DATA + 4) = value;
}
