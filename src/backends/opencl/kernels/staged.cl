/* Convolutions and matrix products on Hopper's tensor cores, in fp16 or 8 bits. A work-group gives
 * a block of 64 * WARPGROUPS rows by BLOCK_COLUMNS. Each step multiplies 128 bytes of every row and
 * column from local memory, while the copies for later steps are on their way to the other STAGES.
 * With several SLICES, a work-group sums only its part of the depth, and slices.cl finishes.
 *
 * A small product leaves a unit with one work-group, whose warps would wait on every instruction.
 * So it HAS_LOADERS: of four warpgroups, the last two copy, the first multiply, and all finish.
 *
 * A piece is 16 bytes, and W is [chunk][W_COLUMNS][4 pieces]. If X_HAS_PIECES, X is counted in
 * pieces and each tap begins a new chunk. Otherwise X is gathered a value at a time, and the taps
 * follow one another with no gaps. */
#define AWAITS_INPUTS HAS_LOADERS
#define MULTIPLIERS (128 * WARPGROUPS)
#define COPIERS (HAS_LOADERS ? 256 : MULTIPLIERS)
#define GROUP (HAS_LOADERS ? 512 : MULTIPLIERS)
#define BLOCK_ROWS (64 * WARPGROUPS)
#define ROW_TURNS (8 * BLOCK_ROWS / COPIERS)
#define STAGE_PIECES (8 * (BLOCK_ROWS + BLOCK_COLUMNS))
#define RESULT_PITCH (BLOCK_COLUMNS / 16 * 16 + 8)
#define RESULT_PIECES ((HAS_LOADERS ? BLOCK_ROWS : BLOCK_ROWS / 2) * RESULT_PITCH / 4)
#define TILE_PIECES (STAGES * STAGE_PIECES > RESULT_PIECES ? STAGES * STAGE_PIECES : RESULT_PIECES)
#define LOCALS(F) F(int4, memory, TILE_PIECES + 64)
#define STEPS DIVIDE_UP(CHUNKS, 2 * SLICES)
/* With stages to spare, a step's products may still run while the next step's are issued. */
#define PENDING (STAGES >= 4 || STAGES >= STEPS)
#define AHEAD (STAGES >= STEPS ? STEPS : STAGES - 1 - PENDING)
/* The tensor cores see a tile only after a fence, which waits for all of a work-item's copies. So
 * loaders leave it to the warps that multiply, unless they also store values themselves. */
#define LOADERS_STORE (!X_HAS_PIECES || (WINDOWED && X_ZERO))
#define X_PADDING ((int)((X_ZERO & 255) * 0x01010101u))
#define SOURCE_OF(i, tap) \
    (WINDOWED ? source_of(along, pixels[i], (int2)((tap) / TAPS.y, (tap) % TAPS.y)) : rows[i])
#define COPIED_ROW(i) (first_row + (i) * (COPIERS / 8) + (int)copier / 8)
/* Rows and columns beyond the edge start again from the first, and so give the same results twice.
 * Repeating only the last would have all their loads queue for one line of the cache. Eight rows
 * that are all beyond it are neither loaded nor stored. */
#define IS_WANTED(row) (DIVIDE_UP(ROWS, 8) * 8 % BLOCK_ROWS == 0 || (row) < DIVIDE_UP(ROWS, 8) * 8)
#define ROW_WITHIN(row) (ROWS % BLOCK_ROWS ? (int)((uint)(row) % ROWS) : (row))
#define COLUMN_WITHIN(column) (COLUMNS % BLOCK_COLUMNS ? (int)((uint)(column) % COLUMNS) : (column))

/* ---- Copying: eight work-items load a row's pieces, and swizzle them for the tensor cores ---- */

/* A step's addresses are kept as the first step's and a constant, which an unrolled loop folds. */
#define WITHIN_STEP(step, copy)                                                       \
    if ((step) < STEPS) {                                                             \
        local int4 *to = own_tiles + (uint)(step) % STAGES * STAGE_PIECES;            \
        const int later = 2 * (step);                                                 \
        const uint chunk = first_chunk + later;                                       \
        const bool in_depth = CHUNKS % (2 * SLICES) == 0 || chunk < CHUNKS;           \
        copy                                                                          \
    }

