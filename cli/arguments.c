#include "arguments.h"

#include <ctype.h>
#include <errno.h>
#include <getopt.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "support/suggest.h"

void text_list_add(text_list *list, const char *text)
{
    list->items = (const char **)reallocate((void *)list->items, list->count + 1, sizeof(char *));
    list->items[list->count++] = text;
}

/* Stores the value in the field. Returns NULL, or what the value should have been. */
typedef const char *store_fn(const char *value, void *field);

static const char *store_switch(const char *value, void *field)
{
    *(bool *)field = true;
    return NULL;
}

static const char *store_text(const char *value, void *field)
{
    *(const char **)field = value;
    return *value ? NULL : "a value";
}

static const char *store_another(const char *value, void *field)
{
    text_list_add(field, value);
    return *value ? NULL : "a value";
}

static const char *store_whole(const char *value, void *field)
{
    char *end = NULL;
    errno = 0;
    *(uint64_t *)field = strtoull(value, &end, 10);
    return isdigit((unsigned char)*value) && !*end && !errno ? NULL : "a whole number";
}

static const char *store_count(const char *value, void *field)
{
    const uint64_t *count = field;
    bool valid = !store_whole(value, field) && *count >= 1 && *count <= 100000000;
    return valid ? NULL : "a number from 1 to 100000000";
}

static const char *store_streams(const char *value, void *field)
{
    return !store_count(value, field) && *(uint64_t *)field <= 1024 ? NULL
                                                                    : "a number from 1 to 1024";
}

static const char *store_seconds(const char *value, void *field)
{
    char *end = NULL;
    double seconds = strtod(value, &end);
    *(double *)field = seconds;
    return !*end && seconds > 0 && isfinite(seconds) ? NULL : "a number above 0";
}

static const char *store_share(const char *value, void *field)
{
    char *end = NULL;
    double share = strtod(value, &end);
    share /= *end == '%' ? 100 : 1;
    *(double *)field = share;
    return !end[*end == '%'] && share > 0 && share < 1 ? NULL : "a share such as 0.02 or 2%";
}

static const char *store_bound(const char *value, void *field)
{
    char *end = NULL;
    double number = strtod(value, &end);
    *(optional_number *)field = (optional_number){true, number};
    return *value && !*end && number >= 0 ? NULL : "a number from 0 up, with a decimal point";
}

static const char *store_channels(const char *value, void *field)
{
    channel_values *channels = field;
    for (channels->count = 0; channels->count < COUNT_OF(channels->values);) {
        char *end = NULL;
        double number = strtod(value, &end);
        if (end == value || !isfinite(number) || (*end && *end != ','))
            break;
        channels->values[channels->count++] = number;
        if (!*end && channels->count != 2)
            return NULL;
        value = *end ? end + 1 : end;
    }
    return "one number, or three with commas between";
}

static const char *store_divisors(const char *value, void *field)
{
    const channel_values *channels = field;
    const char *expected = store_channels(value, field);
    for (size_t i = 0; !expected && i < channels->count; i++)
        expected = channels->values[i] == 0 ? "numbers other than 0" : NULL;
    return expected;
}

typedef struct flag {
    const char *name;
    char letter;
    const char *value; /* NULL for a switch */
    uint32_t groups;
    store_fn *store;
    size_t field;
    const char *help;
} flag;

#define FIELD(name) offsetof(arguments, name)

