/* Convolutions and matrix products on Hopper's tensor cores, in fp16 or 8 bits. A work-group gives
 * a block of 64 * WARPGROUPS rows by BLOCK_COLUMNS. Each step multiplies 128 bytes of every row and
 * column from local memory, while the copies for later steps are on their way to the other STAGES.
 *
 * A piece is 16 bytes, and W is [chunk][W_COLUMNS][4 pieces]. If X_HAS_PIECES, X is counted in
 * pieces and each tap begins a new chunk. Otherwise X is gathered a value at a time, and the taps
 * follow one another with no gaps. */
#define GROUP (128 * WARPGROUPS)
#define BLOCK_ROWS (64 * WARPGROUPS)
#define STAGE_PIECES (8 * (BLOCK_ROWS + BLOCK_COLUMNS))
#define RESULT_PITCH (BLOCK_COLUMNS + 8)
#define RESULT_PIECES (GROUP / WARP * 8 * RESULT_PITCH / 4)
#define TILE_PIECES (STAGES * STAGE_PIECES > RESULT_PIECES ? STAGES * STAGE_PIECES : RESULT_PIECES)
#define LOCALS(F) F(int4, memory, TILE_PIECES + 64)
#define STEPS DIVIDE_UP(CHUNKS, 2)
/* With stages to spare, a step's products may still run while the next step's are issued. */
#define PENDING (STAGES >= 4 || STAGES >= STEPS)
#define AHEAD (STAGES >= STEPS ? STEPS : STAGES - 1 - PENDING)
#define X_PADDING ((int)((X_ZERO & 255) * 0x01010101u))
#define SOURCE_OF(i, tap) \
    (WINDOWED ? source_of(along, pixels[i], (int2)((tap) / TAPS.y, (tap) % TAPS.y)) : rows[i])
/* Rows and columns beyond the edge start again from the first, and so store the same results twice.
 * Repeating only the last would have all their loads queue for one line of the cache. */
#define ROW_WITHIN(row) (ROWS % BLOCK_ROWS ? (int)((uint)(row) % ROWS) : (row))
#define COLUMN_WITHIN(column) (COLUMNS % BLOCK_COLUMNS ? (int)((uint)(column) % COLUMNS) : (column))

#if X_HAS_PIECES
#define LOAD_ROWS(to)                                                                        \
    const uint tap = chunk / (CHUNKS / (TAPS.x * TAPS.y));                                   \
    const int k = chunk % (CHUNKS / (TAPS.x * TAPS.y)) * 4 + item % 4;                       \
    EACH (i, 4) {                                                                            \
        const int source = SOURCE_OF(i, tap);                                                \
        const bool exists = in_depth && (DEPTH % 4 == 0 || k < DEPTH) &&                     \
                            (!WINDOWED || source >= 0);                                      \
        if (WINDOWED && X_ZERO && !exists)                                                   \
            to[i * GROUP] = (int4)X_PADDING;                                                 \
        else                                                                                 \
            begin_copy(to + i * GROUP,                                                       \
                       (global const int4 *)X_DATA + (exists ? x_start + source * X_ROW + k : 0), \
                       exists);                                                              \
    }
#else
#define IN_WORD (4 / (int)sizeof(X_TYPE))
#define LOAD_ROWS(to)                                                                    \
    uint words[4][4] = {0};                                                              \
    EACH (value, 4 * IN_WORD) {                                                          \
        const uint k = (4 * chunk + item % 4) * 4 * IN_WORD + value;                     \
        const uint tap = k / DEPTH;                                                      \
        EACH (i, 4) {                                                                    \
            const int source = SOURCE_OF(i, tap);                                        \
            X_TYPE x = X_ZERO;                                                           \
            if (tap < TAPS.x * TAPS.y && source >= 0)                                    \
                x = X_DATA[x_start + source * X_ROW + (int)(k % DEPTH) * X_DEPTH];       \
            words[i][value / IN_WORD] |= (uint)x << value % IN_WORD * (32 / IN_WORD);    \
        }                                                                                \
    }                                                                                    \
    EACH (i, 4)                                                                          \
        to[i * GROUP] = (int4)(words[i][0], words[i][1], words[i][2], words[i][3]);
#endif

