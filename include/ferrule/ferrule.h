/* Ferrule: open a model, prepare it for some backends, run it.
 *
 *   frl_model    the graph as read or built          shared between threads
 *   frl_network  that graph, prepared for backends   shared between threads
 *   frl_runner   one caller's memory and state       one for each thread
 *
 * Each keeps the one before it alive, so they can be freed in any order. Every `_free` takes NULL.
 * The library never prints, exits or aborts: a function that can fail returns an error, or NULL. */
#ifndef FERRULE_FERRULE_H
#define FERRULE_FERRULE_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

#define FRL_API __attribute__((visibility("default")))
#define FRL_FALLIBLE FRL_API __attribute__((warn_unused_result))

#define FRL_VERSION "0.1.0"
#define FRL_MAX_RANK 8
/* A dimension, or a rank, that is not known until the model runs. */
#define FRL_OPEN (-1)

typedef struct frl_error frl_error;
typedef struct frl_tensor frl_tensor;
typedef struct frl_layer frl_layer;
typedef struct frl_pool frl_pool;
typedef struct frl_options frl_options;
typedef struct frl_model frl_model;
typedef struct frl_network frl_network;
typedef struct frl_runner frl_runner;
typedef struct frl_buffer frl_buffer;

/* The version of the library that is running, which may be later than FRL_VERSION. */
FRL_API const char *frl_version(void);

/* ---- Errors ---------------------------------------------------------------------------------- */

typedef enum frl_code {
    FRL_OK = 0,
    FRL_ERROR_ARGUMENT = 1,    /* the call itself is wrong: an index, a missing input */
    FRL_ERROR_OPTION = 2,      /* an unknown key, value or backend */
    FRL_ERROR_IO = 3,          /* a file cannot be read or written */
    FRL_ERROR_MODEL = 4,       /* the model is damaged or contradicts itself */
    FRL_ERROR_UNSUPPORTED = 5, /* the model is sound, but no listed backend can run it */
    FRL_ERROR_INPUT = 6,       /* an input's type, shape or values do not suit the model */
    FRL_ERROR_MEMORY = 7,      /* an allocation failed */
    FRL_ERROR_LIMIT = 8,       /* `memory_limit`, or one of the library's limits */
    FRL_ERROR_BACKEND = 9,     /* a backend, its device or its plug-in failed */
    FRL_ERROR_CANCELLED = 10,
} frl_code;

FRL_API frl_code frl_error_code(const frl_error *error);
/* Names the file, the place and the cause. Valid until the error is freed. */
FRL_API const char *frl_error_message(const frl_error *error);
FRL_API void frl_error_free(frl_error *error);

/* ---- Tensors --------------------------------------------------------------------------------- */

typedef enum frl_type {
    FRL_TYPE_UNKNOWN = 0,
    FRL_FLOAT32 = 1,
    FRL_FLOAT16 = 2,
    FRL_BFLOAT16 = 3,
    FRL_FLOAT64 = 4,
    FRL_INT8 = 5,
    FRL_UINT8 = 6,
    FRL_INT16 = 7,
    FRL_UINT16 = 8,
    FRL_INT32 = 9,
    FRL_UINT32 = 10,
    FRL_INT64 = 11,
    FRL_UINT64 = 12,
    FRL_BOOL = 13, /* one byte, 0 or 1 */
} frl_type;

/* NumPy's name for the type, such as "float32". */
FRL_API const char *frl_type_name(frl_type type);
FRL_API size_t frl_type_size(frl_type type);

/* Never NULL; "" for a tensor without a name. */
FRL_API const char *frl_tensor_name(const frl_tensor *tensor);
FRL_API frl_type frl_tensor_type(const frl_tensor *tensor);
FRL_API int frl_tensor_rank(const frl_tensor *tensor);
FRL_API const int64_t *frl_tensor_dims(const frl_tensor *tensor);
/* The number of elements, and their size packed in row-major order; 0 while the shape is open. */
FRL_API size_t frl_tensor_count(const frl_tensor *tensor);
FRL_API size_t frl_tensor_bytes(const frl_tensor *tensor);
/* The values, packed in row-major order, of a runner's output or of a constant that is at hand. */
FRL_API const void *frl_tensor_data(const frl_tensor *tensor);

/* A quantised value stands for scale * (stored - zero_point). There are no scales if the tensor is
 * not quantised, one if it is quantised as a whole, or one for each index along the scale axis. */
