/* Weights and tables on the device, uploaded once for all of a network's plans. */
#include "kernel.h"

typedef struct uploaded {
    const frl_cl *cl;
    frl_cl_buffer buffer;
} uploaded;

typedef struct upload {
    frl_cl_builder *builder;
    const frl_tensor *constant; /* or else `table` */
    const frl_cl_packing *packing;
    const void *table;
    size_t bytes;
    bool sums_columns;
} upload;

enum {
    BLOCK = 16, /* columns that are packed together, so that their rows stay in cache */
    /* Packed and sent at once. Fresh pages for a whole constant would cost more than the packing.
     */
    PIECE_BYTES = 256 * 1024,
    PREFETCHED = 512,
    /* A megakernel's launch pays for each of its buffers, so small constants share them. */
    SLAB_BYTES = 4 << 20,
    MOST_IN_SLAB = SLAB_BYTES / 4,
    SLAB_ALIGNMENT = 256,
};

/* The bytes of one step along the depth, for all the columns. */
static size_t line_bytes(const frl_cl_packing *packing, size_t size)
{
    return packing->together * packing->padded_columns * size;
}

static size_t line_count(const frl_cl_packing *packing)
{
    return packing->batches * packing->taps * frl_divide_up(packing->depth, packing->together);
}

static inline void pack_block(const frl_cl_packing *packing, size_t columns, size_t depth,
                              const char *from, char *to, size_t size)
{
    const size_t apart = packing->together * size;
    const size_t column_stride = packing->column_stride * size;
    for (size_t k = 0; k < depth; k++, from += packing->depth_stride * size, to += size) {
        for (size_t column = 0; column < columns; column++)
            memcpy(to + column * apart, from + column * column_stride, size);
    }
}

/* Lines that all lie in one tap, the first of them starting at `values` and `depth` from its end.
 */
static void pack_lines(const frl_cl_packing *packing, const char *values, size_t size, size_t depth,
                       size_t lines, char *packed)
{
    const size_t together = packing->together;
    for (size_t first = 0; first < packing->columns; first += BLOCK) {
        const size_t columns = FRL_MIN(packing->columns - first, BLOCK);
        const char *from = values + first * packing->column_stride * size;
        char *to = packed + first * together * size;
        /* Runs as short as these defeat the processor's own prefetching. */
        for (size_t next = BLOCK;
             packing->depth_stride == 1 && next < 2 * BLOCK && first + next < packing->columns;
             next++) {
            for (size_t at = 0; at < FRL_MIN(lines * together * size, PREFETCHED);
                 at += FRL_CACHE_LINE)
                __builtin_prefetch(from + next * packing->column_stride * size + at);
        }
        for (size_t k = 0; k < lines * together; k += together) {
            const size_t count = FRL_MIN(depth - k, together);
            if (size == 4) /* a constant size makes each copy one move */
                pack_block(packing, columns, count, from, to, 4);
            else if (size == 2)
                pack_block(packing, columns, count, from, to, 2);
            else if (size == 1)
                pack_block(packing, columns, count, from, to, 1);
            else
                pack_block(packing, columns, count, from, to, 8);
            from += together * packing->depth_stride * size;
            to += line_bytes(packing, size);
        }
    }
}

static void pack(const frl_cl_packing *packing, const char *values, size_t size, size_t line,
                 size_t end, char *packed)
{
    const size_t in_tap = frl_divide_up(packing->depth, packing->together);
    while (line < end) {
        const size_t tap = line / in_tap;
        const size_t k = line % in_tap * packing->together;
        const size_t lines = FRL_MIN(end, (tap + 1) * in_tap) - line;
        const size_t start = tap / packing->taps * packing->batch_stride +
                             tap % packing->taps * packing->tap_stride + k * packing->depth_stride;
        pack_lines(packing, values + start * size, size, packing->depth - k, lines, packed);
        packed += lines * line_bytes(packing, size);
        line += lines;
    }
}

static frl_error *send(const frl_cl *cl, const frl_cl_buffer *to, size_t offset, size_t bytes,
                       const void *values)
{
    return FRL_CL_CALL(cl, EnqueueWriteBuffer, cl->queue, to->memory, CL_TRUE, to->offset + offset,
                       bytes, values, 0, NULL, NULL);
}

static frl_error *send_packed(const upload *request, const void *values, const frl_cl_buffer *to)
{
    const frl_cl *cl = request->builder->cl;
    const size_t size = frl_cl_element_size(request->constant);
    const size_t bytes = line_bytes(request->packing, size);
    const size_t count = line_count(request->packing);
    const size_t at_once = FRL_MIN(frl_divide_up(PIECE_BYTES, bytes), count);
    char *piece = frl_context_allocate(cl->services, at_once * bytes);
    frl_error *error = piece ? NULL : frl_out_of_memory();
    for (size_t line = 0; line < count && !error; line += at_once) {
        const size_t end = FRL_MIN(line + at_once, count);
        if (line && request->packing->depth % request->packing->together)
            memset(piece, 0, at_once * bytes);
        pack(request->packing, values, size, line, end, piece);
        error = send(cl, to, line * bytes, (end - line) * bytes, piece);
    }
    frl_context_release(cl->services, piece);
    return error;
}

static frl_error *send_column_sums(const upload *request, const int8_t *values,
                                   const frl_cl_buffer *to)
{
    const frl_cl *cl = request->builder->cl;
    const frl_cl_packing *packing = request->packing;
    int32_t *sums = frl_context_allocate(cl->services, request->bytes);
    if (!sums)
        return frl_out_of_memory();
    for (size_t i = 0; i < packing->batches * packing->columns; i++) {
        const int8_t *column = values + i / packing->columns * packing->batch_stride +
                               i % packing->columns * packing->column_stride;
        for (size_t tap = 0; tap < packing->taps; tap++) {
            for (size_t k = 0; k < packing->depth; k++)
                sums[i] += column[tap * packing->tap_stride + k * packing->depth_stride];
        }
    }
    frl_error *error = send(cl, to, 0, request->bytes, sums);
    frl_context_release(cl->services, sums);
    return error;
}

