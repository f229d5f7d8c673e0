/* A model's metadata. It is a copy, and outlives its session. */
#include "ort.h"

struct OrtModelMetadata {
    OrtKeyValuePairs texts; /* the fixed fields, under the keys below */
    OrtKeyValuePairs custom;
    int64_t version;
};

#define PRODUCER "producer"
#define DOMAIN "domain"
#define DESCRIPTION "description"
#define GRAPH_NAME "graph name"
#define GRAPH_DESCRIPTION "graph description"

static OrtStatus *fill(OrtModelMetadata *metadata, const frl_model *model)
{
    const frl_metadata *about = frl_model_metadata(model);
    const frl_declared_graph *graph = frl_model_declared_graph(model, 0);
    metadata->version = about->has_version ? about->version : INT64_MAX;
    ORT_TRY(ort_pairs_set(&metadata->texts, PRODUCER, about->producer));
    ORT_TRY(ort_pairs_set(&metadata->texts, DOMAIN, about->domain));
    ORT_TRY(ort_pairs_set(&metadata->texts, DESCRIPTION, about->description));
    ORT_TRY(ort_pairs_set(&metadata->texts, GRAPH_NAME, graph->name));
    ORT_TRY(ort_pairs_set(&metadata->texts, GRAPH_DESCRIPTION, graph->description));
    for (size_t i = 0; i < about->entry_count; i++)
        ORT_TRY(ort_pairs_set(&metadata->custom, about->keys[i], about->values[i]));
    return NULL;
}

OrtStatus *ort_SessionGetModelMetadata(const OrtSession *session, OrtModelMetadata **out)
{
    ORT_NEEDS(session, out);
    OrtModelMetadata *metadata = calloc(1, sizeof *metadata);
    OrtStatus *status = metadata ? fill(metadata, session->model) : ort_out_of_memory();
    if (status)
        ort_ReleaseModelMetadata(metadata);
    else
        *out = metadata;
    return status;
}

void ort_ReleaseModelMetadata(OrtModelMetadata *metadata)
{
    if (!metadata)
        return;
    ort_pairs_clear(&metadata->texts);
    ort_pairs_clear(&metadata->custom);
    free(metadata);
}

static OrtStatus *get_text(const OrtModelMetadata *metadata, const char *field,
                           OrtAllocator *allocator, char **out)
{
    ORT_NEEDS(metadata, allocator, out);
    return ort_copy_text(ort_GetKeyValue(&metadata->texts, field), allocator, out);
}

OrtStatus *ort_ModelMetadataGetProducerName(const OrtModelMetadata *metadata,
                                            OrtAllocator *allocator, char **out)
{
    return get_text(metadata, PRODUCER, allocator, out);
}

OrtStatus *ort_ModelMetadataGetDomain(const OrtModelMetadata *metadata, OrtAllocator *allocator,
                                      char **out)
{
    return get_text(metadata, DOMAIN, allocator, out);
}

OrtStatus *ort_ModelMetadataGetDescription(const OrtModelMetadata *metadata,
                                           OrtAllocator *allocator, char **out)
{
    return get_text(metadata, DESCRIPTION, allocator, out);
}

OrtStatus *ort_ModelMetadataGetGraphName(const OrtModelMetadata *metadata, OrtAllocator *allocator,
                                         char **out)
{
    return get_text(metadata, GRAPH_NAME, allocator, out);
}

OrtStatus *ort_ModelMetadataGetGraphDescription(const OrtModelMetadata *metadata,
                                                OrtAllocator *allocator, char **out)
{
    return get_text(metadata, GRAPH_DESCRIPTION, allocator, out);
}

OrtStatus *ort_ModelMetadataGetVersion(const OrtModelMetadata *metadata, int64_t *out)
{
    ORT_NEEDS(metadata, out);
    *out = metadata->version;
    return NULL;
}

/* A key that is not there gives NULL, and no error. */
OrtStatus *ort_ModelMetadataLookupCustomMetadataMap(const OrtModelMetadata *metadata,
                                                    OrtAllocator *allocator, const char *key,
                                                    char **out)
{
    ORT_NEEDS(metadata, allocator, key, out);
    const char *value = ort_GetKeyValue(&metadata->custom, key);
    *out = NULL;
    return value ? ort_copy_text(value, allocator, out) : NULL;
}

OrtStatus *ort_ModelMetadataGetCustomMetadataMapKeys(const OrtModelMetadata *metadata,
                                                     OrtAllocator *allocator, char ***out,
                                                     int64_t *count)
{
    ORT_NEEDS(metadata, allocator, out, count);
    const OrtKeyValuePairs *custom = &metadata->custom;
    void *memory = NULL;
    if (custom->count)
        ORT_TRY(ort_allocate(allocator, custom->count * sizeof(char *), &memory));
    char **keys = memory;
    for (size_t i = 0; i < custom->count; i++) {
        OrtStatus *status = ort_copy_text(custom->keys[i], allocator, &keys[i]);
        if (!status)
            continue;
        while (i--)
            allocator->Free(allocator, keys[i]);
        allocator->Free(allocator, memory);
        return status;
    }
    *out = keys;
    *count = (int64_t)custom->count;
    return NULL;
}