FRL_API size_t frl_tensor_scale_count(const frl_tensor *tensor);
FRL_API int frl_tensor_scale_axis(const frl_tensor *tensor);
/* A single scale and zero point answer for every `index`. They are 0 if there are none. */
FRL_API float frl_tensor_scale(const frl_tensor *tensor, size_t index);
FRL_API int32_t frl_tensor_zero_point(const frl_tensor *tensor, size_t index);

/* ---- Options --------------------------------------------------------------------------------- */

/* Gives all the host memory of a model, network or runner, from any thread. `alignment` is a power
 * of two. It must outlive them; the struct itself is copied. */
typedef struct frl_allocator {
    size_t size; /* sizeof(frl_allocator) */
    void *user;
    void *(*allocate)(void *user, size_t bytes, size_t alignment);
    void (*release)(void *user, void *memory);
} frl_allocator;

typedef enum frl_severity {
    FRL_LOG_DEBUG = 0,
    FRL_LOG_INFO = 1,
    FRL_LOG_WARNING = 2, /* something was worked around, such as a backend that failed */
} frl_severity;

typedef void frl_log_fn(void *user, frl_severity severity, const char *message);

/* Says whether to stop. Long work asks every few milliseconds at most, and short work more often,
 * from any thread that takes part and from several at once. So it should be quick, as reading a
 * flag or a clock is, and must not call the library. One true ends the work with
 * FRL_ERROR_CANCELLED. */
typedef bool frl_cancel_fn(void *user);

/* Wherever options are taken they are copied, and NULL means the defaults. */
FRL_FALLIBLE frl_error *frl_options_create(frl_options **options);
FRL_API void frl_options_free(frl_options *options);
/* docs/options.md lists the keys. A backend's keys are checked when a network is created. */
FRL_FALLIBLE frl_error *frl_options_set(frl_options *options, const char *key, const char *value);
/* For a backend's key that takes one of the caller's objects, such as a device's queue. */
FRL_FALLIBLE frl_error *frl_options_set_handle(frl_options *options, const char *key, void *handle);
FRL_API void frl_options_set_allocator(frl_options *options, const frl_allocator *allocator);
FRL_API void frl_options_set_logger(frl_options *options, frl_log_fn *log, void *user);
/* For loading: frl_model_open, frl_model_open_memory and frl_network_create ask it until they
 * return, and what they made never does. NULL removes it. */
FRL_API void frl_options_set_cancel_callback(frl_options *options, frl_cancel_fn *callback,
                                             void *user);
/* Networks then share `pool`, whatever `threads` says. They and the options keep it alive. */
FRL_API void frl_options_set_pool(frl_options *options, frl_pool *pool);

/* `threads` counts the caller, who takes part in the work; 0 means one for each usable core. Idle
 * workers sleep. A caller who finds the pool busy works alone. */
FRL_FALLIBLE frl_error *frl_pool_create(size_t threads, frl_pool **pool);
FRL_API void frl_pool_free(frl_pool *pool);
FRL_API size_t frl_pool_threads(const frl_pool *pool);

/* ---- Models ---------------------------------------------------------------------------------- */

/* Reads the file, whose format is told from its bytes, and any external weights. Nothing that
 * happens to them afterwards changes a result, unless the option `map_files` maps them instead. */
FRL_FALLIBLE frl_error *frl_model_open(const char *path, const frl_options *options,
                                       frl_model **model);
/* Borrows `bytes`, at any address, until the model and its networks and runners are freed. */
FRL_FALLIBLE frl_error *frl_model_open_memory(const void *bytes, size_t size,
                                              const frl_options *options, frl_model **model);
/* Until this, the model keeps its weights as they were stored, for further networks. After it, only
 * what its networks need stays. The option `keep_model=0` brings that forward. */
FRL_API void frl_model_free(frl_model *model);
/* Writes the model, whole or not at all, in Ferrule's own format, which frl_model_open reads. */
FRL_FALLIBLE frl_error *frl_model_save(const frl_model *model, const char *path);

typedef void frl_write_fn(void *user, const char *text, size_t length);

/* Gives `write` the same bytes, piece by piece. */
FRL_FALLIBLE frl_error *frl_model_write(const frl_model *model, frl_write_fn *write, void *user);
/* Writes one signature, whole or not at all, as a TOSA 1.0 file. Of the options, `signature`,
 * `shape.NAME`, `optimise` and `rounding` apply, the last with the default "fixed". The error lists
 * every layer that cannot be lowered. */
