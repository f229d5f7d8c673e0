#include <errno.h>
#include <signal.h>
#include <string.h>

#include "commands.h"
#include "support/suggest.h"

typedef struct command {
    const char *name;
    exit_status (*perform)(const arguments *given);
    uint32_t groups;
    const char *usage;
    const char *summary;
    const char *examples[5];
} command;

static const command commands[] = {
    {"run",
     command_run,
     TAKES_MODEL | TAKES_INPUTS | TAKES_RESULTS,
     "MODEL [-i [NAME=]FILE]... [-o DIR] [--labels FILE] [--top K]",
     "Run a model once and show its outputs",
     {"mobilenet.tflite -i bird.jpg --labels imagenet.txt",
      "resnet.onnx -i bird.jpg --mean 123.7,116.3,103.5 --std 58.4,57.1,57.4",
      "ssd.tflite -i photos/ --labels coco.txt --draw found/",
      "bert.onnx -i ids=ids.npy -i mask=mask.npy -o results"}},
    {"info",
     command_info,
     TAKES_MODEL,
     "MODEL",
     "Show a model's inputs, outputs and operators",
     {"model.onnx"}},
    {"bench",
     command_bench,
     TAKES_MODEL | TAKES_INPUTS | TAKES_DURATION | TAKES_STREAMS | TAKES_TOKENS,
     "MODEL [--runs N] [--seconds S]",
     "Measure a model's time and memory",
     {"model.tflite -t 4 --seconds 5", "detector.onnx --shape input=1x3x320x320 --json",
      "detector.tflite -O 'frame=nv12 1920x1080' --fps 30 --streams 4"}},
    {"explain",
     command_explain,
     TAKES_MODEL | TAKES_INPUTS | TAKES_DRAWINGS | TAKES_DURATION,
     "MODEL [--html FILE] [--dot FILE]",
     "Show where each layer runs and why, and the memory plan",
     {"model.tflite -b opencl,cpu --html model.html",
      "model.tflite --plugin ./libnpu.so -b npu,cpu"}},
    {"profile",
     command_profile,
     TAKES_MODEL | TAKES_INPUTS | TAKES_DURATION | TAKES_TRACE | TAKES_TOKENS,
     "MODEL [--trace FILE]",
     "Show each layer's time, work and share of the peak rate",
     {"model.onnx -t 1 --top 10", "model.tflite -b opencl,cpu --trace trace.json"}},
    {"compare",
     command_compare,
     TAKES_MODEL | TAKES_INPUTS | TAKES_COMPARISON,
     "MODEL --against BACKENDS [--tolerance T]",
     "Find the first layer at which two ways of running a model differ",
     {"model.tflite -b npu,cpu --against ref --save-case case.frl",
      "model.onnx --against ref --unoptimised", "model.onnx -i x.npy --expected y.npy"}},
    {"save",
     command_save,
     TAKES_MODEL | TAKES_FILE,
     "MODEL -o FILE.frl",
     "Save a model in Ferrule's own format",
     {"model.onnx -o model.frl"}},
    {"quantise",
     command_quantise,
     TAKES_MODEL | TAKES_INPUTS | TAKES_FILE | TAKES_QUANTISING,
     "MODEL -i FOLDER -o FILE.frl [--budget ERROR]",
     "Make a float model int8, or narrow its weights, and show the cost",
     {"model.onnx -i photos/ --mean 127.5 --std 127.5 -o model.frl",
      "model.tflite -i photos/ --budget 2% --ports uint8 -o model.frl",
      "decoder.onnx --weights int4 -o decoder.frl"}},
    {"evaluate",
     command_evaluate,
     TAKES_MODEL | TAKES_INPUTS | TAKES_TRUTH,
     "MODEL -i FOLDER [--truth FILE] [--against MODEL]",
     "Measure a classifier's accuracy, or two models' agreement",
     {"model.frl -i classes/ --labels labels.txt", "model.frl -i photos/ --truth classes.csv",
      "model.frl -i photos/ --against model.onnx"}},
    {"export",
     command_export,
     TAKES_MODEL | TAKES_FILE,
     "MODEL -o FILE.tosa",
     "Lower a model to one TOSA 1.0 graph",
     {"model.tflite -o model.tosa", "detector.onnx --shape input=1x3x320x320 -o detector.tosa"}},
    {"backends",
     command_backends,
     TAKES_CHECK,
     "[--check NAME]",
     "List the backends, or check that one is right",
     {"--plugin ./libnpu.so --check npu", "--check cpu --cases 100 --seed 7"}},
    {"execute-network",
     NULL,
     0,
     "-m MODEL [-c BACKENDS] [-d FILES]",
     "Run a model with the flags of Arm NN's ExecuteNetwork",
     {"-m model.tflite -c CpuAcc,CpuRef -d input.txt -w output.txt"}},
};

