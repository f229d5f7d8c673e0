/* The place of each row's greatest value, or of its LEAST. */
#define LOCALS(F) F(long2, shared, GROUP)

KERNEL
{
    DECLARE_LOCALS
    const int start = ROW_START;
    FOLD_ROW_BY(FOLD_PLAINLY, long2, best, shared, better, (long2)LONG_MIN,
                ((long2)(KEY(GET(X, at), LEAST != 0), LAST_WINS ? i : -i)));
    const long winner = LAST_WINS ? best.y : -best.y;
    if (TEAM_MEMBER == 0 && TEAM_ROW < ROWS)
        FINISH(TEAM_ROW, &winner);
}