#define COPY_COLUMNS                                                                          \
    EACH (j, DIVIDE_UP(8 * BLOCK_COLUMNS, COPIERS)) {                                         \
        const int column = first_column + j * (COPIERS / 8) + (int)copier / 8;                \
        if ((j + 1) * COPIERS <= 8 * BLOCK_COLUMNS || j * COPIERS + copier < 8 * BLOCK_COLUMNS) \
            begin_copy(to + 8 * BLOCK_ROWS + j * COPIERS,                                     \
                       weights + 4 * COLUMN_WITHIN(column) + later * 4 * W_COLUMNS, in_depth); \
    }

#if X_HAS_PIECES && !WINDOWED
#define COPY_ROWS                                                                            \
    const int k = 4 * first_chunk + copier % 4;                                              \
    EACH (i, ROW_TURNS)                                                                      \
        begin_copy(to + i * COPIERS,                                                         \
                   (global const int4 *)X_DATA + (x_start + rows[i] * X_ROW + k) + 4 * later, \
                   in_depth && (DEPTH % 4 == 0 || k + 4 * later < DEPTH) &&                  \
                       IS_WANTED(COPIED_ROW(i)));
#elif X_HAS_PIECES
#define COPY_ROWS                                                                            \
    const uint tap = chunk / (CHUNKS / (TAPS.x * TAPS.y));                                   \
    const int k = chunk % (CHUNKS / (TAPS.x * TAPS.y)) * 4 + copier % 4;                     \
    EACH (i, ROW_TURNS) {                                                                    \
        const int source = SOURCE_OF(i, tap);                                                \
        const bool exists = in_depth && (DEPTH % 4 == 0 || k < DEPTH) && source >= 0 &&      \
                            IS_WANTED(COPIED_ROW(i));                                        \
        if (X_ZERO && !exists)                                                               \
            to[i * COPIERS] = (int4)X_PADDING;                                               \
        else                                                                                 \
            begin_copy(to + i * COPIERS,                                                     \
                       (global const int4 *)X_DATA + (exists ? x_start + source * X_ROW + k : 0), \
                       exists);                                                              \
    }
#else
#define IN_WORD (4 / (int)sizeof(X_TYPE))
#define COPY_ROWS                                                                        \
    uint words[ROW_TURNS][4] = {0};                                                      \
    EACH (value, 4 * IN_WORD) {                                                          \
        const uint k = (4 * chunk + copier % 4) * 4 * IN_WORD + value;                   \
        const uint tap = k / DEPTH;                                                      \
        EACH (i, ROW_TURNS) {                                                            \
            const int source = SOURCE_OF(i, tap);                                        \
            X_TYPE x = X_ZERO;                                                           \
            if (tap < TAPS.x * TAPS.y && source >= 0)                                    \
                x = X_DATA[x_start + source * X_ROW + (int)(k % DEPTH) * X_DEPTH];       \
            words[i][value / IN_WORD] |= (uint)x << value % IN_WORD * (32 / IN_WORD);    \
        }                                                                                \
    }                                                                                    \
    EACH (i, ROW_TURNS)                                                                  \
        to[i * COPIERS] = (int4)(words[i][0], words[i][1], words[i][2], words[i][3]);
#endif

#define COPY_STEP(step)                       \
    WITHIN_STEP(step, COPY_COLUMNS COPY_ROWS) \
    COMMIT_COPIES()

/* ---- Multiplying ---- */

#define DECLARE_SUMS                  \
    const uint own_rows = tile_descriptor(tiles + item / 128 * 512); \
    const uint all_columns = tile_descriptor(tiles + 8 * BLOCK_ROWS); \
    int sums[BLOCK_COLUMNS / 2];      \
    EACH (i, BLOCK_COLUMNS / 2) {     \
        sums[i] = 0;                  \
        PIN_REGISTER(sums[i]);        \
    }

#define MULTIPLY(step)                                                                  \
    const uint stage = (uint)(step) % STAGES * STAGE_PIECES;                            \
    BEGIN_WGMMA();                                                                      \
    EACH (k, 4)                                                                         \
        WGMMA(BLOCK_COLUMNS, sums, own_rows + stage + 2 * k, all_columns + stage + 2 * k); \
    COMMIT_WGMMA()

