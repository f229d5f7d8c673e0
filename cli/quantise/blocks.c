#include "quantise/blocks.h"

#include <float.h>
#include <math.h>
#include <string.h>

enum {
    MOST_NIBBLE = 15,
    SHRINKINGS = 8,
};

#define SHRINKING 0.025F

typedef struct grid {
    float scale;
    int zero_point, most;
} grid;

/* Scales are bfloat16, which has the range of any weight. */
static float storable(float scale)
{
    uint32_t bits;
    scale = fmaxf(scale, FLT_MIN);
    memcpy(&bits, &scale, sizeof bits);
    bits = (bits + 0x8000) & 0xffff0000;
    memcpy(&scale, &bits, sizeof scale);
    return scale;
}

static inline int field_of(float weight, grid by)
{
    const float place = weight / by.scale + ((float)by.zero_point + 0.5F);
    const float above = place > 0 ? place : 0;
    return (int)(above < (float)by.most ? above : (float)by.most);
}

/* Large weights count for more, since they tend to meet the inputs that matter. Also gives the
 * scale that would suit these fields best. */
static float loss_on(const float *weights, size_t count, float typical, grid by, float *fitted)
{
    float loss = 0;
    float along = 0;
    float squares = FLT_MIN;
    for (size_t i = 0; i < count; i++) {
        const float steps = (float)(field_of(weights[i], by) - by.zero_point);
        const float exact = weights[i] / by.scale;
        const float importance = 1 + fabsf(weights[i]) / typical;
        loss += importance * (steps - exact) * (steps - exact);
        along += importance * steps * exact;
        squares += importance * steps * steps;
    }
    *fitted = by.scale * (along / squares);
    return loss * (by.scale / typical) * (by.scale / typical);
}

static grid choose_grid(const float *weights, size_t count, size_t bits)
{
    float least = 0;
    float most = 0;
    float sizes = 0;
    for (size_t i = 0; i < count; i++) {
        least = weights[i] < least ? weights[i] : least;
        most = weights[i] > most ? weights[i] : most;
        sizes += fabsf(weights[i]) / (float)count;
    }
    if (bits == 8)
        return (grid){storable(fmaxf(most, -least) / (INT8_MAX - 0.5F)), -INT8_MIN, UINT8_MAX};
    const float whole = most / MOST_NIBBLE - least / MOST_NIBBLE;
    const int zero_point = whole > 0 ? (int)lrintf(-least / whole) : 0;
    grid best = {storable(whole), zero_point, MOST_NIBBLE};
    float lowest = INFINITY;
    float best_fit = best.scale;
    for (int i = -1; i <= SHRINKINGS && sizes > 0; i++) {
        const float scale = i < SHRINKINGS ? whole * (1 - SHRINKING * (float)i) : best_fit;
        const grid tried = {storable(scale), zero_point, MOST_NIBBLE};
        float fitted = 0;
        const float loss = loss_on(weights, count, sizes, tried, &fitted);
        if (loss < lowest) {
            lowest = loss;
            best = tried;
            best_fit = fitted;
        }
    }
    return best;
}

static void put_field(const array *fields, size_t row, size_t index, size_t bits, int field)
{
    uint8_t *bytes = (uint8_t *)fields->data + row * (size_t)fields->dims[1];
    bytes[index * bits / 8] |= (uint8_t)(field << index * bits % 8);
}

frl_error *round_to_blocks(const array *rows, size_t bits, size_t block, block_matrix *matrix,
                           double *loss)
{
    const int64_t count = rows->dims[0];
    const size_t depth = (size_t)rows->dims[1];
    const size_t blocks = (depth + block - 1) / block;
    *matrix = (block_matrix){
        {FRL_UINT8, 2, {count, (int64_t)(blocks * block * bits / 8)}},
        {FRL_BFLOAT16, 2, {count, (int64_t)blocks}},
        {FRL_UINT8, 2, {count, (int64_t)(blocks + 1) / 2}},
    };
    TRY(array_allocate(&matrix->values));
    TRY(array_allocate(&matrix->scales));
    TRY(bits == 8 ? NULL : array_allocate(&matrix->zero_points));
    for (size_t i = 0; i < (size_t)count * blocks; i++) {
        const size_t row = i / blocks;
        const size_t first = i % blocks * block;
        const size_t length = depth - first < block ? depth - first : block;
        const float *weights = (const float *)rows->data + row * depth + first;
        const grid by = choose_grid(weights, length, bits);
        frl_store_float(matrix->scales.data, FRL_BFLOAT16, i, by.scale);
        if (bits != 8)
            put_field(&matrix->zero_points, row, i % blocks, bits, by.zero_point);
        for (size_t k = 0; k < length; k++) {
            const int field = field_of(weights[k], by);
            const double error = (double)(field - by.zero_point) * by.scale - weights[k];
            put_field(&matrix->values, row, first + k, bits, field);
            *loss += error * error;
        }
    }
    return NULL;
}
