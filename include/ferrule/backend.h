/* Extend Ferrule with a backend. docs/backends.md walks through one.
 *
 * A backend needs a name, `supports` and `create`; whatever else is left zero has a default. For
 * each plan the runtime calls, in this order:
 *
 *   supports   for each layer that no earlier backend took
 *   rewrite    for each connected part of the layers that this backend took
 *   needs      for each layer, to learn what memory it can work on
 *   create     for each layer that is not just a view of another tensor
 *   finish     once, with all of those workloads
 *
 * An error from `rewrite`, `create` or `finish` hands those layers to the next backend, unless its
 * code blames the host's memory, the model, an input, an option or a cancellation. Several threads
 * may plan at once and run one workload at once, so what changes during a run belongs in the
 * runner's state or in scratch. */
#ifndef FERRULE_BACKEND_H
#define FERRULE_BACKEND_H

#include "graph.h"

#ifdef __cplusplus
extern "C" {
#endif

/* Rises when this header gains something. The library loads a backend of its own or an earlier ABI.
 */
#define FRL_BACKEND_ABI 2

#define FRL_PRINTF(string, first) __attribute__((format(printf, string, first)))

typedef struct frl_context frl_context;
typedef struct frl_reason frl_reason;
typedef struct frl_part frl_part;
typedef struct frl_needs frl_needs;
typedef struct frl_workload frl_workload;
typedef struct frl_registry frl_registry;
typedef struct frl_cancellation frl_cancellation;
typedef struct frl_blob frl_blob;

FRL_FALLIBLE frl_error *frl_error_create(frl_code code, const char *format, ...) FRL_PRINTF(2, 3);
/* Puts "context: " before the message. Takes `error`, which may be NULL, and returns its successor.
 */
FRL_FALLIBLE frl_error *frl_error_wrap(frl_error *error, const char *format, ...) FRL_PRINTF(2, 3);

/* Adds text after the message, likewise. */
FRL_FALLIBLE frl_error *frl_error_append(frl_error *error, const char *format, ...)
    FRL_PRINTF(2, 3);
/* Needs no memory itself, and may be wrapped and freed like any other. */
FRL_FALLIBLE frl_error *frl_out_of_memory(void) __attribute__((returns_nonnull));

/* Returns from the calling function if `call` gives an error. */
#define FRL_TRY(call)                   \
    do {                                \
        frl_error *try_error_ = (call); \
        if (try_error_)                 \
            return try_error_;          \
    } while (0)

/* What the library aligns the memory that it gives out to. */
#define FRL_CACHE_LINE 64

/* ---- Services, valid from `open` to `close` -------------------------------------------------- */

/* The value of one of the backend's own keys, given without its prefix, or of a general key such
 * as "precision". NULL if it is not set and has no default. */
FRL_API const char *frl_context_option(const frl_context *context, const char *key);
/* What frl_options_set_handle gave for one of its `handle_keys`, or NULL. */
FRL_API void *frl_context_handle(const frl_context *context, const char *key);
/* Zeroed and aligned to 64 bytes; NULL if there is no memory. */
FRL_API void *frl_context_allocate(frl_context *context, size_t bytes);
FRL_API void frl_context_release(frl_context *context, void *memory);
FRL_API void frl_context_log(frl_context *context, frl_severity severity, const char *format, ...)
    FRL_PRINTF(3, 4);
/* Says what the backend runs on, for frl_network_backend_device. Call it from `open`. */
FRL_API void frl_context_set_device(frl_context *context, const char *format, ...) FRL_PRINTF(2, 3);
FRL_API frl_pool *frl_context_pool(const frl_context *context);
/* Whether the option `backends` names no other after this one. */
FRL_API bool frl_context_is_last(const frl_context *context);

/* Files in `cache_dir`, such as compiled programs, each named by a word and a key. The key must
 * cover all that the contents depend on: any later release of the library will give them back.
 * Reading gives NULL if there is no such folder or file, or if it is damaged; otherwise memory for
 * frl_context_release. A file is written whole or not at all, and not without a `cache_dir`. */
FRL_API void *frl_context_cache_read(frl_context *context, const char *kind, uint64_t key,
                                     size_t *bytes);
FRL_FALLIBLE frl_error *frl_context_cache_write(frl_context *context, const char *kind,
                                                uint64_t key, const void *contents, size_t bytes);

/* Calls `work` as thread 0, and on each worker that is free and wakes before that call returns;
 * then waits for those. So the threads must claim their tasks, and thread 0 must be able to do them
 * all. `thread` is below frl_pool_threads. */
FRL_API void frl_pool_run(frl_pool *pool, void (*work)(void *argument, size_t thread),
                          void *argument);

/* ---- Buffers --------------------------------------------------------------------------------- */

typedef enum frl_buffer_flags {
    /* A buffer's handle is its address on the host, and it needs no mapping. */
    FRL_BUFFER_ADDRESSABLE = 1,
    /* A tensor may start at any aligned offset, so one buffer can be an arena for many. */
    FRL_BUFFER_OFFSETS = 2,
    /* A tensor may be a view into another, starting at any element. Needs FRL_BUFFER_OFFSETS. */
    FRL_BUFFER_VIEWS = 4,
} frl_buffer_flags;

typedef enum frl_access {
    FRL_ACCESS_READ = 1,
    FRL_ACCESS_WRITE = 2, /* without READ, the bytes that were there may be lost */
} frl_access;

/* A kind of memory. The library has one, "host", which imports and exports FRL_SOURCE_HOST and
 * imports FRL_SOURCE_FD. `state` is that of the backend which defines the kind. */
typedef struct frl_buffer_kind {
    size_t size; /* sizeof(frl_buffer_kind) */
    const char *name;
    uint32_t flags;       /* frl_buffer_flags */
    size_t alignment;     /* of a tensor's start, also in imported memory; a power of two */
    size_t row_alignment; /* each run of a tensor's last axis is padded to a multiple of this */

    frl_error *(*create)(void *state, size_t bytes, void **handle);
    /* Also ends an import, and then leaves the memory itself alone. */
    void (*destroy)(void *state, void *handle);
    /* The runtime maps only between segments, and one range of a buffer at a time. */
    frl_error *(*map)(void *state, void *handle, size_t offset, size_t bytes, uint32_t access,
                      void **address);
    frl_error *(*unmap)(void *state, void *handle, void *address);

    /* The types of frl_source that it takes and gives, each list ending in NULL. */
    const char *const *imports;
    const char *const *exports;
    frl_error *(*import_source)(void *state, const frl_source *source, void **handle);
    /* Fills in `pointer`, or `fd` and `offset`, for the start of the buffer, as `source->type`. The
     * buffer still owns them. */
    frl_error *(*export_source)(void *state, void *handle, frl_source *source);
    /* Makes writes to imported memory visible: with READ before this kind's workloads read what
     * another wrote, with WRITE after they have written what another will read. */
    frl_error *(*synchronise)(void *state, void *handle, uint32_t access);

    /* Each is optional, and takes the place of its namesake during a run, so that the work can go
     * to that runner's queue. `runner_state` is from the `open_runner` of the backend that defines
     * the kind. The namesakes still serve the constants, which all runners share. */
    frl_error *(*runner_map)(void *state, void *runner_state, void *handle, size_t offset,
                             size_t bytes, uint32_t access, void **address);
    frl_error *(*runner_unmap)(void *state, void *runner_state, void *handle, void *address);
    frl_error *(*runner_synchronise)(void *state, void *runner_state, void *handle,
                                     uint32_t access);

    /* Optional: the most that one buffer holds. An arena that would be larger becomes several. */
    size_t (*largest_bytes)(void *state);
} frl_buffer_kind;

/* Where `create` finds an operand: the name of its kind, and the elements between neighbours along
 * each axis. */
FRL_API const char *frl_tensor_buffer_kind(const frl_tensor *tensor);
FRL_API const int64_t *frl_tensor_strides(const frl_tensor *tensor);

/* ---- Choosing layers ------------------------------------------------------------------------- */

/* Records why the layer is refused, and returns false. */
FRL_API bool frl_refuse(frl_reason *reason, const char *format, ...) FRL_PRINTF(2, 3);

/* Whether the last digits of this float tensor could decide something later: a comparison, a floor,
 * a cast to an integer, a sign, a modulo, a root, a logarithm or a division by it. Its layer should
 * then take no shortcut that spoils exact values, such as Winograd's transform or multiplying by a
 * reciprocal. Always false under `fast_math=1`. Valid from `supports` on. */
FRL_API bool frl_tensor_needs_exact(const frl_tensor *tensor);

/* A part's layers are connected, come in running order, and can all run without a pause for another
 * backend. The list stays as it is while layers are substituted. */
FRL_API size_t frl_part_layer_count(const frl_part *part);
FRL_API const frl_layer *frl_part_layer(const frl_part *part, size_t index);
/* Whether the layer is in this part and has not been substituted. */
FRL_API bool frl_part_contains(const frl_part *part, const frl_layer *layer);
/* The values of any constant, packed and aligned, valid until `rewrite` returns. frl_tensor_data
 * gives NULL for those that have yet to be computed, such as transposed weights. */
FRL_FALLIBLE frl_error *frl_part_constant(frl_part *part, const frl_tensor *constant,
                                          const void **data);
/* Stands for the part's layers, their attributes and connections, and their tensors' types, shapes
 * and constant values, without reading those. Ask before substituting. It is a key for frl_shared.
 */
FRL_API uint64_t frl_part_key(const frl_part *part);
/* Replaces the layers by one FRL_OP_FUSED layer, whose inputs are the distinct tensors that they
 * take from outside, in order of first use, and whose outputs are those that are used outside. It
 * fails, changing nothing, if that would form a cycle. `compiled` may be NULL; `destroy`, if given,
 * is called on it when the plan goes, or at once if this fails. */
FRL_FALLIBLE frl_error *frl_part_substitute(frl_part *part, const char *name, size_t count,
                                            const frl_layer *const *layers, void *compiled,
                                            void (*destroy)(void *compiled));

/* The layers inside a fused layer, in running order, and what was compiled for them. Their operands
 * are the fused layer's own tensors, or lie wholly inside it and have no memory. */
FRL_API size_t frl_layer_member_count(const frl_layer *layer);
FRL_API const frl_layer *frl_layer_member(const frl_layer *layer, size_t index);
FRL_API void *frl_layer_compiled(const frl_layer *layer);

typedef enum frl_layout {
    FRL_LAYOUT_DENSE = 0, /* row-major, with the kind's row alignment */
    /* The last axis is contiguous, and all the others count rows that are one stride apart. */
    FRL_LAYOUT_ROWS = 1,
    FRL_LAYOUT_STRIDED = 2, /* any positive strides */
} frl_layout;

/* What a layer's workload will accept, or must have, for one of its operands. */
FRL_API void frl_needs_layout(frl_needs *needs, const frl_tensor *operand, frl_layout layout);
/* Elements are aligned to their size, unless it asks for 1: a constant may then be read in a file
 * that misaligns it. */
FRL_API void frl_needs_alignment(frl_needs *needs, const frl_tensor *operand, size_t alignment);
/* It may touch this many bytes after the operand's end. */
FRL_API void frl_needs_padding(frl_needs *needs, const frl_tensor *operand, size_t bytes);
/* The output may be written over the input, if they have the same size and strides. */
FRL_API void frl_needs_in_place(frl_needs *needs, const frl_tensor *output,
                                const frl_tensor *input);
/* `create` takes what it wants from this constant, so a run is not given it. */
FRL_API void frl_needs_packed(frl_needs *needs, const frl_tensor *constant);

/* ---- Workloads ------------------------------------------------------------------------------- */

typedef struct frl_call frl_call;
typedef frl_error *frl_run_fn(const frl_call *call);

/* One workload, as one runner runs it. An operand in addressable memory is given by the address of
 * its first element; any other by its buffer's handle and an offset in bytes. */
struct frl_call {
    size_t size;
    frl_run_fn *run;
    const void *data; /* as given to frl_workload_set_run */
    const frl_layer *layer;
    void *runner_state; /* from `open_runner` */
    void *call_state;   /* from the workload's `attach` */
    void *const *inputs;
    void *const *outputs;
    const size_t *input_offsets;
    const size_t *output_offsets;
    void *scratch; /* in the backend's first kind of buffer; holds nothing from run to run */
    size_t scratch_offset;
    frl_cancellation *cancellation; /* the runtime's own, for frl_call_is_cancelled */
};

/* `kernel` names it in reports, and is copied. The layer lives as long as the workload does. */
FRL_API void frl_workload_set_run(frl_workload *workload, const char *kernel, frl_run_fn *run,
                                  const void *data);
FRL_API const void *frl_workload_data(const frl_workload *workload);
/* Whether the model leaves shapes open, so that other plans may have this layer in other sizes. */
FRL_API bool frl_workload_shapes_vary(const frl_workload *workload);
/* Long work in `create`, `finish` or a `fill` may ask now and then, and stop early with no error of
 * its own. The runtime then drops the plan, and the entry that was being filled. */
FRL_API bool frl_workload_is_cancelled(const frl_workload *workload);
FRL_API void frl_workload_set_scratch(frl_workload *workload, size_t bytes);
/* Zeroed memory, aligned to 64 bytes, that goes with the workload; NULL if there is none. */
FRL_API void *frl_workload_allocate(frl_workload *workload, size_t bytes);
/* Called when the workload goes, also if `create` goes on to fail. */
FRL_API void frl_workload_set_destroy(frl_workload *workload, void (*destroy)(void *object),
                                      void *object);
/* For what each runner needs its own copy of. `attach` is called before a runner first runs the
 * workload and whenever its operands have moved, with the earlier `call_state`, or NULL, in
 * `*call_state`. `detach` is called once on a state that is not NULL. */
FRL_API void frl_workload_set_attach(frl_workload *workload,
                                     frl_error *(*attach)(const frl_call *call, void **call_state),
                                     void (*detach)(void *call_state));

/* A constant's values, packed and aligned, valid until `create` or `finish` returns. Large
 * constants that are derived from the file's, such as transposed weights, are only computed when
 * this asks for them. If `needs` asked for an alignment of 1, they may be where a file has them. */
FRL_FALLIBLE frl_error *frl_workload_constant(frl_workload *workload, const frl_tensor *constant,
                                              const void **data);

/* For a float32 constant that the model stores quantised: that other constant, of the same shape,
 * whose values frl_workload_constant gives too. Otherwise NULL. */
FRL_API const frl_tensor *frl_tensor_quantised_source(const frl_tensor *constant);
/* Whether a product with such a constant may quantise its input to 8 bits at run time, with a scale
 * for each row or image: the file asks for that, or the option `quantise_inputs` does. */
FRL_API bool frl_tensor_allows_int8_input(const frl_tensor *constant);
/* As frl_tensor_quantised_source, for one that the model stores as float16 or bfloat16. */
FRL_API const frl_tensor *frl_tensor_narrow_source(const frl_tensor *constant);

/* A matrix [N, K] of a few bits, whose rows are cut into blocks that each have a scale. Element k
 * of a row is (field k - zero point) * scale. Fields are unsigned, and fill a byte from its low
 * bits up: <ferrule/numerics/blocks.h> reads them. The three tensors are constants. */
typedef struct frl_blocks {
    size_t size; /* sizeof(frl_blocks), which the caller sets */
    int bits;    /* 2, 4 or 8 */
    /* Any length from 1 up. It is K if each row has one scale. A row has ceil(K / block) blocks. */
    int64_t block;
    const frl_tensor *values; /* uint8 [N, ceil(blocks * block * bits / 8)] */
    const frl_tensor *scales; /* [N, blocks], of any float type */
    /* NULL for 2^(bits - 1). Otherwise fields in uint8 [N, ceil(blocks * bits / 8)], or floats
     * [N, blocks]. */
    const frl_tensor *zero_points;
    /* A product may quantise its input to int8 at run time: the file asks for that, or the option
     * `quantise_inputs` does. */
    bool allows_int8_input;
} frl_blocks;

/* Whether a float constant is stored like that. Its floats are computed only for a backend that
 * asks for them. Layers that share one matrix, as a tied embedding's do, may have float constants
 * of different keys, but the keys of the three parts are the same. */
FRL_API bool frl_tensor_blocks(const frl_tensor *constant, frl_blocks *blocks);

/* The same number, in every plan of a network, for the same constant. */
FRL_API uint64_t frl_tensor_key(const frl_tensor *constant);
/* Likewise for a layer's constants, types, scales and rescaling together, whatever its shapes. */
FRL_API uint64_t frl_layer_key(const frl_layer *layer);

/* Packed weights, compiled kernels, or anything else that plans should share. */
typedef struct frl_shared {
    size_t size; /* sizeof(frl_shared) */
    const void
        *key; /* bytes that tell it from all else of this backend: the constant, the packing */
    size_t key_bytes;
    size_t bytes;
    /* Fills zeroed memory, aligned to 64 bytes. It may call frl_workload_constant, but not share.
     */
    frl_error *(*fill)(void *argument, void *memory);
    void *argument;
    void (*destroy)(void *memory); /* optional; called after a `fill` that succeeded */
    /* The bytes hold no address, need no `destroy` and never change, so `cache_dir` may keep them
     * for another process with the same builds, model, options and device. */
    bool persists;
    /* If the bytes are only a handle to memory elsewhere, the size of that. The counter
     * "weight_bytes" then takes it in place of `bytes`. */
    size_t device_bytes;
    /* The backend takes this layer in every shape, and asks for this same key. The entry then
     * belongs to the network, and if all of the workload's entries say so, the model's copy of the
     * constants that frl_needs_packed names is freed. With fixed shapes that happens anyway. */
    bool serves_every_shape;
    /* In place of `bytes` and `fill`, where only making the entry tells its size. It writes to what
     * frl_blob_allocate gives, and may read constants as `fill` may. */
    frl_error *(*compile)(void *argument, frl_blob *blob);
    size_t *found_bytes; /* optional; gets the size of the entry, however it was found or made */
} frl_shared;

/* Zeroed memory for the entry, aligned to 64 bytes; NULL if there is none. A second call frees the
 * first one's. */
FRL_API void *frl_blob_allocate(frl_blob *blob, size_t bytes);

/* Finds the entry in the network's store, or fills a new one. It lives as long as the workload. */
FRL_FALLIBLE frl_error *frl_workload_share(frl_workload *workload, const frl_shared *shared,
                                           const void **memory);
/* The same from `rewrite`. The entry lives as long as the plan. */
FRL_FALLIBLE frl_error *frl_part_share(frl_part *part, const frl_shared *shared,
                                       const void **memory);

/* These may be called during a run, from the thread that the runtime called. */
FRL_API void frl_call_count(const frl_call *call, size_t counter, uint64_t amount);
FRL_API bool frl_call_is_observed(const frl_call *call);
FRL_API void frl_call_event(const frl_call *call, const char *name, uint64_t start_ns,
                            uint64_t duration_ns);
/* Says that this call of a segment has ended, and the next begins. */
FRL_API void frl_call_finished(const frl_call *call);
/* From any thread. Long work should ask every few milliseconds, and stop early with no error of its
 * own. Once true it stays true, and the runtime then runs nothing more. */
FRL_API bool frl_call_is_cancelled(const frl_call *call);
/* Says in an error which layer failed. The runtime does so for `run`, but cannot for a segment. */
FRL_FALLIBLE frl_error *frl_call_error(const frl_call *call, frl_error *error);

/* ---- The backend ----------------------------------------------------------------------------- */

typedef enum frl_capability {
    /* Under `precision=fp16`, offer it float32 layers as float16 first. */
    FRL_CAN_STORE_FP16 = 1,
    /* Offer it FRL_OP_CUSTOM layers. */
    FRL_CAN_RUN_CUSTOM = 2,
    /* Offer it 16-bit floats as float32: those that it refuses, or all if it is listed first. */
    FRL_CAN_WIDEN_FLOATS = 4,
    /* Listing it makes `rounding=fixed` the default. */
    FRL_PREFERS_FIXED_ROUNDING = 8,
    /* Its `run_segment` calls frl_call_finished, so a profile need not take its steps one by one.
     */
    FRL_CAN_MARK_STEPS = 16,
    /* Offer it products with FRL_ATTR_DYNAMIC_INPUT whole. Others are offered their parts. */
    FRL_CAN_QUANTISE_INPUTS = 32,
    /* Offer it a GATHER from a matrix in frl_blocks before the parts, which expand only the rows
     * that are wanted. */
    FRL_CAN_GATHER_BLOCKS = 64,
    /* Give a CACHED_ATTENTION with SIZES its past and masks in this backend's first kind of buffer,
     * and perhaps a third size, with which it must append to the past: see docs/layers.md. */
    FRL_CAN_HOLD_CACHES = 128,
} frl_capability;

/* Lists end in NULL. The struct and all that it points to must outlive the networks that use it. */
typedef struct frl_backend {
    size_t size;          /* sizeof(frl_backend) */
    uint32_t abi_version; /* FRL_BACKEND_ABI */
    /* It is offered no layer whose frl_layer_version is later. Write the number, so that only
     * reading about the new layers raises it. 0 means 1. */
    uint32_t layer_version;
    const char *name;
    const char *alias;
    const char *description;
    uint32_t capabilities;            /* frl_capability */
    const char *const *option_keys;   /* "isa" makes "name.isa" an option */
    const char *const *handle_keys;   /* likewise, for frl_options_set_handle */
    const char *const *counter_names; /* frl_call_count takes an index into this */

    const frl_buffer_kind *const *buffer_kinds; /* the kinds that it defines */
    /* The kinds that its workloads take, by name, the best first. The default is those that it
     * defines, or else "host". */
    const char *const *buffer_preferences;

    /* State for one network. Without `open`, the state is the frl_context. */
    frl_error *(*open)(frl_context *context, void **state);
    void (*close)(void *state);
    frl_error *(*open_runner)(void *state, void **runner_state);
    void (*close_runner)(void *state, void *runner_state);

    /* Calls frl_tensor_set_shape on the results of a custom layer, if it knows the operator. */
    bool (*infer)(void *state, frl_layer *layer);
    bool (*supports)(void *state, const frl_layer *layer, frl_reason *reason);
    frl_error *(*rewrite)(void *state, frl_part *part);
    void (*needs)(void *state, const frl_layer *layer, frl_needs *needs);
    /* Never called for a layer whose outputs are all empty. */
    frl_error *(*create)(void *state, const frl_layer *layer, frl_workload *workload);
    /* For work that is cheaper done together, such as compiling one program for all the kernels. */
    frl_error *(*finish)(void *state, frl_workload *const *workloads, size_t count);

    /* Runs consecutive workloads of this backend, in order, and returns when all are done. The
     * default calls each one's `run`. */
    frl_error *(*run_segment)(void *state, const frl_call *const *calls, size_t count);

    /* Starts the same on the device, and returns without waiting. It sets `*descriptor`, which it
     * owns, to one that polls as readable once the device is done; or leaves it at -1, and `wait`
     * is then called at once. After an error, nothing may be left running. A backend with
     * `run_segment` too gets these only for frl_runner_start, and not while it is observed. */
    frl_error *(*submit)(void *state, const frl_call *const *calls, size_t count, int *descriptor);
    /* Follows each `submit` that succeeded, perhaps on another thread, and returns when the device
     * has finished with the calls' memory. It is called once the descriptor is readable, or early
     * if frl_call_is_cancelled, when it should abort what it can. To feed a device in batches, it
     * may submit more and set `*descriptor` again, and is then called again. */
    frl_error *(*wait)(void *state, const frl_call *const *calls, size_t count, int *descriptor);
} frl_backend;

/* `ref`, which every build has. Its `supports` and `needs` take a NULL state. */
FRL_API const frl_backend *frl_reference_backend(void);
/* What `ref` would run for this layer on host memory, and the scratch that it takes; or NULL. */
FRL_API frl_run_fn *frl_reference_kernel(const frl_layer *layer, size_t *scratch_bytes);

/* The one function that a plug-in exports. It is told the library's FRL_BACKEND_ABI, and may return
 * NULL if it cannot work with that. */
FRL_API const frl_backend *frl_plugin_backend(uint32_t library_abi);

/* Makes a backend in the caller's own code known to the option `backends`. It takes the place of
 * any other of its name. */
FRL_FALLIBLE frl_error *frl_options_add_backend(frl_options *options, const frl_backend *backend);

/* ---- Listing backends ------------------------------------------------------------------------ */

/* Every backend that the options make known: built in, added, or from the option `plugins`. */
FRL_FALLIBLE frl_error *frl_registry_create(const frl_options *options, frl_registry **registry);
FRL_API void frl_registry_free(frl_registry *registry);
FRL_API size_t frl_registry_count(const frl_registry *registry);
/* A copy in this library's own layout, with the defaults filled in. */
FRL_API const frl_backend *frl_registry_backend(const frl_registry *registry, size_t index);
/* By name or alias. The error suggests the nearest. */
FRL_FALLIBLE frl_error *frl_registry_find(const frl_registry *registry, const char *name,
                                          size_t *index);
/* Opens the backend as a network would, until the registry is freed. The error says why it cannot
 * be used on this machine. `state` and `device` may be NULL. */
FRL_FALLIBLE frl_error *frl_registry_open(frl_registry *registry, size_t index, void **state,
                                          const char **device);

/* ---- Memory strategies ----------------------------------------------------------------------- */

/* The blocks that one plan needs in one kind of buffer. Block i is alive from step first[i] to step
 * last[i], inclusive. A strategy fills in buffers[i], below `count`, and offsets[i], which must be
 * 0 unless `offsets_allowed`. The runtime checks the result. */
typedef struct frl_memory_request {
    size_t size;
    size_t count;
    const size_t *bytes;
    const size_t *alignments;
    const size_t *first;
    const size_t *last;
    bool offsets_allowed;
    size_t *buffers;
    size_t *offsets;
} frl_memory_request;

typedef frl_error *frl_memory_strategy_fn(void *user, const frl_memory_request *request);

/* Takes the place of the option `memory_strategy`. */
FRL_API void frl_options_set_memory_strategy(frl_options *options, frl_memory_strategy_fn *strategy,
                                             void *user);

#ifdef __cplusplus
}
#endif

#endif
