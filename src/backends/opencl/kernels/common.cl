/* What every program starts with.
 *
 * It comes after ptx.cl or portable.cl, and before functions.cl and scores.cl. Each other file here
 * is one kernel, whose names in capitals the host gives: as a constant where the kernel is
 * specialised, and otherwise as an argument. A name that a `#if` or an array's size uses is always
 * a constant. For an operand X there are X_DATA, X_TYPE, X_READ and X_WRITE, and perhaps a pattern,
 * X_DIMS and X_STRIDES. FINISH(index, values) takes LANES results, from that element of the output
 * on, through the fused layers, and stores them. A kernel's own macros end with its file. */

/* A long launch is queued in parts, and OpenCL leaves a part's offset out of its groups' numbers. */
uint group_in_launch(void)
{
    return (uint)get_group_id(0) + (uint)get_global_offset(0) / (uint)get_local_size(0);
}
#undef get_group_id
#define get_group_id(axis) group_in_launch()

#define PASTE(a, b) a##b
#define JOIN(a, b) PASTE(a, b)
#define PRAGMA(text) _Pragma(#text)
#define DIVIDE_UP(a, b) (((a) + (b) - 1) / (b))

#if UNROLLS
#define UNROLL_BY(count) PRAGMA(unroll count)
#define EACH(i, count) PRAGMA(unroll) for (int i = 0; i < (count); i++)
#else
#define UNROLL_BY(count)
#define EACH(i, count) for (int i = 0; i < (count); i++)
#endif

/* A kernel lists its arrays in local memory, as LOCALS(F) F(type, name, count) ..., so that a
 * megakernel can lay them over those of its other members. */
#define DECLARE_ARRAY(type, name, count) local type name[count] __attribute__((aligned(16)));
#define DECLARE_LOCALS LOCALS(DECLARE_ARRAY)

/* A kernel that defines AWAITS_INPUTS as 1 touches only constants before this. */
#define AWAIT_INPUTS()

#define from_bfloat(bits) as_float((uint)(bits) << 16)

static ushort to_bfloat(float value)
{
    const uint bits = as_uint(value);
    return value != value ? bits >> 16 | 0x40 : (bits + 0x7fff + (bits >> 16 & 1)) >> 16;
}

/* ---- Operands ---- */

#define PLACE_AXIS(axis)                       \
    if (!dims.axis)                            \
        return at + (int)index * strides.axis; \
    at += (int)(index % (uint)dims.axis) * strides.axis; \
    index /= (uint)dims.axis

/* Where a pattern puts an index. Its axes end at s7, and the outermost has the size 0. */
static int place(uint index, int8 dims, int8 strides)
{
    int at = 0;
    PLACE_AXIS(s7);
    PLACE_AXIS(s6);
    PLACE_AXIS(s5);
    PLACE_AXIS(s4);
    PLACE_AXIS(s3);
    PLACE_AXIS(s2);
    PLACE_AXIS(s1);
    return at + (int)index * strides.s0;
}

static int component(int8 vector, int index)
{
    int components[8];
    vstore8(vector, 0, components);
    return components[index];
}

#define PLACE(t, index) place(index, t##_DIMS, t##_STRIDES)
#define GET(t, at) t##_READ(t##_DATA[at])
#define PUT(t, at, value) t##_DATA[at] = t##_WRITE(value)

/* Four neighbours, aligned to their size, or `count` of them where that is 1 or 4. A processor
 * loads them singly: Intel's compiler, which runs work-items in lanes, mixes up their vectors. */