static const flag flags[] = {
    {"input", 'i', "[NAME=]FILE", TAKES_INPUTS, store_another, FIELD(inputs),
     ".npy, picture, sound, text or raw; if not given, random"},
    {"mean", 0, "M[,M,M]", TAKES_INPUTS, store_channels, FIELD(mean),
     "subtract this from a picture's pixels, which are 0..255"},
    {"std", 0, "S[,S,S]", TAKES_INPUTS, store_divisors, FIELD(deviation), "then divide by this"},
    {"bgr", 0, NULL, TAKES_INPUTS, store_switch, FIELD(bgr), "give a picture as blue, green, red"},
    {"quantise", 0, NULL, TAKES_INPUTS, store_switch, FIELD(quantise),
     "text and float arrays hold real values: quantise them"},
    {"encoding", 0, "NAME", TAKES_INPUTS, store_text, FIELD(encoding),
     "the encoding of text and labels (UTF-8)"},
    {"rate", 0, "HZ", TAKES_INPUTS, store_count, FIELD(rate),
     "resample sound to this rate (the model's, if it says)"},
    {"output", 'o', "DIR", TAKES_RESULTS, store_text, FIELD(output),
     "write output_0.npy, output_1.npy, ... there"},
    {"output", 'o', "FILE", TAKES_FILE, store_text, FIELD(output), "the file to write"},
    {"labels", 0, "FILE", TAKES_RESULTS | TAKES_TRUTH, store_text, FIELD(labels),
     "the classes, one to a line or in JSON"},
    {"top", 0, "K", TAKES_RESULTS, store_count, FIELD(top), "show the K best classes (5)"},
    {"draw", 0, "FILE.png", TAKES_RESULTS, store_text, FIELD(draw),
     "draw the boxes or the mask onto the picture"},
    {"threshold", 0, "T", TAKES_RESULTS, store_bound, FIELD(threshold),
     "the least score that is drawn (0.5)"},
    {"tensor", 0, "NAME", TAKES_RESULTS, store_another, FIELD(tensors),
     "also give this inner tensor, or this layer's"},
    {"dump", 0, "DIR", TAKES_RESULTS, store_text, FIELD(dump), "as -o, and every inner tensor too"},
    {"against", 0, "BACKENDS", TAKES_COMPARISON, store_text, FIELD(against),
     "the other side's backends"},
    {"against-option", 0, "KEY=VALUE", TAKES_COMPARISON, store_another, FIELD(against_options),
     "an option in which the other side differs"},
    {"unoptimised", 0, NULL, TAKES_COMPARISON, store_switch, FIELD(unoptimised),
     "the other side runs no passes"},
    {"expected", 0, "[NAME=]FILE", TAKES_COMPARISON, store_another, FIELD(expected),
     "a .npy file, or a folder from -o or --dump"},
    {"tolerance", 0, "T", TAKES_COMPARISON, store_bound, FIELD(tolerance),
     "the relative error allowed (1e-4; integers 0)"},
    {"save-case", 0, "FILE", TAKES_COMPARISON, store_text, FIELD(case_file),
     "save the first layer that differs, with its inputs"},
    {"html", 0, "FILE", TAKES_DRAWINGS, store_text, FIELD(html),
     "time the layers, and write a page"},
    {"dot", 0, "FILE", TAKES_DRAWINGS, store_text, FIELD(dot), "write a graph for Graphviz"},
    {"trace", 0, "FILE", TAKES_TRACE, store_text, FIELD(trace), "write a trace for Perfetto"},
    {"sort", 0, NULL, TAKES_TRACE, store_switch, FIELD(sort), "show the slowest steps first"},
    {"top", 0, "N", TAKES_TRACE, store_count, FIELD(top), "show only the N slowest"},
    {"runs", 0, "N", TAKES_DURATION, store_count, FIELD(runs), "stop after N timed runs"},
    {"seconds", 0, "S", TAKES_DURATION, store_seconds, FIELD(seconds),
     "stop after S seconds (1, unless --runs is given)"},
    {"fps", 0, "RATE", TAKES_STREAMS, store_seconds, FIELD(fps),
     "run at this frame rate, and count late frames"},
    {"streams", 0, "N", TAKES_STREAMS, store_streams, FIELD(streams),
     "run N streams at once, each with its own runner (1)"},
    {"prompt", 0, "N", TAKES_TOKENS, store_count, FIELD(prompt),
     "give a language model a prompt of N tokens (1)"},
    {"decode", 0, "N", TAKES_TOKENS, store_count, FIELD(decode),
     "then decode N tokens, with the cache carried"},
    {"budget", 0, "ERROR", TAKES_QUANTISING, store_share, FIELD(budget),
     "keep layers wide to stay within this error, such as 2%"},
    {"ports", 0, "TYPE", TAKES_QUANTISING, store_text, FIELD(ports),
     "make float inputs and outputs int8 or uint8"},
    {"weights", 0, "TYPE", TAKES_QUANTISING, store_text, FIELD(weights),
     "narrow only the weights: int4, int8 or float16"},
    {"block", 0, "N", TAKES_QUANTISING, store_count, FIELD(block),
     "how many of those share a scale (32)"},
    {"truth", 0, "FILE", TAKES_TRUTH, store_text, FIELD(truth),
     "each file's name and class, or just its class"},
    {"against", 0, "MODEL", TAKES_TRUTH, store_text, FIELD(against),
     "measure the agreement with this model"},
    {"check", 0, "NAME", TAKES_CHECK, store_text, FIELD(check), "compare this backend with ref"},
    {"cases", 0, "N", TAKES_CHECK, store_count, FIELD(cases),
     "at least N for each layer and type (16)"},
    {"layer", 0, "NAME", TAKES_CHECK, store_text, FIELD(only_layer), "only this layer"},
    {"case", 0, "CASE", TAKES_CHECK, store_text, FIELD(only_case),
     "only this one, as a failure names it"},
    {"timeout", 0, "S", TAKES_CHECK, store_seconds, FIELD(timeout),
     "a case that takes longer has hung (20)"},
    {"serial", 0, NULL, TAKES_CHECK, store_switch, FIELD(serial),
     "never run two runners at once, as for a simulator"},
    {"seed", 0, "N", TAKES_INPUTS | TAKES_CHECK, store_whole, FIELD(seed),
     "the seed of random values (0)"},

    {"backends", 'b', "LIST", 0, store_text, FIELD(backends),
     "the backends to ask, in order (cpu,ref)"},
    {"threads", 't', "N", 0, store_text, FIELD(threads), "how many threads (one for each core)"},
    {"option", 'O', "KEY=VALUE", 0, store_another, FIELD(options),
     "an option of the library or of a backend"},
    {"shape", 0, "NAME=1x3x224x224", 0, store_another, FIELD(shapes), "fix an input's shape"},
    {"plugin", 0, "PATH", 0, store_another, FIELD(plugins), "load a backend, or a folder of them"},
    {"json", 0, NULL, 0, store_switch, FIELD(json), "print JSON, and nothing else, on stdout"},
    {"help", 'h', NULL, 0, store_switch, FIELD(help), "describe the command"},
};

