/* The table of functions, and the library's entry point. */
#include <stdio.h>

#include "ort.h"

/* A slot that Ferrule does not fill ignores its arguments, which the caller cleans up. */
#define HAS(result, name, parameters)
#define NO_EFFECT(name)
#define GIVES_NULL(name)
#define LACKS(name)                      \
    static OrtStatus *lacks_##name(void) \
    {                                    \
        return lacks(#name);             \
    }

__attribute__((noinline)) static OrtStatus *lacks(const char *function)
{
    return ort_fail(ORT_NOT_IMPLEMENTED, "this replacement for ONNX Runtime does not have %s",
                    function);
}

#include "slots.def"

static OrtStatus *lacks_later_function(void)
{
    return lacks("a function that was added after release 1.29");
}

static OrtStatus *have_no_effect(const void *handle)
{
    ORT_NEEDS(handle);
    return NULL;
}

static const void *give_null(void)
{
    return NULL;
}

static const OrtApi api = {
#define HAS(result, name, parameters) .name = ort_##name,
#define NO_EFFECT(name) .name = have_no_effect,
#define LACKS(name) .name = lacks_##name,
#define GIVES_NULL(name) .name = give_null,
#include "slots.def"
    .spare = {[0 ... ORT_SPARE_SLOTS - 1] = lacks_later_function},
};

static const OrtApi *get_api(uint32_t version)
{
    if (version >= 1 && version <= LAST_RELEASE)
        return &api;
    fprintf(stderr, "ferrule: ONNX Runtime's API has the versions 1 to %d here, not %u\n",
            LAST_RELEASE, (unsigned)version);
    return NULL;
}

/* Bindings refuse a library that is older than their headers, and parse this to tell. */
static const char *get_version(void)
{
    return "1.32.0";
}

const char *ort_GetBuildInfoString(void)
{
    return "Ferrule " FRL_VERSION ", in place of ONNX Runtime";
}

const OrtApiBase *OrtGetApiBase(void)
{
    static const OrtApiBase base = {get_api, get_version};
    return &base;
}
