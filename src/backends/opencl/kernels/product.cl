/* Convolutions and matrix products, as BATCHES products of ROWS by COLUMNS, summed over the taps
 * and over DEPTH. A work-item keeps TILE_ROWS by TILE_COLUMNS quads of sums, a quad being four
 * neighbouring columns. A work-group is GROUP_ROWS by GROUP_COLUMNS of those, SLICES times over:
 * each slice sums its share of the depth, and they meet in local memory. Operands come straight
 * from the cache, STEP elements of a row at a time.
 *
 * METHOD says what an element is:
 *   BY_VALUES   a number
 *   BY_WORDS    four bytes, whose zero points are made up for at the end
 *   BY_MATRICES two fp16s, for a warp's 16x8x16 instruction. A sum may be taken in any order, so
 *               a lane loads eight neighbours, and columns are dealt out so that it holds quads. */
#define BY_VALUES 0
#define BY_WORDS 1
#define BY_MATRICES 2
#define PLAIN 0
#define WINDOWED 1
#define PLANE (GROUP_ROWS * GROUP_COLUMNS)
#define QUADS (TILE_ROWS * TILE_COLUMNS)
#define ROW_OF(i) (first_row + (i) * GROUP_ROWS)
#define COLUMN_OF(j) (first_column + (j) * 4 * GROUP_COLUMNS)
/* A convolution's padding is a real zero. A tap that reaches no input of a transposed one adds
 * nothing, even if its weight is infinite. */
#define COUNTS(i) (FORM <= WINDOWED || sources[i] >= 0)
/* A tile's rows and columns beyond the edge repeat the last, and are not stored. */
#define FIND_SOURCES(tap)                                                                     \
    int sources[TILE_ROWS];                                                                   \
    EACH (i, TILE_ROWS) {                                                                     \
        const int row = min(ROW_OF(i), ROWS - 1);                                             \
        const int2 at = (int2)(tap / TAPS.y, tap % TAPS.y);                                   \
        sources[i] = FORM == PLAIN      ? row                                                 \
                     : FORM == WINDOWED ? source_of(along, locate(along, row), at)            \
                                        : transposed_source_of(along, locate(along, row), at); \
    }
#if SLICES > 1
#define LOCALS(F) F(JOIN(VALUE, 4), shares, SLICES * QUADS * PLANE)
#endif

