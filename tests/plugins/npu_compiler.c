/* Compiles a part into a program. The option npu.shape_blind plants a vendor's likely mistake: a
 * key for the program that leaves out the shapes. */
#include <string.h>

#include "npu.h"
#include "numerics/checked.h"
#include "support/hash.h"

typedef struct compilation {
    const npu_device *device;
    frl_part *part;
    size_t count;
    const frl_layer **layers;
} compilation;

static size_t table_bytes(const compilation *self)
{
    return sizeof(npu_program) + self->count * sizeof((npu_program *)NULL)->members[0];
}

static void place_outputs(const compilation *self, npu_program *program)
{
    for (size_t i = 0; i < self->count; i++) {
        const size_t bytes = npu_tensor_bytes(frl_layer_output(self->layers[i], 0));
        program->members[i].output = program->scratch_bytes;
        program->members[i].output_bytes = bytes;
        program->scratch_bytes += frl_round_up(bytes, NPU_ALIGNMENT);
    }
}

#if FRL_BACKEND_ABI >= 2
static const frl_tensor *constant_at(const compilation *self, size_t operand)
{
    const frl_tensor *input = frl_layer_input(self->layers[operand / 3], operand % 3);
    return input && frl_tensor_is_constant(input) ? input : NULL;
}

static frl_error *write_program(void *argument, frl_blob *blob)
{
    const compilation *self = argument;
    FRL_TRY(npu_fault(self->device, "compile", NULL));
    frl_context_log(self->device->context, FRL_LOG_DEBUG, "compiling %zu layers", self->count);
    size_t bytes = table_bytes(self);
    for (size_t i = 0; i < 3 * self->count; i++)
        bytes += constant_at(self, i) ? frl_tensor_bytes(constant_at(self, i)) : 0;
    npu_program *program = frl_blob_allocate(blob, bytes);
    if (!program)
        return frl_out_of_memory();
    place_outputs(self, program);

    size_t offset = table_bytes(self);
    for (size_t i = 0; i < 3 * self->count; i++) {
        const frl_tensor *constant = constant_at(self, i);
        const void *values = NULL;
        if (!constant)
            continue;
        FRL_TRY(frl_part_constant(self->part, constant, &values));
        memcpy((char *)program + offset, values, frl_tensor_bytes(constant));
        program->members[i / 3].constants[i % 3] = offset;
        offset += frl_tensor_bytes(constant);
    }
    return NULL;
}

static uint64_t key_of(const compilation *self)
{
    if (!frl_context_option(self->device->context, "shape_blind"))
        return frl_part_key(self->part);
    uint64_t key = 0;
    for (size_t i = 0; i < self->count; i++)
        key = frl_hash_word(key, frl_layer_key(self->layers[i]));
    return key;
}

static frl_error *substitute(compilation *self)
{
    const uint64_t key = key_of(self);
    const frl_shared shared = {sizeof shared,    &key,
                               sizeof key,       .argument = self,
                               .persists = true, .compile = write_program};
    const void *program = NULL;
    FRL_TRY(frl_part_share(self->part, &shared, &program));
    return frl_part_substitute(self->part, "program", self->count, self->layers, (void *)program,
                               NULL);
}
#else
/* The context to release it to lies before it. */
static void destroy_program(void *program)
{
    frl_context **start = (frl_context **)program - 1;
    frl_context_release(*start, (void *)start);
}

static frl_error *substitute(compilation *self)
{
    void *memory = NULL;
    frl_error *error = npu_allocate(self->device, sizeof(void *) + table_bytes(self), &memory);
    if (error)
        return error;
    frl_context **start = (frl_context **)memory;
    *start = self->device->context;
    npu_program *program = (npu_program *)(start + 1);
    place_outputs(self, program);
    return frl_part_substitute(self->part, "program", self->count, self->layers, program,
                               destroy_program);
}
#endif

frl_error *npu_compile(const npu_device *device, frl_part *part)
{
    const size_t count = frl_part_layer_count(part);
    void *layers = NULL;
    frl_error *error = npu_allocate(device, count * sizeof(void *), &layers);
    if (error)
        return error;
    compilation self = {device, part, count, (const frl_layer **)layers};
    for (size_t i = 0; i < count; i++)
        self.layers[i] = frl_part_layer(part, i);
    error = substitute(&self);
    frl_context_release(device->context, layers);
    return error;
}
