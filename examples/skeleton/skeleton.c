/* A backend to copy. It runs float32 convolutions of 1x1 and additions, fuses the two, and leaves
 * all else to the next backend in the list. docs/backends.md walks through it. */
#include <ferrule/backend.h>

#include <math.h>
#include <string.h>

/* ---- 1. Say which layers it takes ---- */

static bool same_shape(const frl_tensor *a, const frl_tensor *b)
{
    return frl_tensor_rank(a) == frl_tensor_rank(b) &&
           !memcmp(frl_tensor_dims(a), frl_tensor_dims(b),
                   (size_t)frl_tensor_rank(a) * sizeof(int64_t));
}

static bool all_equal(const frl_layer *layer, frl_attr attr, int64_t value)
{
    size_t count = 0;
    const int64_t *values = frl_layer_ints(layer, attr, &count);
    while (count > 0 && values[count - 1] == value)
        count--;
    return count == 0;
}

static bool supports(void *state, const frl_layer *layer, frl_reason *reason)
{
    (void)state;
    const frl_tensor *x = frl_layer_input(layer, 0);
    const frl_tensor *second = frl_layer_input(layer, 1);
    bool adds = frl_layer_op(layer) == FRL_OP_BINARY &&
                frl_layer_int(layer, FRL_ATTR_FUNCTION) == FRL_FN_ADD;
    if (!adds && frl_layer_op(layer) != FRL_OP_CONV)
        return frl_refuse(reason, "it only convolves and adds");
    if (frl_tensor_type(x) != FRL_FLOAT32)
        return frl_refuse(reason, "it takes float32, not %s", frl_type_name(frl_tensor_type(x)));
    if (adds)
        return same_shape(x, second) || frl_refuse(reason, "it does not broadcast");

    const int64_t *filter = frl_tensor_dims(second);
    if (frl_tensor_rank(x) != 4 || filter[1] != 1 || filter[2] != 1 ||
        !all_equal(layer, FRL_ATTR_STRIDES, 1) || !all_equal(layer, FRL_ATTR_PADS, 0) ||
        !all_equal(layer, FRL_ATTR_GROUPS, 1))
        return frl_refuse(reason, "its convolutions are 1x1, with no strides, padding or groups");
    return true;
}

/* ---- 2. Optionally, fuse some of them ---- */

static frl_error *rewrite(void *state, frl_part *part)
{
    const char *fuse = frl_context_option(state, "fuse");
    for (size_t i = 0; i < frl_part_layer_count(part) && !(fuse && !strcmp(fuse, "0")); i++) {
        const frl_layer *conv = frl_part_layer(part, i);
        const frl_tensor *result = frl_layer_output(conv, 0);
        const frl_layer *add = frl_tensor_user(result, 0);
        if (frl_layer_op(conv) != FRL_OP_CONV || frl_tensor_use_count(result) != 1 ||
            !frl_part_contains(part, add) || frl_layer_op(add) != FRL_OP_BINARY)
            continue;
        frl_error *error =
            frl_part_substitute(part, "conv_add", 2, (const frl_layer *[]){conv, add}, NULL, NULL);
        if (error)
            return error;
    }
    return NULL;
}

/* ---- 3. Run them ---- */

typedef struct range {
    float min, max;
} range;

/* All that a run needs to know, worked out once. Operands are named by their place in the call, or
 * by -1 if there is none. So a convolution alone adds nothing, and an addition has no depth. */
typedef struct job {
    size_t count;
    size_t columns;
    size_t depth;
    int x, filter, bias, addends[2];
    range after_conv, after_add;
} job;

static float read_or_zero(const frl_call *call, int operand, size_t index)
{
    return operand < 0 ? 0 : ((const float *)call->inputs[operand])[index];
}

static float clamp(float value, range within)
{
    value = value < within.min ? within.min : value;
    return value > within.max ? within.max : value;
}

static frl_error *run(const frl_call *call)
{
    const job *work = call->data;
    float *output = call->outputs[0];
    for (size_t i = 0; i < work->count; i++) {
        size_t row = i / work->columns;
        size_t column = i % work->columns;
        float sum = read_or_zero(call, work->bias, column);
        for (size_t k = 0; k < work->depth; k++)
            sum += read_or_zero(call, work->x, row * work->depth + k) *
                   read_or_zero(call, work->filter, column * work->depth + k);
        sum = clamp(sum, work->after_conv);
        sum += read_or_zero(call, work->addends[0], i) + read_or_zero(call, work->addends[1], i);
        output[i] = clamp(sum, work->after_add);
    }
    return NULL;
}

/* Where a member's input is among those of the whole layer; -1 if it is omitted or lies inside. */
static int place_of(const frl_layer *layer, const frl_layer *member, size_t input)
{
    for (size_t i = 0; frl_layer_input(member, input) && i < frl_layer_input_count(layer); i++) {
        if (frl_layer_input(layer, i) == frl_layer_input(member, input))
            return (int)i;
    }
    return -1;
}

static void describe(job *work, const frl_layer *layer, const frl_layer *member)
{
    range within = {(float)frl_layer_float(member, FRL_ATTR_MIN),
                    (float)frl_layer_float(member, FRL_ATTR_MAX)};
    if (frl_layer_op(member) == FRL_OP_BINARY) {
        work->addends[0] = place_of(layer, member, 0);
        work->addends[1] = place_of(layer, member, 1);
        work->after_add = within;
        return;
    }
    const int64_t *filter = frl_tensor_dims(frl_layer_input(member, 1));
    work->columns = (size_t)filter[0];
    work->depth = (size_t)filter[3];
    work->x = place_of(layer, member, 0);
    work->filter = place_of(layer, member, 1);
    work->bias = place_of(layer, member, 2);
    work->after_conv = within;
}

static frl_error *create(void *state, const frl_layer *layer, frl_workload *workload)
{
    (void)state;
    job *work = frl_workload_allocate(workload, sizeof *work);
    if (!work)
        return frl_error_create(FRL_ERROR_MEMORY, "out of memory");
    *work = (job){
        .count = frl_tensor_count(frl_layer_output(layer, 0)),
        .columns = 1,
        .bias = -1,
        .addends = {-1, -1},
        .after_conv = {-INFINITY, INFINITY},
        .after_add = {-INFINITY, INFINITY},
    };
    bool fused = frl_layer_op(layer) == FRL_OP_FUSED;
    if (!fused)
        describe(work, layer, layer);
    for (size_t i = 0; i < frl_layer_member_count(layer); i++)
        describe(work, layer, frl_layer_member(layer, i));
    frl_workload_set_run(workload, fused ? "conv_add" : "single", run, work);
    return NULL;
}

/* ---- 4. Hand it to the library ---- */

const frl_backend *frl_plugin_backend(uint32_t library_abi)
{
    static const char *const option_keys[] = {"fuse", NULL};
    static const frl_backend backend = {
        .size = sizeof backend,
        .abi_version = FRL_BACKEND_ABI,
        .layer_version = 1,
        .name = "skeleton",
        .description = "an example to copy",
        .option_keys = option_keys,
        .supports = supports,
        .rewrite = rewrite,
        .create = create,
    };
    return library_abi >= FRL_BACKEND_ABI ? &backend : NULL;
}
