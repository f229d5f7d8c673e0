/* FINISH applies the scale and the bias. */
KERNEL
{
    local float shared[GROUP];
    const int start = ROW_START;
#if CENTRES
    /* Summing distances from one of the values keeps a mean exact where the spread is small. The
     * rest is what rounding takes from it. */
    const float pivot = GET(X, start);
    FOLD_ROW(float, sum, shared, real_add, 0, GET(X, at) - pivot);
    const float offset = real_div(sum, MEMBERS);
    const float mean = pivot + offset;
    const float rest = (pivot - mean) + offset;
#else
    const float mean = 0;
    const float rest = 0;
#endif
#define DEVIATION (GET(X, at) - mean - rest)
#define SQUARED_SPREAD(squares, epsilon) \
    (IS_L2 ? real_max(squares, epsilon) : real_div(squares, MEMBERS) + (epsilon))
    FOLD_ROW(float, squares, shared, real_add, 0, real_square(DEVIATION));
    float square = SQUARED_SPREAD(squares, EPSILON);
    float scale = 1;
    if (square == INFINITY || square < 0x1p-100f) {
        /* Squares overflowed, or may have underflowed. Each work-item sums them again, scaled and
         * alone, since other teams do not come here to pass a barrier. */
        scale = square > 1 ? 0x1p-80f : 0x1p80f;
        squares = 0;
        for (int i = 0; i < MEMBERS; i++) {
            const int at = start + PLACE(MEMBER, i);
            squares += real_square(DEVIATION * scale);
        }
        square = SQUARED_SPREAD(squares, EPSILON * scale * scale);
    }
    const float spread = real_sqrt(square);
    const float factor = scale / spread;
    FINISH_ROW(float, DIVIDES ? real_div(DEVIATION * scale, spread) : DEVIATION * factor);
#undef DEVIATION
#undef SQUARED_SPREAD
}
