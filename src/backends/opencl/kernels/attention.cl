/* A work-group takes TILE queries through the keys, GROUP at a time. For each such round a
 * work-item scores one key; then it weighs some keys of one query; then it sums some keys' values
 * in one of VALUE_QUADS quads. Deeper values take more work-groups. Heads are read STEP values at a
 * time.
 *
 * If CACHED, the first keys of a sequence are its past's, and PLACES says how many there are. If
 * it APPENDS, each work-group first writes its head's new rows there, and then reads only the past.
 * Those that share a head write the same values. */
#define DEPTH_QUADS DIVIDE_UP(DEPTH, 4)
#define VALUE_PARTS DIVIDE_UP(VALUE_DEPTH, 4 * VALUE_QUADS)
#define KEY_SLICES (GROUP / VALUE_QUADS)

/* A quad of a head of `count` values, which has zeros beyond its end. */
#define GET_QUAD(t, start, quad, count, to)                                          \
    {                                                                                \
        float values[4];                                                             \
        EACH (c, 4 / STEP)                                                           \
            GET_SOME(t, (start) + min(4 * (quad) + c, (count) - STEP) * t##_STRIDE, STEP, \
                     (values + c));                                                  \
        to = 4 * (quad) + (int4)(0, 1, 2, 3) < (count) ? vload4(0, values) : 0;      \
    }

