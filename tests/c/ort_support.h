/* For the tests that call ONNX Runtime's C API. */
#ifndef FRL_TESTS_ORT_SUPPORT_H
#define FRL_TESTS_ORT_SUPPORT_H

#include <string.h>

#include "../../dropin/onnxruntime/api.h"
#include "support.h"

#define ORT (OrtGetApiBase()->GetApi(23))
#define assert_success(call) check_status(call, ORT_OK, "", __FILE__, __LINE__)
/* The call fails with that code, and its message contains `words`. */
#define assert_status(call, code, words) check_status(call, code, words, __FILE__, __LINE__)

static inline void check_status(OrtStatus *status, OrtErrorCode code, const char *words,
                                const char *file, int line)
{
    const OrtErrorCode given = status ? ORT->GetErrorCode(status) : ORT_OK;
    const char *message = status ? ORT->GetErrorMessage(status) : "";
    const bool is_right = given == code && strstr(message, words);
    if (!is_right)
        print_error("code %d: %s\n", (int)given, message);
    ORT->ReleaseStatus(status);
    if (!is_right)
        _fail(file, line);
}

static inline OrtValue *wrap_data(const void *data, size_t bytes, const int64_t *dims, size_t rank,
                                  ONNXTensorElementDataType type)
{
    OrtMemoryInfo *memory = NULL;
    OrtValue *value = NULL;
    assert_success(ORT->CreateCpuMemoryInfo(OrtArenaAllocator, OrtMemTypeDefault, &memory));
    assert_success(
        ORT->CreateTensorWithDataAsOrtValue(memory, (void *)data, bytes, dims, rank, type, &value));
    ORT->ReleaseMemoryInfo(memory);
    return value;
}

static inline void assert_holds(const OrtValue *value, const void *expected, size_t bytes)
{
    const void *data = NULL;
    size_t size = 0;
    assert_success(ORT->GetTensorData(value, &data));
    assert_success(ORT->GetTensorSizeInBytes(value, &size));
    assert_int_equal(size, bytes);
    assert_memory_equal(data, expected, bytes);
}

#endif
