/* `--help`, from the commands' tables. */
#ifndef COMMANDS_HELP_H
#define COMMANDS_HELP_H

#include "commands/command.h"

#define HELP_PURPOSE "find out why a CUDA program ran out of memory"
#define HELP_EXIT_STATUS "0 done, 1 a condition that was asked about was met, 2 bad input."

void help_overview(FILE *out);
void help_command(const struct command *command);

/* "-o, --output FILE" */
const char *help_flag_text(const struct flag *flag);

/* "cudaspy diff [OPTIONS] A B" */
const char *help_usage(const struct command *command);

/* Its summary and its details. */
const char *help_description(const struct command *command);

#endif
