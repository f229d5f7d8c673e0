/* A work-item gives TILE_ROWS by TILE_COLUMNS pixels of LANES channels, and loads each input that
 * they need once. W is [taps, CHANNELS]. A tile of more than one pixel has no dilation. */
KERNEL
{
    const window along = WINDOW;
    const int2 tile = (int2)(TILE_ROWS, TILE_COLUMNS);
    const window tiles = {along.input, DIVIDE_UP(along.output, tile)};
    const uint item = get_global_id(0);
    const int channel = item % (uint)(CHANNELS / LANES) * LANES;
    const int3 first = locate(tiles, item / (uint)(CHANNELS / LANES)) * (int3)(tile, 1);
    if (first.z >= IMAGES)
        return;

    VALUE sums[TILE_ROWS][TILE_COLUMNS][LANES] = {0};
    const int2 span = (tile - 1) * along.stride + TAPS;
    EACH (down, span.x) {
        EACH (across, span.y) {
            const int source = source_of(along, first, (int2)(down, across));
            /* Padding loads a pixel too, since loads behind branches wait for one another. */
            VALUE x[LANES];
            if (along.input.x && along.input.y)
                GET_SOME(X, max(source, 0) * CHANNELS + channel, LANES, x);
            EACH (lane, LANES)
                x[lane] = source < 0 ? X_ZERO : x[lane];
            EACH (pixel, TILE_ROWS * TILE_COLUMNS) {
                const int2 at = (int2)(pixel / TILE_COLUMNS, pixel % TILE_COLUMNS);
                const int2 tap = (int2)(down, across) - at * along.stride;
                if (tap.x < 0 || tap.x >= TAPS.x || tap.y < 0 || tap.y >= TAPS.y)
                    continue;
                VALUE w[LANES];
                GET_SOME(W, (tap.x * TAPS.y + tap.y) * CHANNELS + channel, LANES, w);
                EACH (lane, LANES) {
#if IS_FLOAT
                    sums[at.x][at.y][lane] = multiply_add(x[lane], w[lane], sums[at.x][at.y][lane]);
#else
                    sums[at.x][at.y][lane] +=
                        (x[lane] - X_ZERO) * (w[lane] - W_ZERO(channel + lane));
#endif
                }
            }
        }
    }

    EACH (row, TILE_ROWS) {
        EACH (column, TILE_COLUMNS) {
            const int pixel = (first.z * along.output.x + first.x + row) * along.output.y +
                              first.y + column;
            if (first.x + row < along.output.x && first.y + column < along.output.y)
                FINISH(pixel * CHANNELS + channel, sums[row][column]);
        }
    }
}