#define AWAIT_SUMS()            \
    AWAIT_WGMMA(0);             \
    EACH (i, BLOCK_COLUMNS / 2) \
        PIN_REGISTER(sums[i])

/* ---- Finishing: results go through local memory, so that neighbours finish neighbours ---- */

/* The first or the second eight of a warp's rows. */
#define SPREAD_SUMS(part, results)                                                           \
    EACH (j, BLOCK_COLUMNS / 8)                                                              \
        *(local int2 *)((results) + item % WARP / 4 * RESULT_PITCH + 8 * j + item % 4 * 2) = \
            (int2)(sums[4 * j + 2 * (part)], sums[4 * j + 2 * (part) + 1])

#if SLICES > 1
#define DECLARE_OPERANDS(slots)
#define LOAD_OPERANDS(slot, index)
#define FINISH_LOADED(slot, index, totals) PUT_SOME(PARTS, slice * COUNT + (index), LANES, totals)
#endif
#define INDEX_OF(row, column) (batch * Y_BATCH + (row) * Y_ROW + (column))
#if IS_FLOAT
#define TOTALS_OF(four, column) \
    const float totals[4] = {as_float(four.x), as_float(four.y), as_float(four.z), as_float(four.w)}
#else
#define TOTALS_OF(four, column)                                            \
    int totals[4] = {four.x, four.y, four.z, four.w};                      \
    int column_sums[LANES];                                                \
    GET_SOME(W_SUMS, PLACE(W_SUMS, batch) + (column), LANES, column_sums); \
    EACH (c, LANES)                                                        \
        totals[c] -= slice ? 0 : X_ZERO * column_sums[c]
#endif
#define FINISH_RESULT(slot, row, column, from)                                  \
    const int4 four = LANES == 4 ? *(local const int4 *)(from) : (int4)*(from); \
    TOTALS_OF(four, column);                                                    \
    FINISH_LOADED(slot, INDEX_OF(row, column), totals)

/* With loaders: the results of the block that the work-item finishes, from that turn on. */
#define RESULT_TURNS DIVIDE_UP(BLOCK_ROWS * BLOCK_COLUMNS / LANES, GROUP)
#define SLOTS (RESULT_TURNS < 4 ? RESULT_TURNS : 4)
#define EACH_RESULT(first_turn, action)                                       \
    EACH (slot, SLOTS) {                                                      \
        const uint listed = (((first_turn) + slot) * GROUP + item) * LANES;   \
        const int down = listed / BLOCK_COLUMNS;                              \
        const int across = listed % BLOCK_COLUMNS;                            \
        const int row = first_row + down;                                     \
        const int column = first_column + across;                             \
        if (down < BLOCK_ROWS && row < ROWS && column < COLUMNS) {            \
            action;                                                           \
        }                                                                     \
    }

