/* Weights and tables on the device, uploaded once for all of a network's plans. */
#include "kernel.h"

typedef struct uploaded {
    const frl_cl *cl;
    cl_mem memory;
} uploaded;

typedef struct upload {
    frl_cl_builder *builder;
    const frl_tensor *constant; /* or else `table` */
    const frl_cl_packing *packing;
    const void *table;
    size_t bytes;
} upload;

enum {
    BLOCK = 16 /* columns that are packed together, so that their rows stay in cache */
};

static inline void pack_block(const frl_cl_packing *packing, size_t columns, const char *from,
                              char *to, size_t size)
{
    const size_t together = packing->together;
    const size_t column_stride = packing->column_stride * size;
    for (size_t k = 0; k < packing->depth; k++) {
        const char *source = from + k * packing->depth_stride * size;
        char *target =
            to + (k / together * together * packing->padded_columns + k % together) * size;
        for (size_t column = 0; column < columns; column++)
            memcpy(target + column * together * size, source + column * column_stride, size);
    }
}

static size_t tap_bytes(const frl_cl_packing *packing, size_t size)
{
    return frl_round_up(packing->depth, packing->together) * packing->padded_columns * size;
}

static void pack(const frl_cl_packing *packing, const char *values, size_t size, char *packed)
{
    for (size_t i = 0; i < packing->batches * packing->taps; i++) {
        const size_t start =
            i / packing->taps * packing->batch_stride + i % packing->taps * packing->tap_stride;
        for (size_t first = 0; first < packing->columns; first += BLOCK) {
            const size_t columns = FRL_MIN(packing->columns - first, BLOCK);
            const char *from = values + (start + first * packing->column_stride) * size;
            char *to = packed + i * tap_bytes(packing, size) + first * packing->together * size;
            if (size == 4) /* a constant size makes each copy one move */
                pack_block(packing, columns, from, to, 4);
            else if (size == 2)
                pack_block(packing, columns, from, to, 2);
            else if (size == 1)
                pack_block(packing, columns, from, to, 1);
            else
                pack_block(packing, columns, from, to, 8);
        }
    }
}

/* Some drivers find the memory only when it is first used, so this writes rather than has it copied
 * at creation: a lack of it then shows while another backend can still take the layer. */
static frl_error *send(const frl_cl *cl, const void *values, size_t bytes, cl_mem *memory)
{
    FRL_TRY(frl_cl_create_memory(cl, CL_MEM_READ_ONLY, FRL_MAX(bytes, 1), NULL, memory));
    frl_error *error = bytes ? FRL_CL_CALL(cl, EnqueueWriteBuffer, cl->queue, *memory, CL_TRUE, 0,
                                           bytes, values, 0, NULL, NULL)
                             : NULL;
    if (error)
        FRL_CL_RELEASE(cl, MemObject, *memory);
    return error;
}

static frl_error *fill(void *argument, void *memory)
{
    const upload *request = argument;
    uploaded *entry = memory;
    const frl_cl *cl = entry->cl = request->builder->cl;
    const void *values = request->table;
    if (request->constant && request->bytes)
        FRL_TRY(frl_workload_constant(request->builder->workload, request->constant, &values));
    if (!request->packing || !request->bytes)
        return send(cl, values, request->bytes, &entry->memory);

    char *packed = frl_context_allocate(cl->services, request->bytes);
    if (!packed)
        return frl_out_of_memory();
    pack(request->packing, values, frl_cl_element_size(request->constant), packed);
    frl_error *error = send(cl, packed, request->bytes, &entry->memory);
    frl_context_release(cl->services, packed);
    return error;
}

static void destroy(void *memory)
{
    const uploaded *entry = memory;
    FRL_CL_RELEASE(entry->cl, MemObject, entry->memory);
}

static cl_mem share(upload *request, const void *key, size_t key_bytes)
{
    frl_cl_builder *builder = request->builder;
    const frl_shared shared = {sizeof shared, key,     key_bytes, sizeof(uploaded),
                               fill,          request, destroy};
    const void *entry = NULL;
    if (!builder->error)
        frl_cl_fail(builder, frl_workload_share(builder->workload, &shared, &entry));
    return entry ? ((const uploaded *)entry)->memory : NULL;
}

cl_mem frl_cl_upload(frl_cl_builder *builder, const frl_tensor *constant,
                     const frl_cl_packing *packing)
{
    upload request = {builder, constant, packing, .bytes = frl_tensor_bytes(constant)};
    if (packing)
        request.bytes =
            packing->batches * packing->taps * tap_bytes(packing, frl_cl_element_size(constant));
    /* A table's key ends in a zero, and this in a one. */
    char key[sizeof(uint64_t) + sizeof *packing + 1] = {0};
    key[sizeof key - 1] = 1;
    memcpy(key, &(uint64_t){frl_tensor_key(constant)}, sizeof(uint64_t));
    if (packing)
        memcpy(key + sizeof(uint64_t), packing, sizeof *packing);
    return share(&request, key, sizeof key);
}

void *frl_cl_new_table(frl_cl_builder *builder, size_t bytes)
{
    void *table = frl_context_allocate(builder->cl->services, bytes + 1);
    if (!table)
        frl_cl_fail(builder, frl_out_of_memory());
    return table;
}

void frl_cl_table(frl_cl_builder *builder, const char *name, frl_type type, void *table,
                  size_t bytes)
{
    upload request = {builder, .table = table, .bytes = bytes};
    frl_cl_memory(builder, name, share(&request, table, bytes + 1), type);
    frl_context_release(builder->cl->services, table);
}
