/* Folds each row to one value. A mean of integers truncates, unless it ROUNDS as a pool's does. */
#define LOCALS(F) F(VALUE, shared, GROUP)

KERNEL
{
    DECLARE_LOCALS
    const int start = ROW_START;
    FOLD_ROW(VALUE, total, shared, FOLD, IDENTITY, GET(X, at));
#if IS_FLOAT
    total = AVERAGES ? real_div(total, MEMBERS) : total;
#else
    total -= (long)MEMBERS * X_ZERO;
    if (AVERAGES)
        total = ROUNDS ? rounded_quotient(total, MEMBERS) : whole_div(total, MEMBERS);
#endif
    if (TEAM_MEMBER == 0 && TEAM_ROW < ROWS)
        FINISH(TEAM_ROW, &total);
}
