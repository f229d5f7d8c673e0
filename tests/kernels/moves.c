/* Kernels that move bytes. */
#include "harness.h"

enum {
    COPY,
    GATHER,
    FILL
};

/* With a buffer for the input, and one more for what is expected of the output. */
static frl_cpu_rows draw_rows(trial *t, size_t least_columns, uint8_t **expected, size_t *bytes)
{
    frl_cpu_rows rows = {draw_size(t, 1, 5, 64), draw_size(t, least_columns, 150, 116)};
    rows.a_stride = rows.columns + draw_size(t, 0, 2, 0);
    rows.y_stride = rows.columns + draw_size(t, 0, 2, 0);
    rows.a = new_bytes(t, span_of(rows.rows, rows.columns, rows.a_stride));
    *bytes = span_of(rows.rows, rows.columns, rows.y_stride);
    rows.y = new_output(t, *bytes);
    *expected = new_output(t, *bytes);
    return rows;
}

static void check_rows(trial *t)
{
    uint8_t *expected = NULL;
    size_t bytes = 0;
    const frl_cpu_rows rows = draw_rows(t, 1, &expected, &bytes);
    const uint64_t pattern = t->random;
    size_t *offsets = new_output(t, rows.rows * sizeof *offsets);
    for (size_t row = 0; row < rows.rows; row++) {
        offsets[row] =
            (t->variant == GATHER ? draw_size(t, 0, rows.rows - 1, row) : row) * rows.a_stride;
        for (size_t i = 0; i < rows.columns; i++)
            expected[row * rows.y_stride + i] = t->variant == FILL
                                                    ? (uint8_t)(pattern >> i % 8 * 8)
                                                    : ((const uint8_t *)rows.a)[offsets[row] + i];
    }
    if (t->variant == COPY)
        RUN(t, bytes, t->kernels->copy_rows(&rows));
    else if (t->variant == GATHER)
        RUN(t, bytes, t->kernels->gather_rows(&rows, offsets));
    else
        RUN(t, bytes, t->kernels->fill_rows(&rows, pattern));
    expect_bytes(t, expected, rows.y, bytes);
}

static void check_pick(trial *t)
{
    uint8_t *expected = NULL;
    size_t bytes = 0;
    const frl_cpu_rows rows = draw_rows(t, 16, &expected, &bytes);
    const size_t count = frl_divide_up(rows.columns, 16);
    frl_cpu_pick *pieces = new_output(t, count * sizeof *pieces);
    for (frl_cpu_pick *piece = pieces; piece < pieces + count; piece++) {
        memset(piece->index, 128, sizeof piece->index);
        piece->to = (uint32_t)FRL_MIN((size_t)(piece - pieces) * 16, rows.columns - 16);
        piece->windows = (uint32_t)draw_size(t, 1, FRL_CPU_PICK_WINDOWS, 2);
        for (size_t w = 0; w < FRL_CPU_PICK_WINDOWS; w++)
            piece->from[w] = (uint32_t)draw(t, 0, (int64_t)rows.columns - 16);
        for (size_t i = 0; i < 16; i++) {
            const int64_t w = draw(t, 0, piece->windows - 1);
            piece->index[w][i] = (uint8_t)draw(t, 0, 15);
            for (size_t row = 0; row < rows.rows; row++)
                expected[row * rows.y_stride + piece->to + i] =
                    ((const uint8_t *)
                         rows.a)[row * rows.a_stride + piece->from[w] + piece->index[w][i]];
        }
    }
    RUN(t, bytes, t->kernels->pick_rows(&rows, pieces, count));
    expect_bytes(t, expected, rows.y, bytes);
}

/* The variant is the place in the table, plus 3 for the small kernels. Short rows lie end to end.
 */
static void check_transpose(trial *t)
{
    const size_t size = (size_t)1 << t->variant % 3;
    const bool is_small = t->variant >= 3;
    const size_t least_rows = is_small ? 1 : t->kernels->lanes * 4 / size;
    frl_cpu_rows rows = {draw_size(t, least_rows, is_small ? 40 : 300, 128)};
    rows.columns = draw_size(t, rows.rows * size < 16 ? 16 : 1, 50, 64);
    rows.a_stride = (rows.columns + draw_size(t, 0, 2, 0)) * size;
    rows.y_stride = (rows.rows + (rows.rows * size < 16 ? 0 : draw_size(t, 0, 2, 0))) * size;
    const uint8_t *x = rows.a =
        new_bytes(t, span_of(rows.rows, FRL_MAX(rows.columns * size, 16), rows.a_stride));
    const size_t bytes = span_of(rows.columns, rows.rows * size, rows.y_stride);
    rows.y = new_output(t, span_of(rows.columns, FRL_MAX(rows.rows * size, 16), rows.y_stride));
    uint8_t *expected = new_output(t, bytes);
    for (size_t row = 0; row < rows.rows; row++)
        for (size_t column = 0; column < rows.columns; column++)
            memcpy(expected + column * rows.y_stride + row * size,
                   x + row * rows.a_stride + column * size, size);
    RUN(t, rows.rows * rows.columns,
        (is_small ? t->kernels->transpose_small : t->kernels->transpose)[t->variant % 3](&rows));
    expect_bytes(t, expected, rows.y, bytes);
}

const kernel_case move_cases[] = {
    {"copy_rows", check_rows, COPY},
    {"gather_rows", check_rows, GATHER},
    {"fill_rows", check_rows, FILL},
    {"pick_rows", check_pick},
    {"transpose_bytes", check_transpose, 0},
    {"transpose_halves", check_transpose, 1},
    {"transpose_words", check_transpose, 2},
    {"transpose_small_bytes", check_transpose, 3},
    {"transpose_small_halves", check_transpose, 4},
    {"transpose_small_words", check_transpose, 5},
    {NULL},
};
