#include "base/options.h"

#include <ctype.h>
#include <inttypes.h>
#include <stdio.h>
#include <string.h>

#include "base/error.h"
#include "base/limits.h"
#include "base/pool.h"
#include "ferrule/operator.h"
#include "numerics/checked.h"

/* A key takes one of its choices, or else a number in its range, or else any text. */
typedef struct general_key {
    const char *name;
    const char *fallback;
    const char *choices[3]; /* the last may be NULL */
    uint64_t least;
    uint64_t most;
} general_key;

static const general_key general_keys[] = {
    {"backends", FRL_DEFAULT_BACKENDS},
    {"plugins"},
    {"signature"},
    {"feed"},
    {"frame"},
    {"cache_dir"},
    {"cache_dir_limit", "0", .most = UINT64_MAX},
    {"map_files", "0", {"0", "1"}},
    {"keep_model", "1", {"0", "1"}},
    {"threads", "0", .most = FRL_MAX_THREADS},
    {"priority"},
    {"timeout_ms", "0", .most = INT32_MAX},
    {"rounding", "float", {"float", "fixed"}},
    {"precision", "fp32", {"fp32", "fp16"}},
    {"fast_math", "0", {"0", "1"}},
    {"quantise_inputs", "auto", {"auto", "always", "never"}},
    {"optimise", "1", {"0", "1"}},
    {"all_outputs", "0", {"0", "1"}},
    {"carry", "none", {"none", "auto"}},
    {"cache_capacity", "0", .most = INT32_MAX},
    {"cache_limit", "0", .most = INT32_MAX},
    {"plan_cache", "8", .least = 1, .most = 4096},
    {"memory_limit", "0", .most = UINT64_MAX},
    {"memory_strategy", "offsets", {"offsets", "buffers"}},
    {"views", "1", {"0", "1"}},
    {"in_place", "1", {"0", "1"}},
    {"seed", .most = UINT64_MAX},
};

static const general_key *find_general_key(const char *name)
{
    for (size_t i = 0; i < FRL_COUNT_OF(general_keys); i++) {
        if (!strcmp(general_keys[i].name, name))
            return &general_keys[i];
    }
    return NULL;
}

void frl_suggest_option(frl_suggestion *suggestion)
{
    for (size_t i = 0; i < FRL_COUNT_OF(general_keys); i++)
        frl_suggestion_offer(suggestion, general_keys[i].name);
}

static bool parse_digits(const char **text, uint64_t *value)
{
    if (!isdigit((unsigned char)**text))
        return false;
    for (*value = 0; isdigit((unsigned char)**text); ++*text) {
        if (!frl_checked_mul(*value, 10, value) || !frl_checked_add(*value, **text - '0', value))
            return false;
    }
    return true;
}

/* Digits, and then perhaps K, M or G for a power of 1024. */
static bool parse_number(const char *text, uint64_t *value)
{
    static const char units[] = "KMG";
    if (!parse_digits(&text, value))
        return false;
    if (!*text)
        return true;
    const char *unit = strchr(units, toupper((unsigned char)*text));
    return unit && !text[1] && frl_checked_mul(*value, 1 << 10 * (unit - units + 1), value);
}

bool frl_parse_shape(const char *text, int *rank, int64_t *dims)
{
    *rank = 0;
    if (!strcmp(text, "scalar"))
        return true;
    while (*rank < FRL_MAX_RANK) {
        uint64_t size = 0;
        bool open = *text == '?';
        text += open;
        if (!open && (!parse_digits(&text, &size) || size > FRL_MAX_TENSOR_BYTES))
            return false;
        dims[(*rank)++] = open ? FRL_OPEN : (int64_t)size;
        if (*text != 'x' && *text != ',')
            return !*text;
        text++;
    }
    return false;
}

static frl_error *check_value(const general_key *key, const char *value)
{
    uint64_t number = 0;
    const char *const *choices = key->choices;
    const bool is_chosen =
        choices[0] && (!strcmp(value, choices[0]) || !strcmp(value, choices[1]) ||
                       (choices[2] && !strcmp(value, choices[2])));
    if (choices[2] && !is_chosen)
        return frl_error_create(FRL_ERROR_OPTION, "option '%s' takes %s, %s or %s, not '%s'",
                                key->name, choices[0], choices[1], choices[2], value);
    if (choices[0] && !is_chosen)
        return frl_error_create(FRL_ERROR_OPTION, "option '%s' takes %s or %s, not '%s'", key->name,
                                key->choices[0], key->choices[1], value);
    if (key->most == UINT64_MAX && !parse_number(value, &number))
        return frl_error_create(FRL_ERROR_OPTION, "option '%s' takes a size such as 64M, not '%s'",
                                key->name, value);
    if (key->most && (!parse_number(value, &number) || number < key->least || number > key->most))
        return frl_error_create(FRL_ERROR_OPTION,
                                "option '%s' takes a number from %" PRIu64 " to %" PRIu64
                                ", not '%s'",
                                key->name, key->least, key->most, value);
    return NULL;
}

