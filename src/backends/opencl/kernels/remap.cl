/* Padding and nearest resizing. SOURCES lists, for each of RANK axes from the last, where each of
 * its indices lies in X, or -1 for FILL. */
KERNEL
{
    const int index = get_global_id(0);
    if (index >= COUNT)
        return;
    uint rest = index;
    int list = 0;
    int at = 0;
    bool inside = true;
    EACH (axis, RANK) {
        const uint size = component(SIZES, axis);
        const int source = GET(SOURCES, list + rest % size);
        inside = inside && source >= 0;
        at += source;
        rest /= size;
        list += size;
    }
    Y_DATA[index] = inside ? X_DATA[at] : FILL_DATA[0];
}