FRL_FALLIBLE frl_error *frl_model_export_tosa(frl_model *model, const frl_options *options,
                                              const char *path);
/* "tflite", "onnx", "tosa", "armnn", "ferrule" if it was saved, or "built" if made with graph.h. */
FRL_API const char *frl_model_format(const frl_model *model);
/* A model has at least one entry point. The option `signature` chooses; the default is the first.
 */
FRL_API size_t frl_model_signature_count(const frl_model *model);
FRL_API const char *frl_model_signature_name(const frl_model *model, size_t index);

/* ---- Networks -------------------------------------------------------------------------------- */

/* Plans the model at once if its input shapes are fixed, and otherwise for each shape it is given.
 */
FRL_FALLIBLE frl_error *frl_network_create(frl_model *model, const frl_options *options,
                                           frl_network **network);
FRL_API void frl_network_free(frl_network *network);

/* Inputs and outputs come in the model's order, under unique names. NULL if out of range. */
FRL_API size_t frl_network_input_count(const frl_network *network);
FRL_API size_t frl_network_output_count(const frl_network *network);
FRL_API const frl_tensor *frl_network_input(const frl_network *network, size_t index);
FRL_API const frl_tensor *frl_network_output(const frl_network *network, size_t index);
/* The error suggests the nearest name. */
FRL_FALLIBLE frl_error *frl_network_find_input(const frl_network *network, const char *name,
                                               size_t *index);
FRL_FALLIBLE frl_error *frl_network_find_output(const frl_network *network, const char *name,
                                                size_t *index);
/* Whether a run depends on the runner's earlier ones, other than through random numbers. */
FRL_API bool frl_network_remembers(const frl_network *network);
/* The backends in the order in which they are asked. */
FRL_API size_t frl_network_backend_count(const frl_network *network);
FRL_API const char *frl_network_backend_name(const frl_network *network, size_t index);
/* What the backend runs on, such as "avx2, 4 threads"; may be "". */
FRL_API const char *frl_network_backend_device(const frl_network *network, size_t index);

/* ---- Runners --------------------------------------------------------------------------------- */

/* Takes no working memory until the first run, or frl_runner_acquire. */
FRL_FALLIBLE frl_error *frl_runner_create(frl_network *network, frl_runner **runner);
FRL_API void frl_runner_free(frl_runner *runner);

/* Checks the type and shape against the model's, and copies `data`. An input keeps its value from
 * run to run, and a run never changes it. */
FRL_FALLIBLE frl_error *frl_runner_set_input(frl_runner *runner, size_t index, frl_type type,
                                             int rank, const int64_t *dims, const void *data);
/* The same without the copy: every run reads `data`, until the input is set or bound again. */
FRL_FALLIBLE frl_error *frl_runner_bind_input(frl_runner *runner, size_t index, frl_type type,
                                              int rank, const int64_t *dims, const void *data);
/* The same for values that lie `strides` elements apart along each axis, within `bytes` bytes.
 * Unless they are packed, every run gathers them, which is one copy. */
FRL_FALLIBLE frl_error *frl_runner_bind_input_strided(frl_runner *runner, size_t index,
                                                      frl_type type, int rank, const int64_t *dims,
                                                      const int64_t *strides, const void *data,
                                                      size_t bytes);
/* Every run writes the output straight into `data`, or fails if it needs more than `capacity`
 * bytes. It must overlap no other input or output, except that it may start where an input does,
 * as a cache's present may where its past does: then it is written only once the run has succeeded.
 * NULL returns to the runner's own memory. */
FRL_FALLIBLE frl_error *frl_runner_bind_output(frl_runner *runner, size_t index, void *data,
                                               size_t capacity);

/* Allocates nothing if the runner has lately run these shapes. */
FRL_FALLIBLE frl_error *frl_runner_run(frl_runner *runner);
/* The output's shape and values, valid until the runner next runs, prepares or releases. */
FRL_API const frl_tensor *frl_runner_output(const frl_runner *runner, size_t index);

/* Starts a run and returns at once. The network's own threads do the processor's part of it, and
 * none is held while a backend that has `submit` works on its device. What is bound must stay as it
 * is until frl_runner_wait. Meanwhile, calls that change the runner's inputs, outputs, memory or
 * state first wait for the run to end, and frl_runner_free cancels it; make no others but the next
 * two and frl_runner_cancel. Callbacks are called on those threads. */
