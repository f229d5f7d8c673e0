/* The objects behind ONNX Runtime's handles. The function in the slot `Name` is ort_Name. */
#ifndef FRL_DROPIN_ONNXRUNTIME_ORT_H
#define FRL_DROPIN_ONNXRUNTIME_ORT_H

#include <pthread.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

#include "../common.h"
#include "api.h"

#define HAS(result, name, parameters) result ort_##name parameters;
#define NO_EFFECT(name)
#define LACKS(name)
#define GIVES_NULL(name)
#include "slots.def"

#define ORT_PROVIDER "CPUExecutionProvider"

/* ---- Errors ---- */

OrtStatus *ort_fail(OrtErrorCode code, const char *format, ...) FRL_PRINTF(2, 3);
OrtStatus *ort_out_of_memory(void);
/* Takes the error, which may be NULL. */
OrtStatus *ort_status_of(frl_error *error);
/* `names` is the list of arguments, as it was written. */
OrtStatus *ort_null_argument(const char *function, const char *names, size_t index);

#define ORT_TRY(call)                    \
    do {                                 \
        OrtStatus *try_status_ = (call); \
        if (try_status_)                 \
            return try_status_;          \
    } while (0)

/* Returns an error from the calling function if any of these pointers is NULL. */
#define ORT_NEEDS(...)                                                 \
    do {                                                               \
        const void *needed_[] = {__VA_ARGS__};                         \
        for (size_t at_ = 0; at_ < DROPIN_COUNT(needed_); at_++) {     \
            if (!needed_[at_])                                         \
                return ort_null_argument(__func__, #__VA_ARGS__, at_); \
        }                                                              \
    } while (0)

/* ---- Settings ---- */

struct OrtKeyValuePairs {
    size_t count;
    char **keys;
    char **values;
};

/* Copies both texts. It replaces the value of a key that is there. */
OrtStatus *ort_pairs_set(OrtKeyValuePairs *pairs, const char *key, const char *value);
OrtStatus *ort_pairs_add_all(OrtKeyValuePairs *pairs, const OrtKeyValuePairs *more);
void ort_pairs_clear(OrtKeyValuePairs *pairs);

/* With no function, messages go to stderr. */
typedef struct ort_logger {
    OrtLoggingFunction log;
    void *user;
    int least_severity; /* in a session's options, negative for the environment's */
    char id[128];
} ort_logger;

struct OrtEnv {
    ort_logger logger;
    frl_pool *pool; /* or NULL */
};

struct OrtSessionOptions {
    int threads;
    bool shares_pool;
    atomic_bool cancels_load;
    ort_logger logger;
    OrtKeyValuePairs entries;
    OrtKeyValuePairs sizes; /* of dimensions, by their names */
};

struct OrtRunOptions {
    atomic_bool terminates;
    int severity;
    int verbosity;
    char *tag;
    OrtKeyValuePairs entries;
};

/* ---- Memory and values ---- */

struct OrtMemoryInfo {
    OrtAllocatorType allocator_type;
    OrtMemType memory_type;
    int id;
};

extern const OrtMemoryInfo ort_default_memory;

OrtStatus *ort_allocate(OrtAllocator *allocator, size_t bytes, void **memory);
OrtStatus *ort_copy_text(const char *text, OrtAllocator *allocator, char **copy);

/* Always a tensor. A binding or a session may hold it beside the caller. */
struct OrtValue {
    atomic_size_t holders;
    ONNXTensorElementDataType type;
    OrtMemoryInfo memory;
    OrtAllocator *owner; /* frees `data`; or NULL */
    void *data;
    size_t bytes;
    size_t rank;
    int64_t dims[];
};

/* FRL_TYPE_UNKNOWN and ..._UNDEFINED where the other side has no such type. */
frl_type ort_to_type(ONNXTensorElementDataType type);
ONNXTensorElementDataType ort_from_type(frl_type type);

OrtValue *ort_value_hold(const OrtValue *value);
bool ort_value_is_like(const OrtValue *value, const frl_tensor *tensor);
/* With the tensor's type and shape, and memory that is not yet filled. */
OrtStatus *ort_value_create_like(const frl_tensor *tensor, OrtValue **value);

/* `names` may be NULL. */
OrtStatus *ort_type_info_create(ONNXTensorElementDataType type, int64_t rank, const int64_t *dims,
                                const char *const *names, OrtTypeInfo **info);

/* ---- Sessions ---- */

typedef struct ort_worker ort_worker;

struct OrtSession {
    void *bytes; /* a copy of a model that was given in memory */
    frl_model *model;
    frl_network *network;
    ort_logger logger;
    bool runs_in_turn; /* state or seeded noise goes on from run to run */
    pthread_mutex_t lock;
    ort_worker *idle_workers;

    /* What it takes to prepare the model again, once some of its initialisers are fed. */
    frl_options *options;
    size_t size; /* of `bytes` */
    char *path;
    struct stat file;
    /* The sessions that came of that, and in each the value of its option `feed`. */
    OrtSession *next_variant;
    char *fed;
};

/* The overridable initialiser of this name, or NULL. */
const frl_declared_tensor *ort_default_named(const OrtSession *session, const char *name);
/* The session in which each of these that is an initialiser is an input. It belongs to `session`.
 */
OrtStatus *ort_session_feeding(OrtSession *session, const char *const *names, size_t count,
                               OrtSession **out);
/* Reads and prepares the model of `parent` with its options. */
OrtStatus *ort_load_variant(OrtSession *variant, const OrtSession *parent);

void ort_workers_free(ort_worker *workers);

#endif
