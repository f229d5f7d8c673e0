/* NVIDIA's instructions, through inline PTX. Only its driver is given this file. */

static float from_half(ushort bits)
{
    float value;
    __asm__("cvt.f32.f16 %0, %1;" : "=f"(value) : "h"(bits));
    return value;
}

static ushort to_half(float value)
{
    ushort bits;
    __asm__("cvt.rn.f16.f32 %0, %1;" : "=h"(bits) : "f"(value));
    return bits;
}

/* The assembler would fuse a plain product with a later sum, whatever FP_CONTRACT says. */
static float rounded_product(float a, float b)
{
    float product;
    __asm__("mul.rn.f32 %0, %1, %2;" : "=f"(product) : "f"(a), "f"(b));
    return product;
}

/* 2^x to 22 bits, or 0 where that would be subnormal. */
static float quick_exp2(float x)
{
    __asm__("ex2.approx.ftz.f32 %0, %0;" : "+f"(x));
    return x;
}

/* Ties go to even. It saturates, and a NaN is 0. */
static int nearest_int(float x)
{
    int whole;
    __asm__("cvt.rni.s32.f32 %0, %1;" : "=r"(whole) : "f"(x));
    return whole;
}

#define DP4A(types) __asm__("dp4a." types " %0, %1, %2, %0;" : "+r"(sum) : "r"(a), "r"(b))

static int dot_bytes(int a, bool a_signed, int b, bool b_signed, int sum)
{
    if (a_signed && b_signed)
        DP4A("s32.s32");
    else if (a_signed)
        DP4A("s32.u32");
    else if (b_signed)
        DP4A("u32.s32");
    else
        DP4A("u32.u32");
    return sum;
}

#define multiply_add fma

/* ---- A warp of 32 work-items, which must all take part ---- */

#define WARP 32
#define WARP_BARRIER() __asm__ volatile("bar.warp.sync -1;" ::: "memory")

/* The value of the work-item whose number differs in the bits of `span`. */
static float shuffle_xor(float value, int span)
{
    __asm__ volatile("shfl.sync.bfly.b32 %0, %0, %1, 31, -1;" : "+f"(value) : "r"(span));
    return value;
}

static uint first_in_warp(uint value)
{
    __asm__ volatile("shfl.sync.idx.b32 %0, %0, 0, 31, -1;" : "+r"(value));
    return value;
}

/* One of a work-group's 16 barriers, which so many of its work-items pass. */
#define numbered_barrier(number, items) \
    __asm__ volatile("bar.sync %0, %1;" ::"r"(number), "n"(items) : "memory")

/* ---- From Ampere on ---- */

#define local_address(pointer) ((uint)(size_t)(pointer))

static int two_halves(float low, float high)
{
    int pair;
    __asm__("cvt.rn.f16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(high), "f"(low));
    return pair;
}

/* Adds a product of 16x16 by 16x8 fp16s. Lane 4g + t holds columns 2t and 2t + 1 of row g in `low`,
 * and of row g + 8 in `high`. */
#define MMA(low, high, a0, a1, a2, a3, b0, b1)                                 \
    __asm__("mma.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32 {%0, %1, %2, %3}, " \
            "{%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"                    \
            : "+f"((low)[0]), "+f"((low)[1]), "+f"((high)[0]), "+f"((high)[1]) \
            : "r"(a0), "r"(a1), "r"(a2), "r"(a3), "r"(b0), "r"(b1))

/* Four 8x8 matrices of fp16s. Lanes 8m to 8m + 7 point to the rows of matrix m. */
#define LDMATRIX(how, to, row)                                                                  \
    __asm__ volatile("ldmatrix.sync.aligned.m8n8.x4" how ".shared.b16 {%0, %1, %2, %3}, [%4];" \
                     : "=r"((to)[0]), "=r"((to)[1]), "=r"((to)[2]), "=r"((to)[3])               \
                     : "r"(local_address(row))                                                  \
                     : "memory")
#define LOAD_MATRICES(to, row) LDMATRIX("", to, row)
#define LOAD_TRANSPOSED_MATRICES(to, row) LDMATRIX(".trans", to, row)

/* Begins a copy, or else writes zeros and reads nothing. */
static void begin_copy(local int4 *to, global const int4 *from, bool copies)
{
    __asm__ volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;" ::"r"(local_address(to)),
                     "l"(from), "r"(copies ? 16 : 0)
                     : "memory");
}

#define COMMIT_COPIES() __asm__ volatile("cp.async.commit_group;" ::: "memory")
/* Until only so many of the latest commits are unfinished. */
#define AWAIT_COPIES(left) __asm__ volatile("cp.async.wait_group %0;" ::"n"(left) : "memory")

/* ---- Hopper alone: a warpgroup of four warps multiplies tiles that lie in local memory ---- */

#define ALLOW_WGMMA() __asm__ volatile(".target sm_90a")
/* Between the writes to a tile and its multiplication. */
#define PUBLISH_TILES() __asm__ volatile("fence.proxy.async.shared::cta;" ::: "memory")
#define BEGIN_WGMMA() __asm__ volatile("wgmma.fence.sync.aligned;" ::: "memory")
#define COMMIT_WGMMA() __asm__ volatile("wgmma.commit_group.sync.aligned;" ::: "memory")
#define AWAIT_WGMMA(left) __asm__ volatile("wgmma.wait_group.sync.aligned %0;" ::"n"(left) : "memory")
/* The compiler may move no use of the value across this. */
#define PIN_REGISTER(value) __asm__ volatile("" : "+r"(value)::"memory")

