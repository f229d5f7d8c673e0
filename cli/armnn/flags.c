#include "armnn/flags.h"

#include <getopt.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

#include "commands.h"
#include "support/suggest.h"

typedef struct flag {
    const char *name;
    char letter;
    const char *value; /* NULL for a switch; a "LIST" may be repeated */
    const char *help;  /* or why the flag has no meaning here */
    bool is_refused;   /* going on without it would not give what was asked for */
} flag;

static const char always[] = "Ferrule always works that way";
static const char external[] = "`ferrule profile --trace` writes a trace";

static const flag flags[] = {
    [ARMNN_MODEL] = {"model-path", 'm', "FILE", "the model"},
    [ARMNN_COMPUTE] = {"compute", 'c', "LIST", "the backends to ask, in order"},
    [ARMNN_PLUGINS] = {"dynamic-backends-path", 'b', "DIR", "load the plug-ins there"},
    [ARMNN_INPUT_FILES] = {"input-tensor-data", 'd', "LIST", "the inputs' files, or sets of them"},
    [ARMNN_INPUT_SHAPES] = {"input-tensor-shape", 's', "1,8:1,4", "the inputs' shapes"},
    [ARMNN_INPUT_NAMES] = {"input-name", 'i', "LIST", "the order of those files and shapes"},
    [ARMNN_QUANTISE] = {"quantize-input", 'q', NULL, "the files hold real values"},
    [ARMNN_ITERATIONS] = {"iterations", 'I', "N", "run N times, with the sets in turn"},
    [ARMNN_THRESHOLD] = {"threshold-time", 'r', "MS", "fail if a run takes longer"},
    [ARMNN_OUTPUT_NAMES] = {"output-name", 'o', "LIST", "the outputs to give, in order"},
    [ARMNN_OUTPUT_FILES] = {"write-outputs-to-file", 'w', "LIST", "the outputs' text files"},
    [ARMNN_DEQUANTISE] = {"dequantize-output", 'l', NULL, "give real values"},
    [ARMNN_QUIET] = {"do-not-print-output", 'N', NULL, "print only the times"},
    [ARMNN_PRINT_INNER] = {"print-intermediate-layers", 'p', NULL, "print the inner tensors too"},
    [ARMNN_SAVE_INNER] = {"print-intermediate-layers-to-file", 'F', NULL,
                          "save them in intermediate-layers"},
    [ARMNN_PROFILE] = {"event-based-profiling", 'e', NULL, "then `ferrule profile`"},
    [ARMNN_DRAW] = {"visualize-optimized-model", 'v', NULL, "then `ferrule explain --dot`"},
    [ARMNN_COMPARE] = {"compare-output-with-backend", 'B', "LIST", "then `ferrule compare`"},
    [ARMNN_THREADS] = {"number-of-threads", 0, "N", "how many threads"},
    [ARMNN_FAST_MATH] = {"enable-fast-math", 0, NULL, "fast_math=1"},
    [ARMNN_FP16] = {"fp16-turbo-mode", 0, NULL, "precision=fp16"},
    [ARMNN_CACHE] = {"cached-network-filepath", 0, "FILE", "cache_dir=FILE.ferrule"},
    [ARMNN_TUNING_FILE] = {"tuning-path", 0, "FILE", "the same"},
    [ARMNN_TUNING_LEVEL] = {"tuning-level", 0, "0..3", "how hard to tune the GPU's kernels"},
    [ARMNN_SUBGRAPH] = {"subgraph-number", 'x', "0", "only the first can be run here"},
    [ARMNN_HELP] = {"help", 'h', NULL, "describe the command"},

    {"compare-with-tflite", 'A', NULL, "`-B CpuRef` compares with the reference backend", true},
    {"compare-output", 'C', "FILE", "`ferrule compare --expected` takes saved outputs", true},
    {"serialize-to-armnn", 0, NULL, "`ferrule save` writes Ferrule's own format", true},

    {"tflite-executor", 'T', "NAME", "Ferrule runs the whole model itself"},
    {"save-cached-network", 0, NULL, "a cache is written whenever it is missing or stale"},
    {"MLGOTuningFilePath", 0, "FILE", "it is for Arm's own GPU kernels"},
    {"bf16-turbo-mode", 0, NULL, "--fp16-turbo-mode is the nearest"},
    {"thread-pool-size", 'P', "N", "runs follow one another"},
    {"concurrent", 'n', NULL, "runs follow one another"},
    {"model-format", 'f', "NAME", "the model's bytes tell that"},
    {"input-type", 'y', "LIST", "the model tells that"},
    {"output-type", 'z', "LIST", "the model tells that"},
    {"infer-output-shape", 0, NULL, always},
    {"allow-expanded-dims", 0, NULL, always},
    {"parse-unsupported", 0, NULL, always},
    {"reuse-buffers", 'R', NULL, always},
    {"import-inputs-if-aligned", 0, NULL, always},
    {"output-network-details", 0, NULL, "`ferrule explain` describes each layer"},
    {"output-network-details-only", 0, NULL, "`ferrule explain` describes each layer"},
    {"enable-external-profiling", 'a', NULL, external},
    {"file-only-external-profiling", 'g', NULL, external},
    {"file-format", 0, "NAME", external},
    {"outgoing-capture-file", 'j', "FILE", external},
    {"incoming-capture-file", 'k', "FILE", external},
    {"timeline-profiling", 0, NULL, external},
    {"counter-capture-period", 'u', "N", external},
};

