/* FINISH applies the scale and the bias. */
KERNEL
{
    local float shared[GROUP];
    const int start = ROW_START;
#if CENTRES
    /* Summing distances from one of the values keeps a mean exact where the spread is small. */
    const float pivot = GET(X, start);
    FOLD_ROW(float, sum, shared, real_add, 0, GET(X, at) - pivot);
    const float mean = pivot + sum / MEMBERS;
#else
    const float mean = 0;
#endif
    FOLD_ROW(float, squares, shared, real_add, 0, real_squared_difference(GET(X, at), mean));
    const float factor =
        real_rsqrt(IS_L2 ? real_max(squares, EPSILON) : squares / MEMBERS + EPSILON);
    FINISH_ROW(float, (GET(X, at) - mean) * factor);
}