#define GET_SOME(t, at, count, values)                                                   \
    if ((count) == 4 && IS_GPU) {                                                        \
        const JOIN(t##_TYPE, 4) four = *(global const JOIN(t##_TYPE, 4) *)(t##_DATA + (at)); \
        (values)[0] = t##_READ(four.x);                                                  \
        (values)[1 % (count)] = t##_READ(four.y);                                        \
        (values)[2 % (count)] = t##_READ(four.z);                                        \
        (values)[3 % (count)] = t##_READ(four.w);                                        \
    } else {                                                                             \
        EACH (neighbour, count)                                                          \
            (values)[neighbour] = GET(t, (at) + neighbour);                              \
    }

#define PUT_SOME(t, at, count, values)                                                    \
    if ((count) == 4) {                                                                   \
        *(global JOIN(t##_TYPE, 4) *)(t##_DATA + (at)) =                                  \
            (JOIN(t##_TYPE, 4))(t##_WRITE((values)[0]), t##_WRITE((values)[1 % (count)]), \
                                t##_WRITE((values)[2 % (count)]),                         \
                                t##_WRITE((values)[3 % (count)]));                        \
    } else {                                                                              \
        PUT(t, at, (values)[0]);                                                          \
    }

/* LANES values along the last axis of a pattern, whatever its stride. */
#define GET_APART(t, at, values) \
    EACH (lane, LANES)           \
        (values)[lane] = GET(t, (at) + lane * t##_STRIDES.s7)

#define PUT_APART(t, at, values) \
    EACH (lane, LANES)           \
        PUT(t, (at) + lane * t##_STRIDES.s7, (values)[lane])

/* ---- A matrix in BLOCKs of BITS, as frl_blocks describes it. The host defines ZERO_POINT. ---- */

#define FIELD(t, start, index) \
    (t##_DATA[(start) + (index) / (8 / BITS)] >> (index) % (8 / BITS) * BITS & ((1 << BITS) - 1))
#define BLOCK_SCALE(t, row, block) GET(t##_SCALES, (row) * BLOCKS + (block))
#define BLOCK_WEIGHT(row, k)                                                              \
    ((FIELD(W_FIELDS, (row) * FIELD_BYTES, k) - (float)ZERO_POINT(W, row, (k) / BLOCK)) * \
     BLOCK_SCALE(W, row, (k) / BLOCK))

/* ---- Rotary embedding ---- */

/* A value of a row of t, turned. Its partner among the first WIDTH is DISTANCE away. */
#define ALONG(t, row, column) GET(t, PLACE(t, row) + (column) * t##_STRIDE)
#define PARTNER(t, row, column)                                        \
    ((column) / t##_DISTANCE % 2 ? ALONG(t, row, column - t##_DISTANCE) \
                                 : -ALONG(t, row, column + t##_DISTANCE))
#define TURNED(t, row, column)                                                          \
    ((column) < t##_WIDTH ? ALONG(t, row, column) * ALONG(t##_COSINES, row, column) +   \
                                PARTNER(t, row, column) * ALONG(t##_SINES, row, column) \
                          : ALONG(t, row, column))

/* ---- Windows ---- */

/* Each pair is down, then across. */
typedef struct window {
    int2 input;
    int2 output;
    int2 stride;
    int2 dilation;
    int2 lead;
} window;

#define WINDOW {INPUT_SIZE, OUTPUT_SIZE, STRIDE, DILATION, LEAD}

/* An output pixel's place in its image, and then the image. */
static int3 locate(window along, uint pixel)
{
    const uint row = pixel / (uint)along.output.y;
    return (int3)(row % (uint)along.output.x, pixel % (uint)along.output.y,
                  row / (uint)along.output.x);
}

static int pixel_at(window along, int image, int2 at)
{
    const bool inside = (uint)at.x < (uint)along.input.x && (uint)at.y < (uint)along.input.y;
    return inside ? (image * along.input.x + at.x) * along.input.y + at.y : -1;
}

/* The input pixel that a tap joins to an output, or -1. */
static int source_of(window along, int3 output, int2 tap)
{
    return pixel_at(along, output.z, output.xy * along.stride - along.lead + tap * along.dilation);
}

static int transposed_source_of(window along, int3 output, int2 tap)
{
    const int2 spread = output.xy + along.lead - tap * along.dilation;
    const int2 rest = spread % along.stride;
    return rest.x || rest.y ? -1 : pixel_at(along, output.z, spread / along.stride);
}

/* ---- Teams ---- */

/* Folds a float among the work-items whose numbers differ only in the bits from `first` up to
 * `end`, and gives each of them the result. All the group must take part. */
#define FOLD_ACROSS(total, fold, shared, first, end)                       \
    UNROLL_BY(8)                                                           \
    for (int span = (first); span < (end); span *= 2) {                    \
        float other_part;                                                  \
        if (span < WARP) {                                                 \
            other_part = shuffle_xor(total, span);                         \
        } else {                                                           \
            ((local float *)shared)[get_local_id(0)] = total;              \
            barrier(CLK_LOCAL_MEM_FENCE);                                  \
            other_part = ((local float *)shared)[get_local_id(0) ^ span];  \
            barrier(CLK_LOCAL_MEM_FENCE);                                  \
        }                                                                  \
        total = fold(total, other_part);                                   \
    }

/* ---- Rows: TEAM work-items share each of ROWS rows, which have MEMBERS elements ---- */

#define TEAMS (GROUP / TEAM)
#define TEAM_STEP (TEAM_IS_ADJACENT ? 1 : TEAMS)
#define TEAM_MEMBER ((int)get_local_id(0) / TEAM_STEP % TEAM)
#define TEAM_ROW \
    ((int)get_group_id(0) * TEAMS + (int)get_local_id(0) / (TEAM_IS_ADJACENT ? TEAM : 1) % TEAMS)
/* A team that has no row repeats the last, so that it reaches every barrier. */
#define ROW_START PLACE(ROW, min(TEAM_ROW, ROWS - 1))

#define IS_FLOAT_SUM(type, fold) ((type)0.5f != 0 && fold((type)2, (type)3) == 5)

/* Folds `term` into `total`. A sum of floats is compensated: `lost` is what rounding has taken from
 * it so far, and goes in with the next term. */
#define FOLD_LONG(type, total, lost, fold, term)             \
    if (IS_FLOAT_SUM(type, fold)) {                          \
        const type owed = (term) + lost;                     \
        const type next = total + owed;                      \
        lost = next - next == 0 ? owed - (next - total) : 0; \
        total = next;                                        \
    } else {                                                 \
        total = fold(total, term);                           \
    }

#define FOLD_PLAINLY(type, total, lost, fold, term) total = fold(total, term);

/* Gives all of a team the `term`s of its row, folded. A term may use the member `i` and its place
 * `at`. Folding in blocks keeps a long sum accurate. */
#define FOLD_ROW(type, total, shared, fold, identity, term) \
    FOLD_ROW_BY(FOLD_LONG, type, total, shared, fold, identity, term)
#define FOLD_ROW_BY(join, type, total, shared, fold, identity, term)                 \
    type total = identity;                                                           \
    type total##_lost = 0;                                                           \
    for (int first = TEAM_MEMBER; first < MEMBERS; first += 256 * TEAM) {            \
        type part = identity;                                                        \
        UNROLL_BY(4)                                                                 \
        for (int i = first; i < min(MEMBERS, first + 256 * TEAM); i += TEAM) {       \
            const int at = start + PLACE(MEMBER, i);                                 \
            part = fold(part, term);                                                 \
        }                                                                            \
        join(type, total, total##_lost, fold, part)                                  \
    }                                                                                \
    if (TEAM > 1) {                                                                  \
        const int own = get_local_id(0);                                             \
        shared[own] = total;                                                         \
        for (int span = TEAM / 2; span > 0; span /= 2) {                             \
            barrier(CLK_LOCAL_MEM_FENCE);                                            \
            if (TEAM_MEMBER < span)                                                  \
                shared[own] = fold(shared[own], shared[own + span * TEAM_STEP]);     \
        }                                                                            \
        barrier(CLK_LOCAL_MEM_FENCE);                                                \
        total = shared[own - TEAM_MEMBER * TEAM_STEP];                               \
        barrier(CLK_LOCAL_MEM_FENCE);                                                \
    }

/* Finishes each element of the team's row as `result`. */
#define FINISH_ROW(type, result)                                         \
    for (int i = TEAM_MEMBER; i < MEMBERS && TEAM_ROW < ROWS; i += TEAM) { \
        const int at = start + PLACE(MEMBER, i);                         \
        const type results[1] = {result};                                \
        FINISH(at, results);                                             \
    }