bool frl_key_names_tensor(const char *key)
{
    return !strncmp(key, FRL_SHAPE_KEY, strlen(FRL_SHAPE_KEY)) ||
           !strncmp(key, FRL_FRAME_KEY, strlen(FRL_FRAME_KEY)) ||
           !strncmp(key, FRL_OUTPUT_KEY, strlen(FRL_OUTPUT_KEY)) ||
           !strncmp(key, FRL_CARRY_KEY, strlen(FRL_CARRY_KEY));
}

static bool parse_priority(const char *text, frl_priority *priority)
{
    const bool is_negative = *text == '-';
    uint64_t size = 0;
    text += is_negative;
    if (!parse_digits(&text, &size) || *text || size > (is_negative ? 20 : 19))
        return false;
    *priority = (frl_priority){true, is_negative ? -(int)size : (int)size};
    return true;
}

frl_priority frl_options_priority(const frl_options *options)
{
    const char *text = frl_option(options, "priority");
    frl_priority priority = {0};
    if (text)
        parse_priority(text, &priority);
    return priority;
}

static frl_error *check_setting(const char *name, const char *value)
{
    if (!strcmp(name, "priority") && !parse_priority(value, &(frl_priority){0}))
        return frl_error_create(FRL_ERROR_OPTION,
                                "option 'priority' takes a nice value from -20 to 19, not '%s'",
                                value);
    const general_key *key = find_general_key(name);
    if (key)
        return check_value(key, value);
    if (!strncmp(name, FRL_OUTPUT_KEY, strlen(FRL_OUTPUT_KEY)))
        return check_value(&(general_key){name, "0", {"0", "1"}}, value);

    int rank = 0;
    int64_t dims[FRL_MAX_RANK];
    if (!strncmp(name, FRL_SHAPE_KEY, strlen(FRL_SHAPE_KEY)) &&
        !frl_parse_shape(value, &rank, dims))
        return frl_error_create(FRL_ERROR_OPTION,
                                "option '%s' takes a shape such as 1x3x224x224, not '%s'", name,
                                value);
    if (strchr(name, '.'))
        return NULL;
    frl_suggestion suggestion = {.wanted = name};
    frl_suggest_option(&suggestion);
    return frl_suggestion_append(&suggestion,
                                 frl_error_create(FRL_ERROR_OPTION, "unknown option '%s'", name));
}

static frl_setting *find_setting(const frl_options *options, const char *key)
{
    for (size_t i = 0; i < options->setting_count; i++) {
        if (!strcmp(options->settings[i].key, key))
            return &options->settings[i];
    }
    return NULL;
}

static frl_error *set(frl_options *options, const char *key, const char *value, void *handle)
{
    frl_setting copy = {frl_arena_string(&options->arena, key),
                        value ? frl_arena_string(&options->arena, value) : NULL, handle};
    if (!copy.key || (value && !copy.value))
        return frl_out_of_memory();

    frl_setting *setting = find_setting(options, key);
    if (!setting) {
        frl_setting *settings = frl_arena_grow(&options->arena, options->settings,
                                               options->setting_count, sizeof *settings);
        if (!settings)
            return frl_out_of_memory();
        options->settings = settings;
        setting = &settings[options->setting_count++];
    }
    *setting = copy;
    return NULL;
}

frl_error *frl_options_set(frl_options *options, const char *key, const char *value)
{
    if (!key || !value)
        return frl_error_create(FRL_ERROR_ARGUMENT, "an option needs a key and a value");
    FRL_TRY(check_setting(key, value));
    return set(options, key, value, NULL);
}

frl_error *frl_options_set_default(frl_options *options, const char *key, const char *value)
{
    return find_setting(options, key) ? NULL : set(options, key, value, NULL);
}

frl_error *frl_options_set_handle(frl_options *options, const char *key, void *handle)
{
    if (!key)
        return frl_error_create(FRL_ERROR_ARGUMENT, "an option needs a key");
    if (!strchr(key, '.') || frl_key_names_tensor(key))
        return frl_error_create(FRL_ERROR_OPTION, "'%s' is not an option that takes a handle", key);
    return set(options, key, NULL, handle);
}

frl_error *frl_options_add_backend(frl_options *options, const frl_backend *backend)
{
    if (!backend)
        return frl_error_create(FRL_ERROR_ARGUMENT, "the backend is NULL");
    const frl_backend **backends =
        frl_arena_grow(&options->arena, options->backends, options->backend_count, sizeof(void *));
    if (!backends)
        return frl_out_of_memory();
    options->backends = backends;
    backends[options->backend_count++] = backend;
    return NULL;
}