FRL_FALLIBLE frl_error *frl_runner_start(frl_runner *runner);
/* Gives a descriptor that polls as readable from the end of a started run until frl_runner_wait.
 * The runner owns it and keeps it for life, but a forked child must ask again. This call, or else
 * the first start, creates the threads; after it a start allocates no more than a run does. */
FRL_FALLIBLE frl_error *frl_runner_descriptor(frl_runner *runner, int *descriptor);
/* Waits for the started run if need be, and returns what frl_runner_run would have. The run counts
 * as in progress until then, so a frl_runner_cancel that came too late does not touch the next. */
FRL_FALLIBLE frl_error *frl_runner_wait(frl_runner *runner);

/* Makes the run in progress, or else the next, end with FRL_ERROR_CANCELLED. A preparation
 * that has to plan counts as a run. The state stays as it was before the run, and the outputs hold
 * nothing of use. Safe from any thread and from a signal handler. */
FRL_API void frl_runner_cancel(frl_runner *runner);
/* Has later runs and preparations also ask this whether to stop. NULL removes it. */
FRL_API void frl_runner_set_cancel_callback(frl_runner *runner, frl_cancel_fn *callback,
                                            void *user);
/* Returns the model's state, such as an LSTM's memory, to its initial values, and clears a pending
 * frl_runner_cancel. */
FRL_API void frl_runner_reset(frl_runner *runner);

/* How many positions the carried cache holds: see the option `carry`. 0 if there is no such cache.
 */
FRL_API size_t frl_runner_cache_length(const frl_runner *runner);
/* Forgets the positions from `length` on, moving no memory. Fails if any state cannot go back. */
FRL_FALLIBLE frl_error *frl_runner_rewind(frl_runner *runner, size_t length);

/* From now on `runner` works on the variables of `other`, and of every runner that shares them.
 * This is how the signatures of a TFLite model, each with its own network, see one another's
 * resource variables. Other state stays each runner's own. Runners that share must not run at once,
 * and resetting one resets the variables that it uses. They can be freed in any order. */
FRL_FALLIBLE frl_error *frl_runner_share_variables(frl_runner *runner, frl_runner *other);

/* ---- Frames ------------------------------------------------------------------------------------
 *
 * The option `frame` makes an input take a camera's frames, as uint8: see docs/camera.md. Places
 * are in pixels from the top left corner, so the first pixel's centre is (0.5, 0.5). */

/* The rectangle of a frame that the model sees. It may reach over the frame's edges. */
typedef struct frl_crop {
    size_t size; /* sizeof(frl_crop) */
    float x, y;  /* its centre */
    float width, height;
    float angle; /* in radians, clockwise about the centre */
} frl_crop;

typedef struct frl_point {
    float x, y;
} frl_point;

/* Sets the crop for later runs, which builds no plan. NULL returns to the whole frame. */
FRL_FALLIBLE frl_error *frl_runner_set_crop(frl_runner *runner, size_t index, const frl_crop *crop);
/* Where a place in the model's own input lies in the frame, under the present crop. NaN if the
 * input takes no frames, or their size is not yet known. */
FRL_API frl_point frl_runner_to_frame(const frl_runner *runner, size_t index, float x, float y);

/* ---- Planning ahead, and memory -------------------------------------------------------------- */

/* Gives an input a shape and no value, for frl_runner_prepare. */
FRL_FALLIBLE frl_error *frl_runner_set_shape(frl_runner *runner, size_t index, int rank,
                                             const int64_t *dims);
/* Plans for the inputs' present shapes and takes no working memory. The counters then give the
 * sizes, and each output has its shape, unless that depends on values: then its rank is open. */
FRL_FALLIBLE frl_error *frl_runner_prepare(frl_runner *runner);
/* Prepares, and takes the working memory now rather than in the next run. */
FRL_FALLIBLE frl_error *frl_runner_acquire(frl_runner *runner);
/* Gives back the working memory and the outputs. Inputs, bindings and state stay. */
FRL_API void frl_runner_release(frl_runner *runner);
/* Has runs work in the caller's memory, aligned to 64 bytes, and fail if they need more. The
 * counter "arena_bytes" says how much. It holds nothing from run to run, so runners that never run
 * at once may share it. NULL returns to the runner's own. */
FRL_FALLIBLE frl_error *frl_runner_bind_arena(frl_runner *runner, void *memory, size_t bytes);

/* ---- Memory that is not a plain pointer ------------------------------------------------------ */

