/* FINISH applies the scale and the bias. */
KERNEL
{
    local float shared[GROUP];
    const int start = ROW_START;
#if CENTRES
    /* Summing distances from one of the values keeps a mean exact where the spread is small. */
    const float pivot = GET(X, start);
    FOLD_ROW(float, sum, shared, real_add, 0, GET(X, at) - pivot);
    const float mean = pivot + real_div(sum, MEMBERS);
#else
    const float mean = 0;
#endif
    FOLD_ROW(float, squares, shared, real_add, 0, real_squared_difference(GET(X, at), mean));
    const float spread =
        real_sqrt(IS_L2 ? real_max(squares, EPSILON) : real_div(squares, MEMBERS) + EPSILON);
    FINISH_ROW(float, DIVIDES ? real_div(GET(X, at) - mean, spread)
                              : (GET(X, at) - mean) * (1 / spread));
}
