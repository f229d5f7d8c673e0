/* Clears a bit of `faults` for each part of the arithmetic that is right. They are all set at first,
 * so that `one` is 1 though the compiler cannot know it. The bits are in the order of self_test.c.
 */
#define CHECK(bit, is_right) wrong |= (is_right) ? 0 : 1 << (bit)

kernel void self_test(global int *faults)
{
    local float shared[SELF_TEST_GROUP];
    const int one = *faults >> 30 & 1;
    const float unit = one;
    int wrong = 0;

    const float above = unit + 0x1p-12f;
    CHECK(0, unit + 0x1.8p-24f == 1 + 0x1p-23f && (float)(one * 0x1000003L) == 0x1000004 &&
                 rounded_product(above, above) - 1 == 0x1p-11f);
    CHECK(1, real_div(unit, 3) == 0x1.555556p-2f && real_div(21 * unit, 7) == 3 &&
                 real_sqrt(49 * unit) == 7);
    CHECK(2, to_half(unit + 0x3p-11f) == 0x3c02 && from_half(one) == 0x1p-24f &&
                 to_half(7e4f * unit) == 0x7c00);
    CHECK(3, rescale(5 * one, ROUNDING_FLOAT, as_int(0.5f), 0) == 2 &&
                 narrow_rescale(-7 * one, as_int(0.5f)) == -4 &&
                 rescale(-1000003 * one, ROUNDING_DOUBLE, 1518500250, 38) == -5524 &&
                 whole_sign(-one) == -1 && whole_mod(-7L * one, 3) == 2);
    CHECK(4, exp(-INFINITY * unit) == 0 && isnan(real_max(NAN * unit, 1)) &&
                 fabs(exp(unit) - M_E_F) < 1e-5f);

    float sum = get_local_id(0) * unit;
    FOLD_ACROSS(sum, real_add, shared, 1, SELF_TEST_GROUP);
    CHECK(5, sum == SELF_TEST_GROUP * (SELF_TEST_GROUP - 1) / 2);

    const int a = (int)0x80ff7f01 * one;
    const int b = (int)0xfe80037f * one;
    CHECK(6, dot_bytes(a, true, b, true, 1) == 893 && dot_bytes(a, false, b, false, 1) == 65661 &&
                 dot_bytes(a, true, b, false, 1) == -32131 &&
                 dot_bytes(a, false, b, true, 1) == -32387);
#if HALVES
    const float4 wide = convert_float4(mad((half4)unit, (half4)(2, 3, 0x1p-20f, 6e4f),
                                           (half4)(1, -4, 0, 6e4f)));
    CHECK(7, all(wide == (float4)(3, -1, 0x1p-20f, INFINITY)));
#endif
#if WARPGROUPS
    /* Ones by ones, from beyond the 48 KiB of local memory that the driver owns up to. */
    ALLOW_WGMMA();
    local int4 memory[14000];
    local int4 *tile = memory + 13000 + (-local_address(memory + 13000) & 1023) / 16;
    for (int i = get_local_id(0); i < 512; i += SELF_TEST_GROUP)
        tile[i] = (int4)(0x01010101 * one);
    PUBLISH_TILES();
    barrier(CLK_LOCAL_MEM_FENCE);
    int sums[8] = {0};
    const uint ones = tile_descriptor(tile);
    BEGIN_WGMMA();
    WGMMA_S8(16, sums, ones, ones);
    COMMIT_WGMMA();
    AWAIT_WGMMA(0);
    PIN_REGISTER(sums[7]);
    CHECK(8, sums[7] == 32);
#endif
    barrier(CLK_GLOBAL_MEM_FENCE);
    if (get_local_id(0) == 0)
        *faults = wrong;
}