/* Eight work-items load a row's pieces, and swizzle them as the tensor cores expect. */
#define LOAD_STEP(step)                                                                      \
    if ((step) < STEPS) {                                                                    \
        local int4 *to = tiles + (uint)(step) % STAGES * STAGE_PIECES + (item ^ item / 8 % 8); \
        const uint chunk = 2 * (step) + item / 4 % 2;                                        \
        const bool in_depth = CHUNKS % 2 == 0 || chunk < CHUNKS;                             \
        EACH (j, DIVIDE_UP(8 * BLOCK_COLUMNS, GROUP)) {                                      \
            const int column = first_column + j * (GROUP / 8) + item / 8;                    \
            const int at = (in_depth ? chunk : 0) * W_COLUMNS + COLUMN_WITHIN(column);       \
            if ((j + 1) * GROUP <= 8 * BLOCK_COLUMNS || j * GROUP + item < 8 * BLOCK_COLUMNS) \
                begin_copy(to + 8 * BLOCK_ROWS + j * GROUP, weights + 4 * at, in_depth);     \
        }                                                                                    \
        LOAD_ROWS(to)                                                                        \
    }                                                                                        \
    COMMIT_COPIES()

KERNEL
{
    ALLOW_WGMMA();
    DECLARE_LOCALS
    local int4 *tiles = memory + (-local_address(memory) & 1023) / 16;
    const uint item = get_local_id(0);
    const uint column_blocks = DIVIDE_UP(COLUMNS, BLOCK_COLUMNS);
    const uint row_blocks = DIVIDE_UP(ROWS, BLOCK_ROWS);
    const uint block = get_group_id(0);
    const int first_column = block % column_blocks * BLOCK_COLUMNS;
    const int first_row = block / column_blocks % row_blocks * BLOCK_ROWS;
    const int batch = BATCHES == 1 ? 0 : block / column_blocks / row_blocks;
    const int x_start = PLACE(X, batch);
    global const int4 *weights = (global const int4 *)W_DATA + PLACE(W, batch) + item % 4;
    const window along = WINDOW;
    int rows[4];
    int3 pixels[4];
    EACH (i, 4) {
        rows[i] = ROW_WITHIN(first_row + i * (GROUP / 8) + (int)item / 8);
        pixels[i] = locate(along, rows[i]);
    }

    UNROLL_BY(1)
    for (int step = 0; step < AHEAD; step++) {
        LOAD_STEP(step);
    }
    int sums[BLOCK_COLUMNS / 2];
    EACH (i, BLOCK_COLUMNS / 2) {
        sums[i] = 0;
        PIN_REGISTER(sums[i]);
    }
    UNROLL_BY(1)
    for (int step = 0; step < STEPS; step++) {
        local const int4 *stage = tiles + (uint)step % STAGES * STAGE_PIECES;
        AWAIT_COPIES(AHEAD - 1);
        PUBLISH_TILES();
        barrier(CLK_LOCAL_MEM_FENCE);
        BEGIN_WGMMA();
        EACH (k, 4)
            WGMMA(BLOCK_COLUMNS, sums, stage + item / 128 * 512 + 2 * k,
                  stage + 8 * BLOCK_ROWS + 2 * k);
        COMMIT_WGMMA();
        LOAD_STEP(step + AHEAD);
        AWAIT_WGMMA(PENDING);
    }
    AWAIT_WGMMA(0);
    EACH (i, BLOCK_COLUMNS / 2)
        PIN_REGISTER(sums[i]);
    barrier(CLK_LOCAL_MEM_FENCE);

    /* A warp's results go through local memory, eight rows at a time, so that neighbouring
     * work-items finish neighbouring columns. */
    local int *results = (local int *)tiles + item / WARP * 8 * RESULT_PITCH;
    const uint own = item % WARP;
    EACH (part, 2) {
        WARP_BARRIER();
        EACH (j, BLOCK_COLUMNS / 8)
            *(local int2 *)(results + own / 4 * RESULT_PITCH + 8 * j + own % 4 * 2) =
                (int2)(sums[4 * j + 2 * part], sums[4 * j + 2 * part + 1]);
        WARP_BARRIER();
        UNROLL_BY(FINISHED_AT_ONCE)
        for (int turn = 0; turn < 8 * BLOCK_COLUMNS / LANES / WARP; turn++) {
            const uint listed = (turn * WARP + own) * LANES;
            const int down = listed / BLOCK_COLUMNS;
            const int across = listed % BLOCK_COLUMNS;
            const int row = ROW_WITHIN(first_row + (int)item / WARP * 16 + 8 * part + down);
            const int column = COLUMN_WITHIN(first_column + across);
            local const int *from = results + down * RESULT_PITCH + across;
            const int4 four = LANES == 4 ? *(local const int4 *)from : (int4)*from;
#if IS_FLOAT
            const float totals[4] = {as_float(four.x), as_float(four.y), as_float(four.z),
                                     as_float(four.w)};
#else
            int totals[4] = {four.x, four.y, four.z, four.w};
            int column_sums[LANES];
            GET_SOME(W_SUMS, PLACE(W_SUMS, batch) + column, LANES, column_sums);
            EACH (c, LANES)
                totals[c] -= X_ZERO * column_sums[c];
#endif
            FINISH(batch * Y_BATCH + row * Y_ROW + column, totals);
        }
    }
}