static const command *const commands_end = commands + COUNT_OF(commands);

static void print_overview(void)
{
    puts("Ferrule runs trained neural networks from .tflite, .onnx, .tosa and .armnn "
         "files.\n\nUsage:");
    for (const command *row = commands; row < commands_end; row++)
        print_line("  ferrule %-8s %s", row->name, row->usage);
    puts("  ferrule COMMAND --help\n  ferrule --version\n\nCommands:");
    for (const command *row = commands; row < commands_end; row++)
        print_line("  %-16s %s", row->name, row->summary);
    puts("\nFlags of every command:");
    print_flags(0);
    puts("\nExamples:");
    for (const command *row = commands; row < commands_end; row++)
        print_line("  ferrule %s %s", row->name, row->examples[0]);
    puts("\nExit status: 0 done, 1 failed, 2 wrong usage, 3 a check found a difference.");
}

static void print_help(const command *row)
{
    print_line("Usage: ferrule %s %s", row->name, row->usage);
    printf("\n%s.\n\nFlags:\n", row->summary);
    if (row->groups)
        print_flags(row->groups);
    if (row->perform)
        print_flags(0);
    else
        print_armnn_flags();
    puts("\nExamples:");
    for (const char *const *example = row->examples; *example; example++)
        print_line("  ferrule %s %s", row->name, *example);
}

static frl_error *find_command(const char *name, const command **found)
{
    frl_suggestion search = {.wanted = name};
    for (*found = commands; *found < commands_end; ++*found) {
        if (strcmp((*found)->name, name) == 0)
            return NULL;
        frl_suggestion_offer(&search, (*found)->name);
    }
    frl_suggestion_offer(&search, "--help");
    frl_suggestion_offer(&search, "--version");
    if (frl_suggestion_if_near(&search))
        return bad_usage("unknown command '%s'; did you mean '%s'?", name, search.nearest);
    return bad_usage("'%s' is not a command, and one must come first; see 'ferrule --help'", name);
}

static exit_status perform(int argc, char **argv, bool help)
{
    const command *row = NULL;
    arguments given = {0};
    exit_status status = conclude(find_command(argv[0], &row));
    if (status == STATUS_DONE && !help)
        status = row->perform ? conclude(arguments_parse(row->groups, argc, argv, &given))
                              : command_execute_network(argc, argv, &help);
    if (status == STATUS_DONE && (help || given.help))
        print_help(row);
    else if (status == STATUS_DONE && row->perform)
        status = row->perform(&given);
    arguments_free(&given);
    return status;
}

static exit_status dispatch(int argc, char **argv)
{
    if (argc < 1)
        return conclude(bad_usage("no command was given; see 'ferrule --help'"));
    if (strcmp(argv[0], "--version") == 0) {
        print_line("ferrule %s", frl_version());
        return STATUS_DONE;
    }
    if (strcmp(argv[0], "--help") != 0 && strcmp(argv[0], "-h") != 0 &&
        strcmp(argv[0], "help") != 0)
        return perform(argc, argv, false);
    if (argc > 1)
        return perform(argc - 1, argv + 1, true);
    print_overview();
    return STATUS_DONE;
}

int main(int argc, char **argv)
{
    /* A write past the file size limit then fails like any other, and is cleaned up. */
    signal(SIGXFSZ, SIG_IGN);
    exit_status status = dispatch(argc - 1, argv + 1);
    if (fflush(stdout) != 0 || ferror(stdout)) {
        note("cannot write to standard output: %s", strerror(errno));
        return STATUS_FAILED;
    }
    return (int)status;
}
