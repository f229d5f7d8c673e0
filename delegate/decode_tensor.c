#include "decode.h"

enum {
    NO_TYPE = 0xff
};

/* The file's number for each of the host's types. */
static const uint8_t file_types[] = {NO_TYPE, 0,  2,  3,  4,  5,  6,  7,  8,  9,  1,
                                     10,      11, 12, 13, 14, 15, 16, 17, 18, 19, 20};

static void decode_type(const host_tensor *tensor, frl_lite_tensor *record)
{
    size_t type = (size_t)tensor->type;
    frl_lite_decode_type(type < FRL_COUNT_OF(file_types) ? file_types[type] : NO_TYPE, record);
}

bool frl_host_is_complex(const host_tensor *tensor)
{
    frl_lite_tensor record;
    decode_type(tensor, &record);
    return record.is_complex;
}

bool frl_host_tensor_suits(const host_tensor *tensor)
{
    frl_lite_tensor record;
    decode_type(tensor, &record);
    int quantisation = tensor->quantisation.kind;
    return !record.foreign && !record.is_resource && tensor->dims &&
           tensor->dims->count + record.is_complex <= FRL_MAX_RANK &&
           (quantisation == HOST_NOT_QUANTISED || quantisation == HOST_AFFINE) &&
           (tensor->storage == HOST_STORED_IN_FILE || (!record.packed_bits && !tensor->sparsity));
}

/* The host's lists lie as the file's do, since both are little-endian. */
static frl_flat_vector as_vector(const host_ints *list)
{
    if (!list)
        return (frl_flat_vector){0};
    return (frl_flat_vector){NULL, (const uint8_t *)list->values, (size_t)list->count, sizeof(int)};
}

frl_lite_ints frl_host_decode_ints(frl_lite_decoder *decoder, const host_ints *list)
{
    return frl_lite_decode_ints(decoder, as_vector(list));
}

static const frl_lite_sparsity *decode_sparsity(frl_lite_decoder *decoder,
                                                const host_sparsity *stored)
{
    size_t count = (size_t)FRL_MAX(stored->level_count, stored->order->count);
    frl_lite_sparsity *sparsity =
        frl_lite_allocate(decoder, &decoder->scratch, 1, sizeof *sparsity);
    frl_lite_level *levels = frl_lite_allocate(decoder, &decoder->scratch, count, sizeof *levels);
    if (!sparsity || !levels)
        return NULL;
    *sparsity = (frl_lite_sparsity){frl_host_decode_ints(decoder, stored->order),
                                    frl_host_decode_ints(decoder, stored->block_map), levels};
    for (int i = 0; i < stored->level_count; i++) {
        const host_level *level = &stored->levels[i];
        levels[i] = (frl_lite_level){level->compressed, level->dense_size,
                                     frl_host_decode_ints(decoder, level->segments),
                                     frl_host_decode_ints(decoder, level->indices)};
    }
    return sparsity;
}

frl_error *frl_host_decode_tensor(frl_lite_decoder *decoder, const host_tensor *tensor,
                                  frl_lite_tensor *record)
{
    record->declared.name = tensor->name ? tensor->name : "";
    record->is_variable = tensor->is_variable;
    decode_type(tensor, record);
    FRL_TRY(frl_lite_decode_shape(as_vector(tensor->dims), as_vector(tensor->signature), record));
    record->open_rank = !tensor->dims->count;
    if (tensor->storage == HOST_STORED_IN_FILE && tensor->bytes) {
        record->data = tensor->data;
        record->data_size = tensor->bytes;
    }
    if (tensor->sparsity)
        record->sparsity = decode_sparsity(decoder, tensor->sparsity);

    const host_affine *affine = tensor->quantisation.details;
    if (tensor->quantisation.kind != HOST_AFFINE || !affine->scales)
        return NULL;
    frl_flat_vector scales = {NULL, (const uint8_t *)affine->scales->values,
                              (size_t)affine->scales->count, sizeof(float)};
    return frl_lite_decode_scales(decoder, scales, as_vector(affine->zero_points), affine->axis,
                                  record);
}
