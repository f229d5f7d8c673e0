/* Matrix products. One constant matrix is packed once; any other is packed by the tasks. */
#include "backends/cpu/product/product.h"

enum {
    /* A transposed input is slow to read, so with more columns it pays to transpose it once. */
    MOST_TRANSPOSED_COLUMNS = 16,
    LEAST_PAIRED_WEIGHTS = 64 * 1024,
    MOST_MEAN_PAIRED_WEIGHT = 18,
    SEARCHED_AT_ONCE = 1024, /* a loop of constant length is vectorised */
};

static bool packs_once(const frl_layer *layer)
{
    const frl_tensor *a = frl_layer_input(layer, 0);
    const frl_tensor *b = frl_layer_input(layer, 1);
    const bool rows_are_even = !frl_layer_int(layer, FRL_ATTR_TRANSPOSE_A) ||
                               frl_cpu_extent(a, 0, frl_tensor_rank(a) - 2) == 1;
    return frl_tensor_is_constant(b) && frl_cpu_extent(b, 0, frl_tensor_rank(b) - 2) == 1 &&
           rows_are_even;
}

static bool supports(const frl_cpu *cpu, const frl_layer *layer, frl_reason *reason)
{
    const int rank = frl_tensor_rank(frl_layer_input(layer, 1));
    const bool is_narrow = frl_cpu_dim(frl_layer_output(layer, 0), -1) <= MOST_TRANSPOSED_COLUMNS;
    if (frl_layer_int(layer, FRL_ATTR_TRANSPOSE_A) &&
        !(frl_cpu_is_f32(frl_layer_input(layer, 0)) && is_narrow))
        return frl_refuse(reason, "it is better off with the first matrix transposed beforehand");
    return frl_cpu_check_weighted(
        layer, rank - (frl_layer_int(layer, FRL_ATTR_TRANSPOSE_B) ? 2 : 1), reason);
}

static void needs(const frl_layer *whole, frl_needs *needs)
{
    if (packs_once(frl_cpu_member(whole, 0)))
        frl_cpu_weighted_needs(whole, needs);
}

static frl_error *describe_batches(frl_cpu_build *build, frl_cpu_product *product)
{
    frl_cpu_space *space = frl_cpu_allocate(build, 1, sizeof *space);
    if (!space)
        return frl_out_of_memory();
    *space = frl_cpu_space_of(frl_layer_output(build->layer, 0));
    frl_cpu_space_add(space, frl_layer_input(build->layer, 0));
    frl_cpu_space_add(space, frl_layer_input(build->layer, 1));
    product->batches = space;
    product->images = frl_cpu_space_planes(space);
    return NULL;
}

typedef struct weight_search {
    frl_workload *workload;
    const frl_tensor *bytes;
    bool may_pair;
} weight_search;

/* If so, few steps could overflow, and byte_pairs.h is quicker still. */
static bool are_mostly_small(const uint8_t *weights, size_t count, uint8_t middle)
{
    size_t total = 0;
    for (size_t i = 0; i < SEARCHED_AT_ONCE; i++) {
        const int8_t weight = (int8_t)(weights[i * (count / SEARCHED_AT_ONCE - 1)] - middle);
        total += (size_t)(weight < 0 ? -weight : weight);
    }
    return total <= (size_t)MOST_MEAN_PAIRED_WEIGHT * SEARCHED_AT_ONCE;
}

static frl_error *find_if_7_bit(void *argument, void *answer)
{
    const weight_search *search = argument;
    const size_t count = frl_tensor_count(search->bytes);
    const uint8_t least =
        (frl_tensor_type(search->bytes) == FRL_INT8 ? 256 : 128) - FRL_CPU_MOST_7_BIT;
    const void *values = NULL;
    FRL_TRY(frl_workload_constant(search->workload, search->bytes, &values));
    const uint8_t *weights = values;
    uint8_t furthest = 0;
    size_t at = 0;
    for (; at + SEARCHED_AT_ONCE <= count && furthest <= 2 * FRL_CPU_MOST_7_BIT;
         at += SEARCHED_AT_ONCE)
        for (size_t i = 0; i < SEARCHED_AT_ONCE; i++)
            furthest = FRL_MAX(furthest, (uint8_t)(weights[at + i] - least));
    for (; at < count && furthest <= 2 * FRL_CPU_MOST_7_BIT; at++)
        furthest = FRL_MAX(furthest, (uint8_t)(weights[at] - least));
    *(bool *)answer = furthest <= 2 * FRL_CPU_MOST_7_BIT &&
                      !(search->may_pair &&
                        are_mostly_small(weights, count, (uint8_t)(least + FRL_CPU_MOST_7_BIT)));
    return NULL;
}

