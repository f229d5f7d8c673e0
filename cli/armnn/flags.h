/* The flags of Arm NN's ExecuteNetwork. */
#ifndef CLI_ARMNN_FLAGS_H
#define CLI_ARMNN_FLAGS_H

#include "common.h"

/* Those that have a meaning here. */
typedef enum armnn_flag {
    ARMNN_MODEL,
    ARMNN_COMPUTE,
    ARMNN_PLUGINS,
    ARMNN_INPUT_FILES,
    ARMNN_INPUT_SHAPES,
    ARMNN_INPUT_NAMES,
    ARMNN_QUANTISE,
    ARMNN_ITERATIONS,
    ARMNN_THRESHOLD,
    ARMNN_OUTPUT_NAMES,
    ARMNN_OUTPUT_FILES,
    ARMNN_DEQUANTISE,
    ARMNN_QUIET,
    ARMNN_PRINT_INNER,
    ARMNN_SAVE_INNER,
    ARMNN_PROFILE,
    ARMNN_DRAW,
    ARMNN_COMPARE,
    ARMNN_THREADS,
    ARMNN_FAST_MATH,
    ARMNN_FP16,
    ARMNN_CACHE,
    ARMNN_TUNING_FILE,
    ARMNN_TUNING_LEVEL,
    ARMNN_SUBGRAPH,
    ARMNN_HELP,
    ARMNN_FLAG_COUNT,
} armnn_flag;

/* Each flag's value, or NULL if it is not given or is a switch that is off. */
typedef struct armnn_flags {
    char *values[ARMNN_FLAG_COUNT];
} armnn_flags;

/* Start `parsed` zeroed, and free it also after an error. `argv[0]` is the command's name. */
frl_error *armnn_flags_parse(int argc, char **argv, armnn_flags *parsed);
void armnn_flags_free(armnn_flags *parsed);

#endif