/* The low half of a tile's descriptor, which counts in 16 bytes. The high half says that its rows of
 * 128 bytes are swizzled in groups of eight, 1024 bytes apart. The compiler keeps it in a uniform
 * register, where wgmma wants it, only if it knows that all of a warp agree. */
#define tile_descriptor(tile) first_in_warp(local_address(tile) >> 4 | 0x10000)

#define LIST_16 "%2,%3,%4,%5,%6,%7,%8,%9"
#define LIST_24 LIST_16 ",%10,%11,%12,%13"
#define LIST_32 LIST_24 ",%14,%15,%16,%17"
#define LIST_48 LIST_32 ",%18,%19,%20,%21,%22,%23,%24,%25"
#define LIST_64 LIST_48 ",%26,%27,%28,%29,%30,%31,%32,%33"
#define LIST_80 LIST_64 ",%34,%35,%36,%37,%38,%39,%40,%41"
#define LIST_96 LIST_80 ",%42,%43,%44,%45,%46,%47,%48,%49"
#define LIST_128 LIST_96 ",%50,%51,%52,%53,%54,%55,%56,%57,%58,%59,%60,%61,%62,%63,%64,%65"
#define LIST_192                                                                \
    LIST_128 ",%66,%67,%68,%69,%70,%71,%72,%73,%74,%75,%76,%77,%78,%79,%80,%81" \
             ",%82,%83,%84,%85,%86,%87,%88,%89,%90,%91,%92,%93,%94,%95,%96,%97"
#define LIST_256                                                                              \
    LIST_192 ",%98,%99,%100,%101,%102,%103,%104,%105,%106,%107,%108,%109,%110,%111,%112,%113" \
             ",%114,%115,%116,%117,%118,%119,%120,%121,%122,%123,%124,%125,%126,%127,%128,%129"
#define SUMS_8(s) "+r"((s)[0]), "+r"((s)[1]), "+r"((s)[2]), "+r"((s)[3])
#define SUMS_16(s) SUMS_8(s), SUMS_8(s + 4)
#define SUMS_24(s) SUMS_16(s), SUMS_8(s + 8)
#define SUMS_32(s) SUMS_16(s), SUMS_16(s + 8)
#define SUMS_48(s) SUMS_32(s), SUMS_16(s + 16)
#define SUMS_64(s) SUMS_32(s), SUMS_32(s + 16)
#define SUMS_80(s) SUMS_64(s), SUMS_16(s + 32)
#define SUMS_96(s) SUMS_64(s), SUMS_32(s + 32)
#define SUMS_128(s) SUMS_64(s), SUMS_64(s + 32)
#define SUMS_192(s) SUMS_128(s), SUMS_64(s + 64)
#define SUMS_256(s) SUMS_128(s), SUMS_128(s + 64)

#define WGMMA_AS(columns, types, switches, sums, a, b)                                          \
    do {                                                                                        \
        uint left = a;                                                                          \
        uint right = b;                                                                         \
        __asm__ volatile("{ .reg .b64 left, right; mov.b64 left, {%0, 0x40000040}; "            \
                         "mov.b64 right, {%1, 0x40000040}; "                                    \
                         "wgmma.mma_async.sync.aligned.m64n" #columns types " {" LIST_##columns \
                         "}, left, right, " switches "; }"                                      \
                         : "+r"(left), "+r"(right), SUMS_##columns(sums));                      \
    } while (0)

/* Each adds the product of 64 rows by n rows, over 32 bytes of each. Warp w holds 16 rows
 * from 16w on, as MMA does, with four ints for each 8 columns. */
#define WGMMA_F16(n, sums, a, b) WGMMA_AS(n, "k16.f32.f16.f16", "1, 1, 1, 0, 0", sums, a, b)
#define WGMMA_S8(n, sums, a, b) WGMMA_AS(n, "k32.s32.s8.s8", "1", sums, a, b)
#define WGMMA_U8(n, sums, a, b) WGMMA_AS(n, "k32.s32.u8.s8", "1", sums, a, b)

/* ---- For megakernel.cl, on Hopper ---- */

/* What follows from the result is not hoisted out of a loop, where it would hold registers. */
static uint opaque(uint value)
{
    __asm__ volatile("" : "+r"(value));
    return value;
}

/* Has one of so many parts brought to the cache that all units share. */
#define prefetch_share(start, bytes, part, parts)                                              \
    do {                                                                                       \
        const uint share = DIVIDE_UP(bytes, 128 * (parts)) * 128;                              \
        if ((part) * share < ((bytes) & ~15))                                                  \
            __asm__ volatile("cp.async.bulk.prefetch.L2.global [%0], %1;" ::"l"((start) + (part) * share), \
                             "r"(min(share, ((bytes) & ~15) - (part) * share)));               \
    } while (0)

/* After it, the work-group sees all that was written before each raising of the count. */
static void await_count(volatile global uint *count, uint least)
{
    uint seen;
    do
        __asm__ volatile("ld.acquire.gpu.global.u32 %0, [%1];" : "=r"(seen) : "l"(count) : "memory");
    while (seen < least);
}

static void raise_count(volatile global uint *count)
{
    __asm__ volatile("red.release.gpu.global.add.u32 [%0], 1;" ::"l"(count) : "memory");
}

static uint draw_in_order(volatile global uint *count)
{
    uint drawn;
    __asm__ volatile("atom.acq_rel.gpu.global.add.u32 %0, [%1], 1;" : "=r"(drawn) : "l"(count) : "memory");
    return drawn;
}