/* Quantisers keep weights to 7 bits on request, as with ONNX Runtime's `reduce_range`. The answer
 * is shared as packed weights are, since a later plan may not have the values. */
static frl_error *choose_integer_kernels(frl_cpu_build *build)
{
    const frl_tensor *weights = frl_layer_input(build->layer, 1);
    if (!build->cpu->for_7_bit || !packs_once(build->layer))
        return NULL;
    if (frl_cpu_scope_of(build->cpu, build->layer))
        weights = frl_tensor_quantised_source(weights);
    if (!weights || !frl_cpu_is_q8(weights))
        return NULL;
    const bool may_pair =
        frl_tensor_count(weights) >= LEAST_PAIRED_WEIGHTS &&
        ((const frl_cpu_product *)build->step)->channels % FRL_CPU_PAIRED_STEP == 0;
    const uint64_t key[] = {frl_tensor_key(weights), FRL_CPU_MOST_7_BIT, may_pair};
    const frl_shared shared = {
        .size = sizeof shared,
        .key = key,
        .key_bytes = sizeof key,
        .bytes = sizeof(bool),
        .fill = find_if_7_bit,
        .argument = &(weight_search){build->workload, weights, may_pair},
        .persists = true,
        .serves_every_shape = true,
    };
    const void *answer = NULL;
    FRL_TRY(frl_workload_share(build->workload, &shared, &answer));
    if (*(const bool *)answer)
        build->cpu = build->step->cpu = build->cpu->for_7_bit;
    return NULL;
}

static frl_error *create(frl_cpu_build *build, const char **kernel)
{
    frl_cpu_product *product = (frl_cpu_product *)build->step;
    const frl_tensor *a = frl_layer_input(build->layer, 0);
    const frl_tensor *b = frl_layer_input(build->layer, 1);
    const frl_tensor *y = frl_layer_output(build->layer, 0);
    const bool transpose_a = frl_layer_int(build->layer, FRL_ATTR_TRANSPOSE_A);
    const bool is_packed = packs_once(build->layer);
    product->images = product->groups = 1;
    product->channels = frl_cpu_dim(a, transpose_a ? -2 : -1);
    product->columns = frl_cpu_dim(y, -1);
    if (!is_packed)
        FRL_TRY(describe_batches(build, product));
    const size_t rows = frl_tensor_count(y) / product->columns / product->images;
    product->down = (frl_cpu_axis){1, 1, 1, 1, 1, 0};
    product->across = (frl_cpu_axis){rows, rows, 1, 1, 1, 0};
    product->pixel_stride = transpose_a ? sizeof(float) : frl_cpu_row_stride(a);
    product->channel_stride = transpose_a ? frl_cpu_row_stride(a) : 0;
    const size_t b_row =
        is_packed ? frl_cpu_dim(b, -1) : frl_cpu_row_stride(b) / frl_cpu_element_bytes(b);
    product->matrix = frl_layer_int(build->layer, FRL_ATTR_TRANSPOSE_B)
                          ? (frl_cpu_matrix){.column_step = b_row, .depth_step = 1}
                          : (frl_cpu_matrix){.column_step = 1, .depth_step = b_row};
    *kernel = is_packed ? "matmul" : "matmul with packing";
    FRL_TRY(choose_integer_kernels(build));
    FRL_TRY(frl_cpu_product_plan(build, product));
    if (product->matrix.format == FRL_CPU_BLOCKS)
        *kernel = "matmul by blocks";
    if (product->scope)
        *kernel = "dynamic int8 matmul";
    return NULL;
}

const frl_cpu_op frl_cpu_matmul_op = {supports, needs, create, sizeof(frl_cpu_product), true};