#if APPENDS
#define GET_KEYS_QUAD(t, key, quad, count, to) \
    GET_QUAD(PAST_##t, (head * pitch + (key)) * (count), quad, count, to)
#define APPEND(t, count)                                                          \
    for (int i = item; i < (end - start) * (count); i += GROUP) {                 \
        const int row = head * KEYS + i / (count);                                \
        const int column = i % (count);                                           \
        const int at = (head * pitch + start) * (count) + i;                      \
        ((global PAST_K_TYPE *)PAST_##t##_DATA)[at] =                             \
            PAST_WRITE(i < KEYS * (count) ? t##_AT(row, column) : 0);             \
    }
#elif CACHED
#define GET_KEYS_QUAD(t, key, quad, count, to)                                    \
    if ((key) < past)                                                             \
        GET_QUAD(PAST_##t, (head * pitch + (key)) * (count), quad, count, to)     \
    else                                                                          \
        GET_QUAD(t, PLACE(t, head) + ((key) - past) * t##_ROW, quad, count, to)
#else
#define GET_KEYS_QUAD(t, key, quad, count, to) \
    GET_QUAD(t, PLACE(t, head) + (key) * t##_ROW, quad, count, to)
#endif

#define LOCALS(F)                               \
    F(float4, queries, TILE * MOST_DEPTH_QUADS) \
    F(float, weights, GROUP * TILE)             \
    F(float4, shares, GROUP)                    \
    F(float, factors, TILE)

KERNEL
{
    DECLARE_LOCALS
    local float *shared = (local float *)shares;
    const int item = get_local_id(0);
    const uint block = get_group_id(0) / (uint)VALUE_PARTS;
    const int first_quad = get_group_id(0) % (uint)VALUE_PARTS * VALUE_QUADS;
    const int head = block / DIVIDE_UP(ROWS, TILE);
    const int first_row = block % DIVIDE_UP(ROWS, TILE) * TILE;
#if CACHED
    /* The steps of src/numerics/cached_keys.h. */
    const int pitch = PITCH;
    const int mask_width = MASK_WIDTH;
    global const long *places = PLACES_DATA + head / HEADS * 3;
    const long kept = whole_clamp(places[0], 0, pitch);
    const long most = whole_min(mask_width ? mask_width : INT_MAX, APPENDS ? pitch : INT_MAX);
    const int total =
        whole_min(whole_min(whole_max(places[1], whole_max(kept, 1)), kept + KEYS), most);
    const int past = whole_min(kept, total);
    const long first_place = whole_clamp(places[2], -INT_MAX, INT_MAX);
    const int first_key = KEY_WINDOW ? whole_clamp(first_place + 1 - KEY_WINDOW, 0, total) : 0;
#define IS_IN_WINDOW(key, position) (!KEY_WINDOW || (key) > first_place + (position) - KEY_WINDOW)
#else
    const int total = KEYS;
    const int first_place = KEYS - POSITIONS;
    const int first_key = 0;
#define IS_IN_WINDOW(key, position) true
#endif
#if APPENDS
    const int end = min((int)SIZES_DATA[1], pitch);
    const int start = min(min((int)kept, (int)SIZES_DATA[2]), end);
    APPEND(K, DEPTH)
    APPEND(V, VALUE_DEPTH)
    for (int i = item; i < 4 * TILE * DEPTH_QUADS; i += GROUP) {
        const int row = head * ROWS + min(first_row + i / 4 % TILE, ROWS - 1);
        const int column = i / 4 / TILE * 4 + i % 4;
        ((local float *)queries)[i] = column < DEPTH ? Q_AT(row, column) : 0;
    }
    barrier(CLK_GLOBAL_MEM_FENCE);
#else
    for (int i = item; i < TILE * DEPTH_QUADS; i += GROUP) {
        const int row = head * ROWS + min(first_row + i % TILE, ROWS - 1);
        GET_QUAD(Q, PLACE(Q, row), i / TILE, DEPTH, queries[i]);
    }
#endif

    float largest = -INFINITY;
    float sum = 0;
    float4 sums[TILE] = {0};
    for (int first = first_key; first < total; first += GROUP) {
        const int key = min(first + item, total - 1);
        float products[TILE] = {0};
        barrier(CLK_LOCAL_MEM_FENCE);
#if KEY_TEAM > 1
        /* With one query, neighbours read each other's keys together, a cache line at a time. */
        EACH (other, KEY_TEAM) {
            const int shared_key = min(first + item / KEY_TEAM * KEY_TEAM + other, total - 1);
            float part = 0;
            EACH (turn, DEPTH_QUADS / KEY_TEAM) {
                const int quad = turn * KEY_TEAM + item % KEY_TEAM;
                float4 k;
                GET_KEYS_QUAD(K, shared_key, quad, DEPTH, k);
                part += dot(queries[quad], k);
            }
            FOLD_ACROSS(part, real_add, shared, 1, KEY_TEAM);
            products[0] = other == item % KEY_TEAM ? part : products[0];
        }
#else
        UNROLL_BY(4)
        for (int quad = 0; quad < DEPTH_QUADS; quad++) {
            float4 k;
            GET_KEYS_QUAD(K, key, quad, DEPTH, k);
            EACH (r, TILE) {
                const float4 q = queries[quad * TILE + r];
                products[r] = multiply_add(q.x, k.x, multiply_add(q.y, k.y, products[r]));
                products[r] = multiply_add(q.z, k.z, multiply_add(q.w, k.w, products[r]));
            }
        }
#endif
        EACH (r, TILE) {
            const int row = min(first_row + r, ROWS - 1);
            const int position = row % POSITIONS;
            const float score =
                SCORE(products[r], head * ROWS + row, key, first_place + position + DIAGONAL);
            const bool counts = first + item < total && IS_IN_WINDOW(key, position);
            weights[item * TILE + r] = counts ? score : -INFINITY;
        }

        barrier(CLK_LOCAL_MEM_FENCE);
        const float before = largest;
        EACH (i, TILE)
            largest = fmax(largest, weights[i * GROUP + item]);
        FOLD_ACROSS(largest, fmax, shared, TILE, GROUP);
        const float rescale = exp(before - score_offset(largest));
        sum *= rescale;
        EACH (i, TILE) {
            const float weight = exp(weights[i * GROUP + item] - score_offset(largest));
            weights[i * GROUP + item] = KEPT_WEIGHT(weight);
            sum += weight;
        }
        if (item < TILE)
            factors[item] = KEPT_WEIGHT(rescale);

        barrier(CLK_LOCAL_MEM_FENCE);
        EACH (r, TILE)
            sums[r] *= factors[r];
        /* Beyond the last key it repeats that one at weight 0, so that no load waits for a branch. */
        UNROLL_BY(QUADS_AT_ONCE)
        for (int turn = 0; turn < VALUE_QUADS; turn++) {
            const int i = turn * KEY_SLICES + item / VALUE_QUADS;
            float4 v;
            GET_KEYS_QUAD(V, min(first + i, total - 1), first_quad + item % VALUE_QUADS, VALUE_DEPTH, v);
            v = first + i < total ? v : 0;
            EACH (r, TILE)
                sums[r] = multiply_add((float4)weights[i * TILE + r], v, sums[r]);
        }
    }

    barrier(CLK_LOCAL_MEM_FENCE);
    FOLD_ACROSS(sum, real_add, shared, TILE, GROUP);
    if (item < TILE)
        factors[item] = attention_factor(sum, DROP_NAN, SAFE_SOFTMAX);
    EACH (r, TILE) {
        shares[item] = sums[r];
        barrier(CLK_LOCAL_MEM_FENCE);
        const int width = min(4 * VALUE_QUADS, VALUE_DEPTH - 4 * first_quad);
        for (int column = item; column < width && first_row + r < ROWS; column += GROUP) {
            float result = 0;
            for (int slice = 0; slice < KEY_SLICES; slice++)
                result += shared[slice * 4 * VALUE_QUADS + column];
            result *= factors[r];
            FINISH((head * ROWS + first_row + r) * VALUE_DEPTH + 4 * first_quad + column,
                   &result);
        }
        barrier(CLK_LOCAL_MEM_FENCE);
    }
}
