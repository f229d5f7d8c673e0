/* Attention in fp16 on NVIDIA's tensor cores. A warp keeps 16 queries and their sums in registers.
 * The work-group copies the next KEY_TILE keys and values to local memory while it multiplies the
 * present ones. Heads are whole pieces of 16 bytes, and are padded with zeros to an even number.
 *
 * Where queries are too few to fill the device, KEY_SLICES warps share each 16 of them. Each takes
 * its own KEY_TILE of a round's keys, and they meet in local memory. */
#define ROW_WARPS (GROUP / WARP / KEY_SLICES)
#define ROUND_KEYS (KEY_SLICES * KEY_TILE)
#define KEY_STEPS DIVIDE_UP(DEPTH, 16)
#define VALUE_STEPS DIVIDE_UP(VALUE_DEPTH, 16)
/* An odd number of pieces, so that eight rows lie in different banks. */
#define K_PITCH (2 * KEY_STEPS + 1)
#define V_PITCH (2 * VALUE_STEPS + 1)
#define ROUND_PIECES (ROUND_KEYS * (K_PITCH + V_PITCH))
#define KEYS_OF(round) (tiles + (round) % 2 * ROUND_PIECES)
#define VALUES_OF(round) (KEYS_OF(round) + ROUND_KEYS * K_PITCH)
/* A slice's share of a row: its sums, and then its largest score and the sum of its weights. */
#define SHARE_PITCH (16 * VALUE_STEPS + 8)
#define SHARE_PIECES (KEY_SLICES > 1 ? GROUP / 2 * SHARE_PITCH / 4 : 0)
#define LOCALS(F) F(int4, tiles, 2 * ROUND_PIECES > SHARE_PIECES ? 2 * ROUND_PIECES : SHARE_PIECES)