enum {
    POSITIONAL = 1,
    FIRST_LONG_CODE = 256,
};

static bool is_taken(const flag *row, uint32_t groups)
{
    return !row->groups || (row->groups & groups);
}

typedef struct getopt_tables {
    char letters[2 * COUNT_OF(flags) + 3];
    struct option names[COUNT_OF(flags) + 1];
} getopt_tables;

static getopt_tables make_tables(uint32_t groups)
{
    getopt_tables tables = {.letters = "-:"};
    char *letter = tables.letters + 2;
    struct option *name = tables.names;
    for (size_t i = 0; i < COUNT_OF(flags); i++) {
        const flag *row = &flags[i];
        if (!is_taken(row, groups))
            continue;
        *name++ = (struct option){row->name, row->value ? required_argument : no_argument, NULL,
                                  FIRST_LONG_CODE + (int)i};
        if (row->letter)
            *letter++ = row->letter;
        if (row->letter && row->value)
            *letter++ = ':';
    }
    return tables;
}

/* An abbreviation is no match, since a later flag could make it ambiguous. */
static const flag *find_flag(uint32_t groups, int code, const char *typed)
{
    if (code >= FIRST_LONG_CODE) {
        const flag *row = &flags[code - FIRST_LONG_CODE];
        return strcspn(typed + 2, "=") == strlen(row->name) ? row : NULL;
    }
    for (size_t i = 0; i < COUNT_OF(flags); i++) {
        if (code && flags[i].letter == code && is_taken(&flags[i], groups))
            return &flags[i];
    }
    return NULL;
}

