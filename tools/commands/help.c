#include "commands/help.h"

#include "render/screen.h"

enum { HELP_INDENT = 24 };

void help_overview(FILE *out) {
    fputs("cudaspy: " HELP_PURPOSE ".\n\n"
          "  cudaspy run -- ./app                 record a program, then explain\n"
          "  LD_PRELOAD=$(cudaspy library) ./app  record only; later: cudaspy report\n\nCommands:\n",
          out);
    EACH_LISTED_COMMAND (command)
        fprintf(out, "  %-8s %s\n", command->name, command->summary);
    fputs("\n`cudaspy COMMAND --help` lists a command's options.\nExit status: " HELP_EXIT_STATUS "\n", out);
}

const char *help_flag_text(const struct flag *flag) {
    return text_format("%s--%s%s%s", flag->letter ? text_format("-%c, ", flag->letter) : "", flag->name,
                       flag->value ? " " : "", flag->value ? flag->value : "");
}

const char *help_usage(const struct command *command) {
    return text_format("cudaspy %s [OPTIONS]%s%s", command->name, *command->operands ? " " : "", command->operands);
}

const char *help_description(const struct command *command) {
    return text_format("%s. %s", command->summary, command->details);
}

void help_command(const struct command *command) {
    struct screen screen = {stdout, false};
    printf("Usage: %s\n\n", help_usage(command));
    screen_wrap(&screen, "", 0, help_description(command));
    puts("\nOptions:");
    for (const struct flag *flag = command->flags; flag->name; flag++)
        screen_wrap(&screen, text_format("  %s ", help_flag_text(flag)), HELP_INDENT, flag->help);
    screen_wrap(&screen, "  -h, --help", HELP_INDENT, "show this help");
}