frl_error *frl_options_add_operator(frl_options *options, const frl_operator *custom)
{
    frl_operator own = {0};
    if (custom)
        memcpy(&own, custom, FRL_MIN(custom->size, sizeof own));
    if (!own.name || !own.run)
        return frl_error_create(FRL_ERROR_ARGUMENT, "an operator needs a `size`, a name and `run`");
    own.size = sizeof own;
    own.name = frl_arena_string(&options->arena, own.name);
    frl_operator *operators =
        frl_arena_grow(&options->arena, options->operators, options->operator_count, sizeof own);
    if (!own.name || !operators)
        return frl_out_of_memory();
    options->operators = operators;
    operators[options->operator_count++] = own;
    return NULL;
}

const frl_operator *frl_options_operator(const frl_options *options, const char *name)
{
    for (size_t i = options->operator_count; i-- > 0;) {
        if (!strcmp(options->operators[i].name, name))
            return &options->operators[i];
    }
    return NULL;
}

static frl_error *create_options(frl_allocator allocator, frl_options **options)
{
    frl_options *created = *options = frl_allocate(&allocator, sizeof *created);
    if (!created)
        return frl_out_of_memory();
    created->own_allocator = created->allocator = allocator;
    created->arena.allocator = &created->own_allocator;
    return NULL;
}

frl_error *frl_options_create(frl_options **options)
{
    return create_options(frl_system_allocator(), options);
}

static frl_error *copy_into(frl_options *copy, const frl_options *options)
{
    frl_options_set_logger(copy, options->log, options->log_user);
    frl_options_set_pool(copy, options->pool);
    frl_options_set_memory_strategy(copy, options->strategy, options->strategy_user);
    for (size_t i = 0; i < options->setting_count; i++) {
        const frl_setting *setting = &options->settings[i];
        FRL_TRY(set(copy, setting->key, setting->value, setting->handle));
    }
    for (size_t i = 0; i < options->backend_count; i++)
        FRL_TRY(frl_options_add_backend(copy, options->backends[i]));
    for (size_t i = 0; i < options->operator_count; i++)
        FRL_TRY(frl_options_add_operator(copy, &options->operators[i]));
    return NULL;
}

frl_error *frl_options_copy(const frl_options *options, frl_options **copy)
{
    FRL_TRY(create_options(frl_options_allocator(options), copy));
    frl_error *error = options ? copy_into(*copy, options) : NULL;
    if (error) {
        frl_options_free(*copy);
        *copy = NULL;
    }
    return error;
}

void frl_options_free(frl_options *options)
{
    if (!options)
        return;
    frl_allocator allocator = options->own_allocator;
    frl_pool_free(options->pool);
    frl_arena_free(&options->arena);
    frl_release(&allocator, options);
}

void frl_options_set_allocator(frl_options *options, const frl_allocator *allocator)
{
    options->allocator = allocator ? (frl_allocator){sizeof(frl_allocator), allocator->user,
                                                     allocator->allocate, allocator->release}
                                   : frl_system_allocator();
}

void frl_options_set_logger(frl_options *options, frl_log_fn *log, void *user)
{
    options->log = log;
    options->log_user = user;
}

void frl_options_set_cancel_callback(frl_options *options, frl_cancel_fn *callback, void *user)
{
    options->cancel_callback = callback;
    options->cancel_user = user;
}

frl_cancellation frl_options_cancellation(const frl_options *options)
{
    return options ? (frl_cancellation){false, options->cancel_callback, options->cancel_user}
                   : (frl_cancellation){false};
}

void frl_options_set_pool(frl_options *options, frl_pool *pool)
{
    frl_pool *previous = options->pool;
    options->pool = frl_pool_retain(pool);
    frl_pool_free(previous);
}

void frl_options_set_memory_strategy(frl_options *options, frl_memory_strategy_fn *strategy,
                                     void *user)
{
    options->strategy = strategy;
    options->strategy_user = user;
}

frl_allocator frl_options_allocator(const frl_options *options)
{
    return options ? options->allocator : frl_system_allocator();
}

const char *frl_option(const frl_options *options, const char *key)
{
    const frl_setting *setting = find_setting(options, key);
    if (setting)
        return setting->value;
    const general_key *general = find_general_key(key);
    return general ? general->fallback : NULL;
}

void *frl_option_handle(const frl_options *options, const char *key)
{
    const frl_setting *setting = find_setting(options, key);
    return setting ? setting->handle : NULL;
}

uint64_t frl_option_number(const frl_options *options, const char *key)
{
    const char *text = frl_option(options, key);
    uint64_t value = 0;
    return text && parse_number(text, &value) ? value : 0;
}

bool frl_option_is(const frl_options *options, const char *key, const char *value)
{
    const char *text = frl_option(options, key);
    return text && !strcmp(text, value);
}

void frl_log(const frl_options *options, frl_severity severity, const char *format, ...)
{
    if (!options->log)
        return;
    char message[1024];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(message, sizeof message, format, arguments);
    va_end(arguments);
    options->log(options->log_user, severity, message);
}
