/* The commands, one to a file in commands/. main.c lists them. */
#ifndef CLI_COMMANDS_H
#define CLI_COMMANDS_H

#include "arguments.h"

exit_status command_run(const arguments *given);
exit_status command_info(const arguments *given);
exit_status command_bench(const arguments *given);
exit_status command_explain(const arguments *given);
exit_status command_profile(const arguments *given);
exit_status command_compare(const arguments *given);
exit_status command_save(const arguments *given);
exit_status command_quantise(const arguments *given);
exit_status command_evaluate(const arguments *given);
exit_status command_export(const arguments *given);
exit_status command_backends(const arguments *given);
/* Its flags are Arm NN's, so it reads them itself (armnn/). */
exit_status command_execute_network(int argc, char **argv, bool *wants_help);
void print_armnn_flags(void);

#endif
