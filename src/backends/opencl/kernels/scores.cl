/* What the two attention kernels share. Both keep a running softmax over tiles of keys, so that no
 * score is stored. The ROWS of one head of keys are its query heads' POSITIONS, head after head. */

#define MASK_AT(mask, row, key) GET(mask, PLACE(mask, row) * mask##_PITCH + (key) * mask##_KEY)

/* From a query's product with a key. `row` counts all the queries, and `last` is the last key that
 * is not later than this one. The host defines the four masks, as MASK_AT or as their defaults. */
#define SCORE(product, row, key, last)                                                      \
    masked_score(rounded_product(ALPHA, product), SOFT_CAP,                                 \
                 CAUSAL && (key) > (last) ? LATER_MASK(row, key) : MASK(row, key),          \
                 CAUSAL && (key) > (last) ? LATER_REPLACES(row, key) : REPLACES(row, key), \
                 LEAST_SCORE)

static float masked_score(float score, float cap, float mask, bool replaces, float least)
{
    score = cap != 0 ? cap * tanh(score / cap) : score;
    score = replaces ? mask : score + mask;
    return score < least ? least : score;
}

/* What is taken from the scores before they become weights. */
static float score_offset(float largest)
{
    return largest == -INFINITY ? 0 : largest;
}

/* A query whose weights are dropped still gets a NaN from a value that is not finite, and from
 * nothing else. So a weight that is NaN spoils only their sum. */
#define KEPT_WEIGHT(weight) (DROP_NAN ? fmax(weight, 0.0f) : (weight))

static float attention_factor(float sum, bool drops_nan, bool is_safe)
{
    if (sum > 0)
        return 1 / sum;
    return drops_nan || (is_safe && sum == 0) ? 0 : NAN;
}
