/* One output pixel of a frame, in the float steps of the layer's definition. PLANES says where each
 * component lies, and FACTORS holds an frl_frame_channel for each channel. */
KERNEL
{
    const int index = get_global_id(0);
    if (index >= COUNT)
        return;
    const float column = (float)(index % WIDTH) + 0.5f;
    const float row = (float)(index / WIDTH) + 0.5f;
    float at[2];
    EACH (axis, 2) {
        const float3 by = convert_float3(vload3(axis, TRANSFORM_DATA)) * 0x1p-32f;
        at[axis] = rounded_product(column, by.x) + (rounded_product(row, by.y) + by.z);
    }
    const float2 spot = (float2)(at[0], at[1]);
    const bool is_inside = all(spot >= 0 && spot < convert_float2(FRAME_SIZE));

    float components[COMPONENTS];
    EACH (i, COMPONENTS) {
        const int8 plane = vload8(i, PLANES_DATA);
        const int start = plane.s0, stride = plane.s1, pitch = plane.s2;
        const int2 samples = plane.s67;
        /* Scaling by a power of two is exact, so it does not matter whether this is fused. */
        const float2 scaled = spot * convert_float2((int2)(ONE) >> plane.s45) - 0.5f * ONE;
        const int2 fixed = convert_int2(clamp(scaled, (float2)(0), convert_float2(samples - 1) * ONE));
        const int2 first = min(fixed / ONE, samples - 2);
        const int2 weight = fixed - first * ONE;
        int rows[2];
        EACH (lower, 2) {
            const int left = start + (first.y + lower) * stride + first.x * pitch;
            rows[lower] = GET(X, left) * (ONE - weight.x) + GET(X, left + pitch) * weight.x;
        }
        components[i] = (float)rows[0] +
                        rounded_product((float)(rows[1] - rows[0]), (float)weight.y * (1.0f / ONE));
    }
    EACH (channel, CHANNELS) {
        global const float *factors = FACTORS_DATA + 7 * channel;
        float sum = factors[3];
        EACH (i, COMPONENTS)
            sum += rounded_product(components[i], factors[i]);
        const float value = is_inside ? fmin(fmax(sum, factors[4]), factors[5]) : factors[6];
        PUT(Y, index * CHANNELS + channel, IS_FLOAT ? value : rint(value));
    }
}