/* A slab goes when the last of its constants does, and a later one has taken its place. */
static frl_error *take_from_slab(frl_cl *cl, frl_cl_buffer *buffer)
{
    if (!cl->slab.memory || cl->slab.bytes + buffer->bytes > SLAB_BYTES) {
        FRL_CL_RELEASE(cl, MemObject, cl->slab.memory);
        cl->slab = (frl_cl_spare){0};
        FRL_TRY(frl_cl_create_memory(cl, CL_MEM_READ_ONLY, SLAB_BYTES, NULL, &cl->slab.memory));
    }
    FRL_TRY(FRL_CL_CALL(cl, RetainMemObject, cl->slab.memory));
    buffer->memory = cl->slab.memory;
    buffer->offset = cl->slab.bytes;
    cl->slab.bytes += frl_round_up(buffer->bytes, SLAB_ALIGNMENT);
    return NULL;
}

static frl_error *find_room(frl_cl *cl, frl_cl_buffer *buffer)
{
    if (!cl->has_megakernels || buffer->bytes > MOST_IN_SLAB)
        return frl_cl_create_memory(cl, CL_MEM_READ_ONLY, FRL_MAX(buffer->bytes, 1), NULL,
                                    &buffer->memory);
    pthread_mutex_lock(&cl->queue_lock);
    frl_error *error = take_from_slab(cl, buffer);
    pthread_mutex_unlock(&cl->queue_lock);
    return error;
}

/* Some drivers find the memory only when it is first used, so this writes rather than has it copied
 * at creation: a lack of it then shows while another backend can still take the layer. */
static frl_error *fill(void *argument, void *memory)
{
    const upload *request = argument;
    frl_cl *cl = request->builder->cl;
    uploaded *entry = memory;
    *entry = (uploaded){cl, {.bytes = request->bytes}};
    const void *values = request->table;
    if (request->constant && request->bytes)
        FRL_TRY(frl_workload_constant(request->builder->workload, request->constant, &values));
    FRL_TRY(find_room(cl, &entry->buffer));
    if (!request->bytes)
        return NULL;
    frl_error *error = request->sums_columns ? send_column_sums(request, values, &entry->buffer)
                       : request->packing    ? send_packed(request, values, &entry->buffer)
                                             : send(cl, &entry->buffer, 0, request->bytes, values);
    /* Runs are on other queues. */
    if (!error)
        error = FRL_CL_CALL(cl, Finish, cl->queue);
    if (error)
        FRL_CL_RELEASE(cl, MemObject, entry->buffer.memory);
    return error;
}

static void destroy(void *memory)
{
    const uploaded *entry = memory;
    FRL_CL_RELEASE(entry->cl, MemObject, entry->buffer.memory);
}

static const frl_cl_buffer *share(upload *request, const void *key, size_t key_bytes)
{
    frl_cl_builder *builder = request->builder;
    const frl_shared shared = {.size = sizeof shared,
                               .key = key,
                               .key_bytes = key_bytes,
                               .bytes = sizeof(uploaded),
                               .fill = fill,
                               .argument = request,
                               .destroy = destroy,
                               .device_bytes = request->bytes,
                               .serves_every_shape = builder->serves_every_shape};
    const void *entry = NULL;
    if (!builder->error && !builder->gives_key)
        frl_cl_fail(builder, frl_workload_share(builder->workload, &shared, &entry));
    return entry ? &((const uploaded *)entry)->buffer : NULL;
}

static const frl_cl_buffer *share_constant(upload *request)
{
    /* A table's key ends in a zero, and this does not. */
    char key[sizeof(uint64_t) + sizeof(frl_cl_packing) + 1] = {0};
    key[sizeof key - 1] = request->sums_columns ? 2 : 1;
    memcpy(key, &(uint64_t){frl_tensor_key(request->constant)}, sizeof(uint64_t));
    if (request->packing)
        memcpy(key + sizeof(uint64_t), request->packing, sizeof(frl_cl_packing));
    return share(request, key, sizeof key);
}

const frl_cl_buffer *frl_cl_upload(frl_cl_builder *builder, const frl_tensor *constant,
                                   const frl_cl_packing *packing)
{
    upload request = {builder, constant, packing, .bytes = frl_tensor_bytes(constant)};
    if (packing)
        request.bytes = line_count(packing) * line_bytes(packing, frl_cl_element_size(constant));
    return share_constant(&request);
}

const frl_cl_buffer *frl_cl_column_sums(frl_cl_builder *builder, const frl_tensor *constant,
                                        const frl_cl_packing *packing)
{
    const size_t bytes = packing->batches * packing->columns * sizeof(int32_t);
    return share_constant(&(upload){builder, constant, packing, NULL, bytes, true});
}

void frl_cl_transposed(frl_cl_builder *builder, const char *name, const frl_tensor *constant,
                       size_t rows, size_t depth)
{
    const frl_cl_packing packing = {.batches = 1,
                                    .taps = 1,
                                    .depth = depth,
                                    .columns = rows,
                                    .depth_stride = 1,
                                    .column_stride = depth,
                                    .together = 1,
                                    .padded_columns = rows};
    frl_cl_memory(builder, name, frl_cl_upload(builder, constant, &packing),
                  frl_tensor_type(constant));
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