#define COPY_TILE(t, to, first, depth)                                                      \
    EACH (turn, DIVIDE_UP(ROUND_KEYS * (t##_PITCH - 1), GROUP)) {                           \
        const int key = (turn * GROUP + item) / (t##_PITCH - 1);                            \
        const int piece = (turn * GROUP + item) % (t##_PITCH - 1);                          \
        const bool exists = (first) + key < KEYS && 8 * piece < depth;                      \
        const int at = exists ? PLACE(t, head) + ((first) + key) * t##_ROW + 8 * piece : 0; \
        if (ROUND_KEYS * (t##_PITCH - 1) % GROUP == 0 || key < ROUND_KEYS)                  \
            begin_copy(to + key * t##_PITCH + piece, (global const int4 *)(t##_DATA + at), exists); \
    }

#define COPY_TILES(round)                                                 \
    if ((round) * ROUND_KEYS < KEYS) {                                    \
        COPY_TILE(K, KEYS_OF(round), (round) * ROUND_KEYS, DEPTH)         \
        COPY_TILE(V, VALUES_OF(round), (round) * ROUND_KEYS, VALUE_DEPTH) \
    }                                                                     \
    COMMIT_COPIES()

KERNEL
{
    DECLARE_LOCALS
    const uint item = get_local_id(0);
    const uint own = item % WARP;
    const int own_keys = KEY_SLICES > 1 ? item / WARP / ROW_WARPS * KEY_TILE : 0;
    const int head = get_group_id(0) / (uint)DIVIDE_UP(ROWS, 16 * ROW_WARPS);
    const int top = get_group_id(0) % (uint)DIVIDE_UP(ROWS, 16 * ROW_WARPS) * 16 * ROW_WARPS;
    const int first_row = top + item / WARP % ROW_WARPS * 16 + own / 4;
    COPY_TILES(0);

    /* A work-item has a share in two rows, which are 8 apart. */
    int rows[2];
    int lasts[2];
    int queries[2][2 * KEY_STEPS];
    EACH (r, 2) {
        const int row = min(first_row + 8 * r, ROWS - 1);
        rows[r] = head * ROWS + row;
        lasts[r] = row % POSITIONS + KEYS - POSITIONS + DIAGONAL;
        global const int *query = (global const int *)(Q_DATA + PLACE(Q, rows[r]));
        EACH (piece, 2 * KEY_STEPS)
            queries[r][piece] = 8 * piece < DEPTH ? query[4 * piece + own % 4] : 0;
    }

    float largest[2] = {-INFINITY, -INFINITY};
    float sum[2] = {0};
    float sums[2][2 * VALUE_STEPS][2] = {0};
    UNROLL_BY(1)
    for (int round = 0; round < DIVIDE_UP(KEYS, ROUND_KEYS); round++) {
        AWAIT_COPIES(0);
        barrier(CLK_LOCAL_MEM_FENCE);
        COPY_TILES(round + 1);

        float scores[2][KEY_TILE / 8][2] = {0};
        EACH (step, KEY_STEPS) {
            EACH (j, KEY_TILE / 16) {
                int k[4];
                LOAD_MATRICES(k, KEYS_OF(round) +
                                     (own_keys + 16 * j + own / 16 * 8 + own % 8) * K_PITCH +
                                     2 * step + own / 8 % 2);
                EACH (i, 2)
                    MMA(scores[0][2 * j + i], scores[1][2 * j + i], queries[0][2 * step],
                        queries[1][2 * step], queries[0][2 * step + 1], queries[1][2 * step + 1],
                        k[2 * i], k[2 * i + 1]);
            }
        }

        int weights[2][KEY_TILE / 8];
        EACH (r, 2) {
            const float before = largest[r];
            EACH (i, KEY_TILE / 4) {
                const int key = round * ROUND_KEYS + own_keys + i / 2 * 8 + own % 4 * 2 + i % 2;
                const bool exists = KEYS % ROUND_KEYS == 0 || key < KEYS;
                const float score =
                    SCORE(scores[r][i / 2][i % 2], rows[r], exists ? key : 0, lasts[r]);
                scores[r][i / 2][i % 2] = exists ? score : -INFINITY;
                largest[r] = fmax(largest[r], scores[r][i / 2][i % 2]);
            }
            FOLD_ACROSS(largest[r], fmax, 0, 1, 4);
            const float offset = score_offset(largest[r]);
            const float rescale = quick_exp2((before - offset) * M_LOG2E_F);
            sum[r] *= rescale;
            EACH (i, 4 * VALUE_STEPS)
                sums[r][i / 2][i % 2] *= KEPT_WEIGHT(rescale);
            EACH (j, KEY_TILE / 8) {
                const float low = quick_exp2((scores[r][j][0] - offset) * M_LOG2E_F);
                const float high = quick_exp2((scores[r][j][1] - offset) * M_LOG2E_F);
                weights[r][j] = two_halves(KEPT_WEIGHT(low), KEPT_WEIGHT(high));
                sum[r] += low + high;
            }
        }

        EACH (j, KEY_TILE / 16) {
            EACH (step, VALUE_STEPS) {
                int v[4];
                LOAD_TRANSPOSED_MATRICES(v, VALUES_OF(round) +
                                                (own_keys + 16 * j + own % 16) * V_PITCH +
                                                2 * step + own / 16);
                EACH (i, 2)
                    MMA(sums[0][2 * step + i], sums[1][2 * step + i], weights[0][2 * j],
                        weights[1][2 * j], weights[0][2 * j + 1], weights[1][2 * j + 1], v[2 * i],
                        v[2 * i + 1]);
            }
        }
    }

#if KEY_SLICES > 1
    ALLOW_WGMMA(); /* and so all of the unit's local memory */
    barrier(CLK_LOCAL_MEM_FENCE);
    EACH (r, 2) {
        local float *share = (local float *)tiles + (item / WARP * 16 + 8 * r + own / 4) * SHARE_PITCH;
        FOLD_ACROSS(sum[r], real_add, 0, 1, 4);
        EACH (j, 2 * VALUE_STEPS)
            *(local float2 *)(share + 8 * j + own % 4 * 2) = (float2)(sums[r][j][0], sums[r][j][1]);
        *(local float2 *)(share + 16 * VALUE_STEPS + own % 4 * 2) = (float2)(largest[r], sum[r]);
    }
    barrier(CLK_LOCAL_MEM_FENCE);
    for (uint quad = item; quad < 16 * ROW_WARPS * VALUE_DEPTH / 4; quad += GROUP) {
        const int row = quad / (VALUE_DEPTH / 4);
        const int column = quad % (VALUE_DEPTH / 4) * 4;
        local const float *shares = (local const float *)tiles + row * SHARE_PITCH;
#define SHARE(slice, type, at) *(local const type *)(shares + (slice) * 16 * ROW_WARPS * SHARE_PITCH + (at))
        float most = -INFINITY;
        EACH (slice, KEY_SLICES)
            most = fmax(most, SHARE(slice, float, 16 * VALUE_STEPS));
        float total = 0;
        float4 totals = 0;
        EACH (slice, KEY_SLICES) {
            const float2 own_scores = SHARE(slice, float2, 16 * VALUE_STEPS);
            const float rescale = quick_exp2((own_scores.x - score_offset(most)) * M_LOG2E_F);
            total += own_scores.y * rescale;
            totals += SHARE(slice, float4, column) * KEPT_WEIGHT(rescale);
        }
        totals *= attention_factor(total, DROP_NAN, SAFE_SOFTMAX);
        const float results[4] = {totals.x, totals.y, totals.z, totals.w};
        EACH (c, 4 / LANES) {
            if (top + row < ROWS)
                FINISH((head * ROWS + top + row) * VALUE_DEPTH + column + c, results + c);
        }
    }
#else
    /* Neighbours swap pairs, so that each holds a quad: the even one of the first eight columns. */
    const bool is_odd = own % 2;
    EACH (r, 2) {
        FOLD_ACROSS(sum[r], real_add, 0, 1, 4);
        const float factor = attention_factor(sum[r], DROP_NAN, SAFE_SOFTMAX);
        EACH (step, VALUE_STEPS) {
            float quad[4];
            EACH (c, 2) {
                const float low = sums[r][2 * step][c] * factor;
                const float high = sums[r][2 * step + 1][c] * factor;
                const float other = shuffle_xor(is_odd ? low : high, 1);
                quad[c] = is_odd ? other : low;
                quad[2 + c] = is_odd ? high : other;
            }
            const int column = 16 * step + 8 * is_odd + own % 4 / 2 * 4;
            EACH (c, 4 / LANES) {
                if (first_row + 8 * r < ROWS && column < VALUE_DEPTH)
                    FINISH(rows[r] * VALUE_DEPTH + column + c, quad + c);
            }
        }
    }
#endif
}