KERNEL
{
    ALLOW_WGMMA();
    DECLARE_LOCALS
    local int4 *tiles = memory + (-local_address(memory) & 1023) / 16;
    const uint item = get_local_id(0);
    const uint copier = item % COPIERS;
    const uint column_blocks = DIVIDE_UP(COLUMNS, BLOCK_COLUMNS);
    const uint row_blocks = DIVIDE_UP(ROWS, BLOCK_ROWS);
    const uint slice = get_group_id(0) % SLICES;
    const uint block = get_group_id(0) / SLICES;
    const int first_column = block % column_blocks * BLOCK_COLUMNS;
    const int first_row = block / column_blocks % row_blocks * BLOCK_ROWS;
    const int batch = BATCHES == 1 ? 0 : block / column_blocks / row_blocks;
    const int x_start = PLACE(X, batch);
    const int first_chunk = 2 * slice * STEPS + copier / 4 % 2;
    global const int4 *weights =
        (global const int4 *)W_DATA + (PLACE(W, batch) + first_chunk * 4 * W_COLUMNS + item % 4);
    local int4 *own_tiles = tiles + (copier ^ copier / 8 % 8);
    const window along = WINDOW;
    int rows[ROW_TURNS];
    int3 pixels[ROW_TURNS];
    EACH (i, ROW_TURNS) {
        rows[i] = ROW_WITHIN(COPIED_ROW(i));
        pixels[i] = locate(along, rows[i]);
    }

#if HAS_LOADERS
    const bool is_loader = item >= GROUP - COPIERS;
    if (is_loader) {
        EACH (step, AHEAD)
            WITHIN_STEP(step, COPY_COLUMNS)
    }
    AWAIT_INPUTS();
    if (is_loader) {
        UNROLL_BY(COPIED_AT_ONCE)
        for (int step = 0; step < AHEAD; step++) {
            WITHIN_STEP(step, COPY_ROWS)
            COMMIT_COPIES();
        }
    }
    DECLARE_OPERANDS(SLOTS)
    EACH_RESULT(0, LOAD_OPERANDS(slot, INDEX_OF(row, column)))

    /* The compiler lets wgmma overlap only on a branch that it knows whole warps to take. */
    const uint warpgroup = first_in_warp(item / 128);
    if (warpgroup >= (GROUP - COPIERS) / 128) {
        UNROLL_BY(COPIED_AT_ONCE)
        for (int step = 0; step < STEPS; step++) {
            AWAIT_COPIES(AHEAD - 1);
            if (LOADERS_STORE)
                PUBLISH_TILES();
            numbered_barrier(2, MULTIPLIERS + COPIERS);
            COPY_STEP(step + AHEAD);
        }
    } else if (warpgroup < WARPGROUPS) {
        DECLARE_SUMS
        UNROLL_BY(STAGES)
        for (int step = 0; step < STEPS; step++) {
            numbered_barrier(2, MULTIPLIERS + COPIERS);
            if (!LOADERS_STORE)
                PUBLISH_TILES();
            MULTIPLY(step);
            AWAIT_WGMMA(PENDING);
        }
        AWAIT_SUMS();
        numbered_barrier(3, MULTIPLIERS);
        EACH (part, 2)
            SPREAD_SUMS(part, (local int *)tiles + (item / WARP * 16 + 8 * part) * RESULT_PITCH);
    }
    barrier(CLK_LOCAL_MEM_FENCE);

    UNROLL_BY(1)
    for (int turn = 0; turn < RESULT_TURNS; turn += SLOTS) {
        if (turn)
            EACH_RESULT(turn, LOAD_OPERANDS(slot, INDEX_OF(row, column)))
        EACH_RESULT(turn, FINISH_RESULT(slot, row, column,
                                        (local int *)tiles + down * RESULT_PITCH + across))
    }
#else
    UNROLL_BY(1)
    for (int step = 0; step < AHEAD; step++) {
        COPY_STEP(step);
    }
    DECLARE_SUMS
    UNROLL_BY(1)
    for (int step = 0; step < STEPS; step++) {
        AWAIT_COPIES(AHEAD - 1);
        PUBLISH_TILES();
        barrier(CLK_LOCAL_MEM_FENCE);
        MULTIPLY(step);
        COPY_STEP(step + AHEAD);
        AWAIT_WGMMA(PENDING);
    }
    AWAIT_SUMS();
    barrier(CLK_LOCAL_MEM_FENCE);

    /* Each warp finishes its own rows, eight at a time. */
    local int *results = (local int *)tiles + item / WARP * 8 * RESULT_PITCH;
    EACH (part, 2) {
        const int top = first_row + (int)item / WARP * 16 + 8 * part;
        if (!IS_WANTED(top))
            break;
        WARP_BARRIER();
        SPREAD_SUMS(part, results);
        WARP_BARRIER();
        UNROLL_BY(FINISHED_AT_ONCE)
        for (int turn = 0; turn < 8 * BLOCK_COLUMNS / LANES / WARP; turn++) {
            const uint listed = (turn * WARP + item % WARP) * LANES;
            const int down = listed / BLOCK_COLUMNS;
            const int across = listed % BLOCK_COLUMNS;
            const int row = ROW_WITHIN(top + down);
            const int column = COLUMN_WITHIN(first_column + across);
            DECLARE_OPERANDS(1)
            LOAD_OPERANDS(0, INDEX_OF(row, column));
            FINISH_RESULT(0, row, column, results + down * RESULT_PITCH + across);
        }
    }
#endif
}