static frl_error *unknown_flag(uint32_t groups, const char *command, const char *typed)
{
    char *spelt = format_text("%.*s", (int)strcspn(typed, "="), typed);
    frl_suggestion search = {.wanted = spelt + strspn(spelt, "-")};
    for (size_t i = 0; i < COUNT_OF(flags); i++) {
        if (is_taken(&flags[i], groups))
            frl_suggestion_offer(&search, flags[i].name);
    }
    frl_error *error =
        frl_suggestion_if_near(&search)
            ? bad_usage("%s has no flag '%s'; did you mean '--%s'?", command, spelt, search.nearest)
            : bad_usage("%s has no flag '%s'; see 'ferrule %s --help'", command, spelt, command);
    free(spelt);
    return error;
}

static frl_error *take_positional(uint32_t groups, const char *command, const char *word,
                                  arguments *parsed)
{
    if (!(groups & TAKES_MODEL))
        return bad_usage("%s takes only flags, but was given '%s'", command, word);
    if (parsed->model)
        return bad_usage("%s takes one model, but was given '%s' and '%s'%s", command,
                         parsed->model, word, groups & TAKES_INPUTS ? "; inputs follow -i" : "");
    parsed->model = word;
    return NULL;
}

static frl_error *take_flag(uint32_t groups, const char *command, int code, const char *typed,
                            arguments *parsed)
{
    bool misused = code == ':' || code == '?';
    const flag *row = find_flag(groups, misused ? optopt : code, typed);
    if (!row)
        return unknown_flag(groups, command, typed);
    if (misused && row->value)
        return bad_usage("%s needs a value: %s", typed, row->value);
    if (misused)
        return bad_usage("--%s takes no value", row->name);
    const char *expected = row->store(optarg, (char *)parsed + row->field);
    return expected ? bad_usage("--%s takes %s, not '%s'", row->name, expected, optarg) : NULL;
}

frl_error *arguments_parse(uint32_t groups, int argc, char **argv, arguments *parsed)
{
    *parsed = (arguments){0};
    const getopt_tables tables = make_tables(groups);
    for (;;) {
        const char *typed = argv[optind];
        int code = getopt_long(argc, argv, tables.letters, tables.names, NULL);
        if (code == -1)
            break;
        TRY(code == POSITIONAL ? take_positional(groups, argv[0], optarg, parsed)
                               : take_flag(groups, argv[0], code, typed, parsed));
    }
    for (; optind < argc; optind++)
        TRY(take_positional(groups, argv[0], argv[optind], parsed));
    if ((groups & TAKES_MODEL) && !parsed->model && !parsed->help)
        return bad_usage("%s needs a model; see 'ferrule %s --help'", argv[0], argv[0]);
    return NULL;
}

void arguments_free(arguments *parsed)
{
    free((void *)parsed->options.items);
    free((void *)parsed->shapes.items);
    free((void *)parsed->plugins.items);
    free((void *)parsed->inputs.items);
    free((void *)parsed->tensors.items);
    free((void *)parsed->against_options.items);
    free((void *)parsed->expected.items);
}

const char *option_given(const arguments *parsed, const char *key)
{
    for (size_t i = parsed->options.count; i-- > 0;) {
        const char *pair = parsed->options.items[i];
        if (strncmp(pair, key, strlen(key)) == 0 && pair[strlen(key)] == '=')
            return pair + strlen(key) + 1;
    }
    return NULL;
}

frl_error *refuse_frames(const arguments *parsed)
{
    for (size_t i = 0; i < parsed->options.count; i++) {
        const char *pair = parsed->options.items[i];
        if (!strncmp(pair, "frame=", strlen("frame=")) ||
            !strncmp(pair, "frame.", strlen("frame.")))
            return bad_usage(
                "the option 'frame' is not written to a file: give it when the model is run");
    }
    return NULL;
}

void print_flags(uint32_t groups)
{
    for (const flag *row = flags; row < flags + COUNT_OF(flags); row++) {
        if (groups ? !(row->groups & groups) : row->groups)
            continue;
        char *form = row->letter ? format_text("-%c,", row->letter) : format_text("   ");
        append_text(&form, " --%s %s", row->name, row->value ? row->value : "");
        print_line("  %-30s %s", form, row->help);
        free(form);
    }
}