KERNEL
{
    const int item = get_local_id(0) % PLANE;
    const int slice = get_local_id(0) / PLANE;
#if METHOD == BY_MATRICES
    const int across = item % 4 + item / 32 % (GROUP_COLUMNS / 4) * 4;
    const int down = item / 4 % 8 + item / (8 * GROUP_COLUMNS) * 8;
    const int own_depth = item % 4 * STEP;
    const int chunk = 4 * STEP;
#else
    const int across = item % GROUP_COLUMNS;
    const int down = item / GROUP_COLUMNS;
    const int own_depth = 0;
    const int chunk = STEP;
#endif
    const uint column_blocks = DIVIDE_UP(COLUMNS, 4 * TILE_COLUMNS * GROUP_COLUMNS);
    const uint row_blocks = DIVIDE_UP(ROWS, TILE_ROWS * GROUP_ROWS);
    const uint block = get_group_id(0);
    const int first_column = 4 * (block % column_blocks * TILE_COLUMNS * GROUP_COLUMNS + across);
    const int first_row = block / column_blocks % row_blocks * TILE_ROWS * GROUP_ROWS + down;
    const int batch = BATCHES == 1 ? 0 : block / column_blocks / row_blocks;
    const window along = WINDOW;

    VALUE sums[TILE_ROWS][TILE_COLUMNS][4] = {0};
#if METHOD == BY_WORDS
    int row_sums[TILE_ROWS] = {0};
    int column_sums[TILE_COLUMNS][4] = {0};
#endif
    bool is_summed = false;
#ifdef IN_HALVES
    /* Runs of 16 terms are summed in fp16. If anything overflows, it is all done again in float. */
    for (int tap = 0; tap < TAPS.x * TAPS.y; tap++) {
        FIND_SOURCES(tap);
        for (int first = 4 * slice; first < DEPTH; first += 16 * SLICES) {
            half4 runs[TILE_ROWS][TILE_COLUMNS] = {0};
            for (int k = first; k < min(first + 16 * SLICES, DEPTH); k += 4 * SLICES) {
                EACH (j, TILE_COLUMNS) {
                    const int w_start = PLACE(W, batch) + tap * W_TAP + k * W_DEPTH +
                                        min(COLUMN_OF(j), (COLUMNS - 1) & ~3);
                    half4 b[4];
                    EACH (step, 4)
                        b[step] = *(global const half4 *)(W_DATA + w_start + step * W_DEPTH);
                    EACH (i, TILE_ROWS) {
                        const int at = PLACE(X, batch) + sources[i] * X_ROW + k;
                        const half4 a = sources[i] < 0 ? 0 : *(global const half4 *)(X_DATA + at);
                        runs[i][j] = mad((half4)a.x, b[0], mad((half4)a.y, b[1], runs[i][j]));
                        runs[i][j] = mad((half4)a.z, b[2], mad((half4)a.w, b[3], runs[i][j]));
                    }
                }
            }
            EACH (quad, QUADS) {
                float *own = sums[quad / TILE_COLUMNS][quad % TILE_COLUMNS];
                const half4 run = runs[quad / TILE_COLUMNS][quad % TILE_COLUMNS];
                vstore4(vload4(0, own) + convert_float4(run), 0, own);
            }
        }
    }
    float all = 0;
    EACH (i, 4 * QUADS)
        all += sums[i / 4 / TILE_COLUMNS][i / 4 % TILE_COLUMNS][i % 4];
    is_summed = isfinite(all);
    EACH (i, 4 * QUADS) {
        if (!is_summed)
            sums[i / 4 / TILE_COLUMNS][i / 4 % TILE_COLUMNS][i % 4] = 0;
    }
#endif
    for (int tap = 0; tap < TAPS.x * TAPS.y && !is_summed; tap++) {
        FIND_SOURCES(tap);
        const int x_start = PLACE(X, batch) + own_depth;
        const int w_start = PLACE(W, batch) + tap * W_TAP;

        UNROLL_BY(UNROLL)
        for (int turn = 0; turn < DIVIDE_UP(DEPTH, SLICES * chunk); turn++) {
            const int k = (turn * SLICES + slice) * chunk;
            if (DIVIDE_UP(DEPTH, chunk) % SLICES && k >= DEPTH)
                break;
            ELEMENT a[TILE_ROWS][STEP];
            EACH (i, TILE_ROWS) {
                EACH (step, STEP)
                    a[i][step] = X_PADDING;
                if ((FORM == PLAIN || sources[i] >= 0) &&
                    (DEPTH % chunk == 0 || k + own_depth < DEPTH))
                    GET_SOME(X, x_start + sources[i] * X_ROW + k * X_DEPTH, STEP, a[i]);
            }
#if METHOD == BY_MATRICES
            EACH (j, TILE_COLUMNS) {
                EACH (pair, 2) {
                    const int lead = min(COLUMN_OF(j) - item % 4 * 4, W_DEPTH - 16);
                    const int column = lead + item / 8 % 4 * 4 + 2 * pair + item / 4 % 2;
                    ELEMENT b[4];
                    GET_SOME(W, w_start + k * W_DEPTH + column * chunk + own_depth, 4, b);
                    EACH (two_rows, TILE_ROWS / 2) {
                        const int i = 2 * two_rows;
                        float next[2][2];
                        EACH (c, 4)
                            next[c / 2][c % 2] = sums[i + c / 2][j][2 * pair + c % 2];
                        EACH (c, 2)
                            MMA(next[0], next[1], a[i][2 * c], a[i + 1][2 * c], a[i][2 * c + 1],
                                a[i + 1][2 * c + 1], b[2 * c], b[2 * c + 1]);
                        EACH (c, 4) {
                            if (COUNTS(i + c / 2))
                                sums[i + c / 2][j][2 * pair + c % 2] = next[c / 2][c % 2];
                        }
                    }
                }
            }
#else
            EACH (step, STEP) {
                EACH (j, TILE_COLUMNS) {
                    const int w_row = w_start + (k + step) * W_DEPTH;
                    ELEMENT b[4];
#if W_HAS_QUADS
                    GET_SOME(W, w_row + min(COLUMN_OF(j), (COLUMNS - 1) & ~3), 4, b);
#else
                    EACH (c, 4)
                        b[c] = GET(W, w_row + min(COLUMN_OF(j) + c, COLUMNS - 1) * W_COLUMN);
#endif
                    EACH (c, 4) {
#if METHOD == BY_WORDS
                        column_sums[j][c] =
                            dot_bytes(X_PADDING, X_SIGNED, b[c], W_SIGNED, column_sums[j][c]);
#elif !IS_FLOAT
                        b[c] -= W_ZERO(batch * W_BATCH + min(COLUMN_OF(j) + c, COLUMNS - 1));
#endif
                        EACH (i, TILE_ROWS) {
#if METHOD == BY_WORDS
                            sums[i][j][c] =
                                dot_bytes(a[i][step], X_SIGNED, b[c], W_SIGNED, sums[i][j][c]);
#elif IS_FLOAT
                            if (COUNTS(i))
                                sums[i][j][c] = multiply_add(a[i][step], b[c], sums[i][j][c]);
#else
                            sums[i][j][c] += (a[i][step] - X_ZERO) * b[c];
#endif
                        }
                    }
                }
#if METHOD == BY_WORDS
                EACH (i, TILE_ROWS)
                    row_sums[i] += dot_bytes(a[i][step], X_SIGNED, 0x01010101, false, -4 * X_ZERO);
#endif
            }
#endif
        }
    }

#if METHOD == BY_WORDS
    EACH (i, TILE_ROWS) {
        EACH (j, TILE_COLUMNS) {
            EACH (c, 4) {
                const int zero = W_ZERO(batch * W_BATCH + min(COLUMN_OF(j) + c, COLUMNS - 1));
                sums[i][j][c] -= column_sums[j][c] + zero * row_sums[i];
            }
        }
    }
#endif

#if SLICES > 1
    DECLARE_LOCALS
    EACH (quad, QUADS) {
        const VALUE *own = sums[quad / TILE_COLUMNS][quad % TILE_COLUMNS];
        shares[(slice * QUADS + quad) * PLANE + item] =
            (JOIN(VALUE, 4))(own[0], own[1], own[2], own[3]);
    }
    barrier(CLK_LOCAL_MEM_FENCE);
#endif
    EACH (turn, DIVIDE_UP(QUADS, SLICES)) {
        const int quad = turn * SLICES + (SLICES > 1 ? slice : 0);
        const int row = ROW_OF(quad / TILE_COLUMNS);
        const int column = COLUMN_OF(quad % TILE_COLUMNS);
        if (quad >= QUADS || row >= ROWS)
            continue;
#if SLICES > 1
        JOIN(VALUE, 4) total = 0;
        EACH (other, SLICES)
            total += shares[(other * QUADS + quad) * PLANE + item];
        const VALUE totals[4] = {total.x, total.y, total.z, total.w};
#else
        const VALUE *totals = sums[quad / TILE_COLUMNS][quad % TILE_COLUMNS];
#endif
        EACH (c, 4 / LANES) {
            if (column + c < COLUMNS)
                FINISH(batch * Y_BATCH + row * Y_ROW + column + c, totals + c);
        }
    }
}
