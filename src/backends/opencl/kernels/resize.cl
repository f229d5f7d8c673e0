/* Bilinear resizing. NEIGHBOURS has an entry for each row and then for each column: two indices
 * and their weights, which are floats or, if FIXED, 1024ths. */
KERNEL
{
    const int index = get_global_id(0);
    if (index >= COUNT)
        return;
    const window along = {INPUT_SIZE, OUTPUT_SIZE};
    const int3 pixel = locate(along, (uint)index / (uint)CHANNELS);
    const int4 rows = vload4(pixel.x, NEIGHBOURS_DATA);
    const int4 columns = vload4(along.output.x + pixel.y, NEIGHBOURS_DATA);
    float sum = 0;
    long fixed_sum = 0;
    EACH (corner, 4) {
        const int2 row = corner % 2 ? rows.yw : rows.xz;
        const int2 column = corner / 2 ? columns.yw : columns.xz;
        const int source = pixel_at(along, pixel.z, (int2)(row.x, column.x));
        const VALUE x = GET(X, source * CHANNELS + (uint)index % (uint)CHANNELS);
        if (FIXED)
            fixed_sum += (long)x * row.y * column.y;
        else if (row.y && column.y) /* an infinity that has no weight must not count */
            sum += rounded_product(rounded_product((float)x, as_float(row.y)), as_float(column.y));
    }
#if IS_FLOAT
    const float result[1] = {sum};
#else
    const long result[1] = {FIXED ? rounded_quotient(fixed_sum, 1 << 20) : (long)floor(sum + 0.5f)};
#endif
    FINISH(index, result);
}
