/* The flags of every command. */
#ifndef CLI_ARGUMENTS_H
#define CLI_ARGUMENTS_H

#include "common.h"

/* Every command takes the flags that are in no group, and names the groups that it takes too. */
typedef enum flag_group {
    TAKES_MODEL = 1,
    TAKES_INPUTS = 2,
    TAKES_RESULTS = 4,
    TAKES_DURATION = 8,
    TAKES_CHECK = 16,
    TAKES_FILE = 32,
    TAKES_DRAWINGS = 64,
    TAKES_TRACE = 128,
    TAKES_COMPARISON = 256,
    TAKES_TOKENS = 512,
    TAKES_QUANTISING = 1024,
    TAKES_TRUTH = 2048,
    TAKES_STREAMS = 1 << 16,
} flag_group;

typedef struct text_list {
    const char **items;
    size_t count;
} text_list;

void text_list_add(text_list *list, const char *text);

/* One value for all of a picture's channels, or one for each of three. */
typedef struct channel_values {
    size_t count; /* 0 if not given */
    double values[3];
} channel_values;

typedef struct optional_number {
    bool is_given;
    double value;
} optional_number;

/* What is not given is zero. */
typedef struct arguments {
    const char *model;
    const char *backends;
    const char *threads;
    text_list options;
    text_list shapes;
    text_list plugins;
    bool json;
    bool help;

    text_list inputs;
    channel_values mean;
    channel_values deviation;
    bool bgr;
    bool quantise;
    const char *encoding;
    uint64_t rate;
    uint64_t seed;

    const char *output;
    const char *labels;
    uint64_t top;
    text_list tensors;
    const char *dump;
    const char *draw;
    optional_number threshold;

    uint64_t runs;
    double seconds;
    double fps;
    uint64_t streams;
    uint64_t prompt;
    uint64_t decode;
    const char *html;
    const char *dot;
    const char *trace;
    bool sort;

    const char *against;
    text_list against_options;
    bool unoptimised;
    text_list expected;
    optional_number tolerance;
    const char *case_file;

    double budget;
    const char *ports;
    const char *weights;
    uint64_t block;
    const char *truth;

    const char *check;
    uint64_t cases;
    const char *only_layer;
    const char *only_case;
    double timeout;
    bool serial;
} arguments;

/* `argv[0]` is the command's name. Call `arguments_free` even if this fails. */
frl_error *arguments_parse(uint32_t groups, int argc, char **argv, arguments *parsed);
void arguments_free(arguments *parsed);
/* The value that -O last gave the key, or NULL. */
const char *option_given(const arguments *parsed, const char *key);
/* For a command that writes a model, which would lack what the option `frame` adds. */
frl_error *refuse_frames(const arguments *parsed);
/* Describes the flags of these groups, or with none those that every command takes. */
void print_flags(uint32_t groups);

#endif
