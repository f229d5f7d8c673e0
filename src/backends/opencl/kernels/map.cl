/* Elementwise layers: all of the work is in FINISH. */
KERNEL
{
    const int index = (int)get_global_id(0) * LANES;
    if (index < COUNT)
        FINISH(index, 0);
}
