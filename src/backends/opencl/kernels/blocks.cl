/* A product with a matrix of COLUMNS rows that stays in its blocks. A TEAM of work-items shares the
 * depth of TILE_ROWS by TILE_COLUMNS results, a word of fields at a time. With two MATRICES, each
 * result has a twin from the second. If it NORMALISES, there is one row, and each work-group first
 * takes its RMS norm into local memory. */
#define IN_WORD (32 / BITS)
#define WORDS DIVIDE_UP(ROW_LENGTH, IN_WORD)
#define SUMS (TILE_COLUMNS * MATRICES)

/* A field in the low bits of 2^23 is that much more than 2^23. */
#define EXPAND(t, to)                                                                             \
    {                                                                                             \
        const uint fields = ((global const uint *)t##_FIELDS_DATA)[column * (FIELD_BYTES / 4) + word]; \
        const float zero = ZERO_POINT(t, column, word * IN_WORD / BLOCK);                         \
        const float scale = BLOCK_SCALE(t, column, word * IN_WORD / BLOCK);                       \
        EACH (k, IN_WORD)                                                                         \
            to[k] = (as_float((fields >> k * BITS & ((1 << BITS) - 1)) | 0x4b000000) - 0x1p23f -  \
                     zero) * scale;                                                               \
    }
#define EACH_OWN(k)                             \
    EACH (turn, DIVIDE_UP(ROW_LENGTH, GROUP))   \
        for (int k = turn * GROUP + get_local_id(0); k < ROW_LENGTH; k = ROW_LENGTH)
#if NORMALISES
#define LOCALS(F) F(float, shared, GROUP) F(float, normalised, ROW_LENGTH)
#else
#define LOCALS(F) F(float, shared, GROUP)
#endif

KERNEL
{
    DECLARE_LOCALS
    const int member = get_local_id(0) % TEAM;
    const uint column_tiles = DIVIDE_UP(COLUMNS, TILE_COLUMNS);
    const uint tile = get_global_id(0) / TEAM;
    const int first_column = tile % column_tiles * TILE_COLUMNS;
    const int first_row = tile / column_tiles * TILE_ROWS;
#if NORMALISES
    float held[DIVIDE_UP(ROW_LENGTH, GROUP)] = {0};
    float gains[DIVIDE_UP(ROW_LENGTH, GROUP)];
    float squares = 0;
    EACH_OWN (k) {
        held[turn] = GET(X, k * X_STRIDE);
        gains[turn] = GET(GAINS, k);
        squares += real_square(held[turn]);
    }
    FOLD_ACROSS(squares, real_add, shared, 1, GROUP);
    float square = squares / ROW_LENGTH + EPSILON;
    float shrink = 1;
    if (square == INFINITY || square < 0x1p-100f) {
        /* As in normalise.cl. */
        shrink = square > 1 ? 0x1p-80f : 0x1p80f;
        squares = 0;
        for (int k = 0; k < ROW_LENGTH; k++)
            squares += real_square(GET(X, k * X_STRIDE) * shrink);
        square = squares / ROW_LENGTH + EPSILON * shrink * shrink;
    }
    const float factor = shrink / real_sqrt(square);
    EACH_OWN (k)
        normalised[k] = X_ROUNDED(held[turn] * factor * gains[turn]);
    barrier(CLK_LOCAL_MEM_FENCE);
#else
    int starts[TILE_ROWS];
    EACH (i, TILE_ROWS)
        starts[i] = TILE_ROWS > 1 ? PLACE(X, min(first_row + i, ROWS - 1)) : 0;
#endif

    float sums[TILE_ROWS][SUMS] = {0};
    UNROLL_BY(UNROLL)
    for (int turn = 0; turn < DIVIDE_UP(WORDS, TEAM); turn++) {
        /* A member that has no word in this turn loads one all the same, so that none need wait. */
        const bool has_word = WORDS % TEAM == 0 || turn * TEAM + member < WORDS;
        const int word = has_word ? turn * TEAM + member : 0;
        float w[SUMS][IN_WORD];
        EACH (j, TILE_COLUMNS) {
            const int column = min(first_column + j, COLUMNS - 1);
            EXPAND(W, w[j * MATRICES]);
#if MATRICES == 2
            EXPAND(TWIN, w[j * MATRICES + 1]);
#endif
        }
        EACH (i, TILE_ROWS) {
            EACH (part, IN_WORD / STEP) {
                const int k = word * IN_WORD + part * STEP;
                const bool exists = ROW_LENGTH % IN_WORD == 0 || k < ROW_LENGTH;
                float x[STEP];
#if NORMALISES
                EACH (step, STEP)
                    x[step] = normalised[(exists ? k : 0) + step];
#else
                GET_SOME(X, starts[i] + (exists ? k : 0) * X_STRIDE, STEP, x);
#endif
                EACH (step, STEP) {
                    EACH (j, SUMS) {
                        if (has_word && exists)
                            sums[i][j] = multiply_add(x[step], w[j][part * STEP + step], sums[i][j]);
                    }
                }
            }
        }
    }

    EACH (i, TILE_ROWS) {
        EACH (j, SUMS) {
            FOLD_ACROSS(sums[i][j], real_add, shared, 1, TEAM);
        }
    }
    for (int own = member; own < TILE_ROWS * TILE_COLUMNS; own += TEAM) {
        float results[MATRICES] = {0};
        EACH (i, TILE_ROWS * SUMS)
            results[i % MATRICES] = i / MATRICES == own ? sums[i / SUMS][i % SUMS] : results[i % MATRICES];
        const int row = first_row + own / TILE_COLUMNS;
        const int column = first_column + own % TILE_COLUMNS;
        if (row < ROWS && column < COLUMNS)
            FINISH(row * COLUMNS + column, results);
    }
}
