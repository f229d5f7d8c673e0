#define LOCALS(F) F(VALUE, shared, GROUP)

KERNEL
{
    DECLARE_LOCALS
    const int start = ROW_START;
#if IS_FLOAT
    FOLD_ROW(float, top, shared, fmax, -INFINITY, rounded_product(BETA, GET(X, at)));
#define EXPONENT (rounded_product(BETA, GET(X, at)) - top)
    /* For a logarithm the terms that are 1 are counted apart, which keeps the small ones' digits. */
    FOLD_ROW(float, sum, shared, real_add, 0, LOGARITHM && EXPONENT == 0 ? 0 : exp(EXPONENT));
    if (LOGARITHM) {
        FOLD_ROW(float, ones, shared, real_add, 0, EXPONENT == 0 ? 1.0f : 0.0f);
        sum = log1p(sum + (ones - 1));
    }
    FINISH_ROW(float, LOGARITHM ? EXPONENT - sum : exp(EXPONENT) / sum);
#else
    FOLD_ROW(long, top, shared, whole_max, LONG_MIN, GET(X, at));
#define POWER ((long)GET(TABLE, top - GET(X, at)))
    FOLD_ROW(long, sum, shared, whole_add, 0, (POWER + (1 << 11)) >> 12);
    const long reciprocal = softmax_reciprocal(sum);
    const int shift = min(63 - (int)clz(sum) - 19 + 31 - OUTPUT_BITS, 62);
    FINISH_ROW(long, whole_min(Y_LEAST + ((fraction_product(POWER, reciprocal) +
                                           (1L << (shift - 1))) >> shift),
                               Y_LEAST + (1 << OUTPUT_BITS) - 1));
#endif
}