#define FRL_SOURCE_HOST "host" /* `pointer` is an address */
#define FRL_SOURCE_FD "fd"     /* `fd` can be mapped, as a dma-buf or a memfd can */

/* Memory that someone else owns. Backends define further types, with their handle in `pointer`. */
typedef struct frl_source {
    size_t size; /* sizeof(frl_source) */
    const char *type;
    void *pointer;
    int fd;
    size_t offset;
    size_t bytes;
    /* The memory is never written, nor given to a driver as writable, so it can only be an input.
     * A device may then copy it for each run. A descriptor that is read-only, or sealed against
     * writing, counts as such without this. */
    bool is_read_only;
} frl_source;

/* Wraps the source, without a copy, as a buffer of the named kind; NULL picks the first kind of the
 * network's backends that takes it. Import each buffer once, and bind them in turn, also to other
 * networks' runners. The caller may close a descriptor afterwards. If it is a dma-buf that the
 * processor maps, each run is bracketed by DMA_BUF_IOCTL_SYNC. */
FRL_FALLIBLE frl_error *frl_buffer_import(frl_network *network, const char *kind,
                                          const frl_source *source, frl_buffer **buffer);
/* No runner may run with the buffer bound afterwards. */
FRL_API void frl_buffer_free(frl_buffer *buffer);
/* A tensor in this buffer starts each run of its last axis at a multiple of this many bytes. */
FRL_API size_t frl_buffer_row_alignment(const frl_buffer *buffer);
FRL_FALLIBLE frl_error *frl_runner_bind_input_buffer(frl_runner *runner, size_t index,
                                                     frl_type type, int rank, const int64_t *dims,
                                                     frl_buffer *buffer);
FRL_FALLIBLE frl_error *frl_runner_bind_output_buffer(frl_runner *runner, size_t index,
                                                      frl_buffer *buffer);

/* ---- Looking inside -------------------------------------------------------------------------- */

/* Counters of the runner, its network and its backends; docs/memory.md lists the library's own. */
FRL_API size_t frl_runner_counter_count(const frl_runner *runner);
FRL_API const char *frl_runner_counter_name(const frl_runner *runner, size_t index);
/* 0 for a name that is not a counter's. */
FRL_API uint64_t frl_runner_counter(const frl_runner *runner, const char *name);
/* How many steps of the plans last run or prepared belong to the network's backend `index`. */
FRL_API size_t frl_runner_backend_steps(const frl_runner *runner, size_t index);

typedef struct frl_event {
    size_t size;
    const char *backend;    /* "" for the runtime's own copies */
    const char *name;       /* the kernel, or what the backend called its event */
    const frl_layer *layer; /* graph.h reads it; valid during the call */
    uint64_t start_ns;      /* on CLOCK_MONOTONIC */
    uint64_t duration_ns;
    bool nested; /* reported by a backend, and lying within a step's event */
} frl_event;

typedef void frl_event_fn(void *user, const frl_event *event);

/* Times each step of later runs. Those of some backends then run one at a time. NULL stops it. */
FRL_API void frl_runner_observe(frl_runner *runner, frl_event_fn *observer, void *user);

/* `tensor` has its values, packed on the host. Both are valid during the call. */
typedef void frl_watch_fn(void *user, const frl_layer *layer, const frl_tensor *tensor);

/* Shows each tensor of later runs once it is made. These are the plan's: a tensor that was fused
 * away is not shown, and one whose axes were reordered has no name. The options `output.NAME` and
 * `all_outputs` keep the model's own. NULL stops it. */
FRL_API void frl_runner_watch(frl_runner *runner, frl_watch_fn *watcher, void *user);

typedef enum frl_report_format {
    FRL_REPORT_TEXT = 0,
    FRL_REPORT_JSON = 1,
    FRL_REPORT_HTML = 2,  /* one page that needs no other file */
    FRL_REPORT_DOT = 3,   /* for Graphviz */
    FRL_REPORT_TRACE = 4, /* of a profile (inspect.h), for Perfetto */
} frl_report_format;

/* Describes the plans of the last run or frl_runner_prepare: each layer's backend and why earlier
 * ones refused it, the fusions, the edges between backends, and the memory. */
FRL_FALLIBLE frl_error *frl_runner_explain(frl_runner *runner, frl_report_format format,
                                           frl_write_fn *write, void *user);

#ifdef __cplusplus
}
#endif

#endif