enum {
    POSITIONAL = 1,
    FIRST_LONG_CODE = 256,
};

static frl_error *unknown_flag(const char *typed)
{
    char *spelt = format_text("%.*s", (int)strcspn(typed, "="), typed);
    frl_suggestion search = {.wanted = spelt + strspn(spelt, "-")};
    for (size_t i = 0; i < COUNT_OF(flags); i++)
        frl_suggestion_offer(&search, flags[i].name);
    const char *meant = frl_suggestion_if_near(&search);
    frl_error *error =
        meant ? bad_usage("execute-network has no flag '%s'; did you mean '--%s'?", spelt, meant)
              : bad_usage("execute-network has no flag '%s'; see 'ferrule execute-network --help'",
                          spelt);
    free(spelt);
    return error;
}

/* A switch may be given as --name=false. */
static frl_error *read_switch(const flag *row, const char **value)
{
    if (!*value || !strcasecmp(*value, "true") || !strcmp(*value, "1"))
        *value = "1";
    else if (!strcasecmp(*value, "false") || !strcmp(*value, "0"))
        *value = NULL;
    else
        return bad_usage("--%s takes true or false, not '%s'", row->name, *value);
    return NULL;
}

static frl_error *take_flag(size_t index, const char *value, armnn_flags *parsed)
{
    const flag *row = &flags[index];
    if (!row->value)
        TRY(read_switch(row, &value));
    if (!value || !*value)
        return NULL;
    if (row->is_refused)
        return bad_usage("--%s has no meaning here: %s", row->name, row->help);
    if (index >= ARMNN_FLAG_COUNT) {
        note("--%s has no meaning here: %s", row->name, row->help);
        return NULL;
    }
    char *before = parsed->values[index];
    bool adds = before && row->value && !strcmp(row->value, "LIST");
    parsed->values[index] = adds ? format_text("%s,%s", before, value) : format_text("%s", value);
    free(before);
    return NULL;
}

frl_error *armnn_flags_parse(int argc, char **argv, armnn_flags *parsed)
{
    char letters[2 * COUNT_OF(flags) + 3] = "-:";
    char *letter = letters + 2;
    struct option names[COUNT_OF(flags) + 1] = {{0}};
    for (size_t i = 0; i < COUNT_OF(flags); i++) {
        const flag *row = &flags[i];
        names[i] = (struct option){row->name, row->value ? required_argument : optional_argument,
                                   NULL, FIRST_LONG_CODE + (int)i};
        if (row->letter)
            *letter++ = row->letter;
        if (row->letter && row->value)
            *letter++ = ':';
    }
    for (;;) {
        const char *typed = argv[optind];
        int code = getopt_long(argc, argv, letters, names, NULL);
        if (code == -1 && optind >= argc)
            return NULL;
        if (code == -1 || code == POSITIONAL)
            return bad_usage("execute-network takes only flags, but was given '%s'", typed);
        if (code == ':')
            return bad_usage("%s needs a value", typed);
        size_t index = code >= FIRST_LONG_CODE ? (size_t)code - FIRST_LONG_CODE : 0;
        while (code < FIRST_LONG_CODE && index < COUNT_OF(flags) && flags[index].letter != code)
            index++;
        TRY(index < COUNT_OF(flags) ? take_flag(index, optarg, parsed) : unknown_flag(typed));
    }
}

void armnn_flags_free(armnn_flags *parsed)
{
    for (size_t i = 0; i < ARMNN_FLAG_COUNT; i++)
        free(parsed->values[i]);
}

void print_armnn_flags(void)
{
    for (const flag *row = flags; row < flags + ARMNN_FLAG_COUNT; row++) {
        char *form = row->letter ? format_text("-%c,", row->letter) : format_text("   ");
        append_text(&form, " --%s %s", row->name, row->value ? row->value : "");
        print_line("  %-40s %s", form, row->help);
        free(form);
    }
}
