/* Allocators, and descriptions of memory. All of it is the processor's. */
#include "ort.h"

#define MEMORY_NAME "Cpu"

const OrtMemoryInfo ort_default_memory = {OrtDeviceAllocator, OrtMemTypeDefault};

OrtStatus *ort_CreateMemoryInfo(const char *name, OrtAllocatorType allocator_type, int id,
                                OrtMemType memory_type, OrtMemoryInfo **out)
{
    ORT_NEEDS(name, out);
    if (strcmp(name, MEMORY_NAME) != 0)
        return ort_fail(ORT_INVALID_ARGUMENT,
                        "tensors lie in the memory '" MEMORY_NAME "', not '%s'", name);
    *out = malloc(sizeof **out);
    if (!*out)
        return ort_out_of_memory();
    **out = (OrtMemoryInfo){allocator_type, memory_type, id};
    return NULL;
}

OrtStatus *ort_CreateCpuMemoryInfo(OrtAllocatorType allocator_type, OrtMemType memory_type,
                                   OrtMemoryInfo **out)
{
    return ort_CreateMemoryInfo(MEMORY_NAME, allocator_type, 0, memory_type, out);
}

void ort_ReleaseMemoryInfo(OrtMemoryInfo *memory)
{
    free(memory);
}

OrtStatus *ort_CompareMemoryInfo(const OrtMemoryInfo *a, const OrtMemoryInfo *b, int *out)
{
    ORT_NEEDS(a, b, out);
    *out = memcmp(a, b, sizeof *a) == 0 ? 0 : -1;
    return NULL;
}

OrtStatus *ort_MemoryInfoGetName(const OrtMemoryInfo *memory, const char **out)
{
    ORT_NEEDS(memory, out);
    *out = MEMORY_NAME;
    return NULL;
}

OrtStatus *ort_MemoryInfoGetId(const OrtMemoryInfo *memory, int *out)
{
    ORT_NEEDS(memory, out);
    *out = memory->id;
    return NULL;
}

OrtStatus *ort_MemoryInfoGetMemType(const OrtMemoryInfo *memory, OrtMemType *out)
{
    ORT_NEEDS(memory, out);
    *out = memory->memory_type;
    return NULL;
}

OrtStatus *ort_MemoryInfoGetType(const OrtMemoryInfo *memory, OrtAllocatorType *out)
{
    ORT_NEEDS(memory, out);
    *out = memory->allocator_type;
    return NULL;
}

void ort_MemoryInfoGetDeviceType(const OrtMemoryInfo *memory, OrtMemoryInfoDeviceType *out)
{
    if (out)
        *out = OrtMemoryInfoDeviceType_CPU;
}

/* ---- Allocators ---- */

static void *allocate(OrtAllocator *allocator, size_t bytes)
{
    return dropin_allocate(bytes);
}

static void release(OrtAllocator *allocator, void *memory)
{
    free(memory);
}

static const OrtMemoryInfo *describe(const OrtAllocator *allocator)
{
    return &ort_default_memory;
}

OrtStatus *ort_GetAllocatorWithDefaultOptions(OrtAllocator **out)
{
    /* The version is that of the release which added the last of these fields. */
    static const OrtAllocator allocator = {18, allocate, release, describe, allocate};
    ORT_NEEDS(out);
    *out = (OrtAllocator *)&allocator;
    return NULL;
}

OrtStatus *ort_CreateAllocator(const OrtSession *session, const OrtMemoryInfo *memory,
                               OrtAllocator **out)
{
    ORT_NEEDS(session, memory);
    return ort_GetAllocatorWithDefaultOptions(out);
}

OrtStatus *ort_allocate(OrtAllocator *allocator, size_t bytes, void **memory)
{
    *memory = allocator->Alloc(allocator, bytes);
    return *memory || !bytes ? NULL : ort_out_of_memory();
}

OrtStatus *ort_copy_text(const char *text, OrtAllocator *allocator, char **copy)
{
    void *memory = NULL;
    ORT_TRY(ort_allocate(allocator, strlen(text) + 1, &memory));
    *copy = memcpy(memory, text, strlen(text) + 1);
    return NULL;
}

OrtStatus *ort_AllocatorAlloc(OrtAllocator *allocator, size_t bytes, void **out)
{
    ORT_NEEDS(allocator, out);
    return ort_allocate(allocator, bytes, out);
}

OrtStatus *ort_AllocatorFree(OrtAllocator *allocator, void *memory)
{
    ORT_NEEDS(allocator);
    allocator->Free(allocator, memory);
    return NULL;
}

OrtStatus *ort_AllocatorGetInfo(const OrtAllocator *allocator, const OrtMemoryInfo **out)
{
    ORT_NEEDS(allocator, out);
    *out = allocator->Info(allocator);
    return NULL;
}

/* ---- These only tune ONNX Runtime's use of memory, so their handles hold nothing ---- */

static const char empty_handle;

OrtStatus *ort_CreateArenaCfg(size_t most_bytes, int strategy, int first_bytes, int spare_bytes,
                              OrtArenaCfg **out)
{
    return ort_CreateArenaCfgV2(NULL, NULL, 0, out);
}

OrtStatus *ort_CreateArenaCfgV2(const char *const *keys, const size_t *values, size_t count,
                                OrtArenaCfg **out)
{
    ORT_NEEDS(out);
    *out = (OrtArenaCfg *)&empty_handle;
    return NULL;
}

OrtStatus *ort_CreatePrepackedWeightsContainer(OrtPrepackedWeightsContainer **out)
{
    ORT_NEEDS(out);
    *out = (OrtPrepackedWeightsContainer *)&empty_handle;
    return NULL;
}
