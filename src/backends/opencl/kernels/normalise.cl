/* FINISH applies the scale and the bias. If rows are short and their members adjacent, a work-item
 * reads HELD runs of LANES once, and keeps them. A term or a result may use the member's value, OWN.
 * Where rows are few, latency decides, and it LOADS_AHEAD what it will finish them with. */
#if HELD
#define EACH_HELD(turn)                                                                         \
    EACH (turn, HELD)                                                                           \
        if ((turn + 1) * TEAM * LANES <= MEMBERS || (turn * TEAM + TEAM_MEMBER) * LANES < MEMBERS)
#define HELD_AT(turn) (start + (turn * TEAM + TEAM_MEMBER) * LANES)
#define OWN held[turn][lane]
#define SUM_ROW(total, term)   \
    float total = 0;           \
    EACH_HELD (turn) {         \
        EACH (lane, LANES)     \
            total += term;     \
    }                          \
    FOLD_ACROSS(total, real_add, shared, 1, TEAM)
#else
#define OWN GET(X, at)
#define SUM_ROW(total, term) FOLD_ROW(float, total, shared, real_add, 0, term)
#endif
#define DEVIATION(x) ((x) - mean - rest)
#define SQUARED_SPREAD(squares, epsilon) \
    (IS_L2 ? real_max(squares, epsilon) : real_div(squares, MEMBERS) + (epsilon))
#define RESULT (DIVIDES ? real_div(DEVIATION(OWN) * scale, spread) : DEVIATION(OWN) * factor)
#define LOCALS(F) F(float, shared, GROUP)

KERNEL
{
    DECLARE_LOCALS
    const int start = ROW_START;
#if HELD
    float held[HELD][LANES];
    DECLARE_OPERANDS(HELD)
    EACH_HELD (turn) {
        GET_SOME(X, HELD_AT(turn), LANES, held[turn]);
        if (LOADS_AHEAD)
            LOAD_OPERANDS(turn, HELD_AT(turn));
    }
#endif
#if CENTRES
    /* Summing distances from one of the values keeps a mean exact where the spread is small. The
     * rest is what rounding takes from it. */
    const float pivot = GET(X, start);
    SUM_ROW(sum, OWN - pivot);
    const float offset = real_div(sum, MEMBERS);
    const float mean = pivot + offset;
    const float rest = (pivot - mean) + offset;
#else
    const float mean = 0;
    const float rest = 0;
#endif
    SUM_ROW(squares, real_square(DEVIATION(OWN)));
    float square = SQUARED_SPREAD(squares, EPSILON);
    float scale = 1;
    if (square == INFINITY || square < 0x1p-100f) {
        /* Squares overflowed, or may have underflowed. Each work-item sums them again, scaled and
         * alone, since other teams do not come here to pass a barrier. */
        scale = square > 1 ? 0x1p-80f : 0x1p80f;
        squares = 0;
        for (int i = 0; i < MEMBERS; i++) {
            const int at = start + PLACE(MEMBER, i);
            squares += real_square(DEVIATION(GET(X, at)) * scale);
        }
        square = SQUARED_SPREAD(squares, EPSILON * scale * scale);
    }
    const float spread = real_sqrt(square);
    const float factor = scale / spread;
#if HELD
    EACH_HELD (turn) {
        float results[LANES];
        EACH (lane, LANES)
            results[lane] = RESULT;
        if (!LOADS_AHEAD)
            LOAD_OPERANDS(turn, HELD_AT(turn));
        if (TEAM_ROW < ROWS)
            FINISH_LOADED(turn, HELD_AT(turn), results);
    }
#else
    FINISH_ROW(float, RESULT);
#endif
}
