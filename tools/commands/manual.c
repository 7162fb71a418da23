/* The man pages, from the same tables as `--help`. */
#include "commands/help.h"
#include "common/options.h"

enum { DIRECTORY };

/* A request that takes the next line as its text. */
static void put(FILE *out, const char *request, const char *text) {
    fprintf(out, "%s%s\\&", request, *request ? "\n" : "");
    for (; *text; text++) {
        if (*text == '-')
            fputs("\\-", out);
        else if (*text == '\\')
            fputs("\\e", out);
        else if (*text == '`')
            fputs("\\(ga", out);
        else
            fputc(*text, out);
    }
    fputc('\n', out);
}

static void put_item(FILE *out, const char *term, const char *text) {
    put(out, ".TP\n.B", term);
    put(out, "", text);
}

static FILE *start_page(const char *directory, const char *name, const char *purpose) {
    FILE *out = command_open_output(text_format("%s/%s.1", directory, name), false);
    if (out) {
        fprintf(out, ".TH %s 1 \"\" \"cudaspy " CUDASPY_VERSION "\"\n.nh\n.ad l\n.SH NAME\n", name);
        fprintf(out, "%s \\- %c%s\n", name, ascii_lower(*purpose), purpose + 1);
    }
    return out;
}

static void put_overview(FILE *out) {
    put(out, ".SH SYNOPSIS\n.B", "cudaspy COMMAND [OPTIONS] [OPERAND...]");
    put(out, ".br\n.B", "LD_PRELOAD=$(cudaspy library) PROGRAM [ARGUMENT...]");
    put(out, ".SH DESCRIPTION",
        "libcudaspy.so records an unmodified CUDA program's allocations and failures, in a log for each process. "
        "cudaspy turns the logs into the cause, the line that holds the memory, and the fix.");
    fputs(".SH COMMANDS\n", out);
    EACH_LISTED_COMMAND (command)
        put_item(out, text_format("cudaspy-%s(1)", command->name), text_format("%s.", command->summary));
    fputs(".SH ENVIRONMENT\n", out);
    for (const struct option_row *row = option_rows; row < option_rows + COUNT_OF(option_rows); row++)
        put_item(out, row->variable, text_format("%s (default: %s)", row->meaning, row->documented));
    put_item(out, "NO_COLOR", "no colour on a terminal");
    put(out, ".SH EXIT STATUS", HELP_EXIT_STATUS " cudaspy run ends as its program did.");
    fputs(".SH FILES\n", out);
    put_item(out, "PROGRAM.HOST.PID" CUDASPY_SUFFIX, "a process's log, in CUDASPY_DIR");
    put_item(out, "share/doc/cudaspy/", "the manual, under the prefix that cudaspy is installed in");
    put(out, ".SH SEE ALSO", "cudaspy_mark(3)");
}

static void put_command(FILE *out, const struct command *command) {
    put(out, ".SH SYNOPSIS\n.B", help_usage(command));
    put(out, ".SH DESCRIPTION", help_description(command));
    fputs(".SH OPTIONS\n", out);
    for (const struct flag *flag = command->flags; flag->name; flag++)
        put_item(out, help_flag_text(flag), flag->help);
    put(out, ".SH SEE ALSO", "cudaspy(1)");
}

static int run(const struct arguments *arguments) {
    const char *directory = arguments->values[DIRECTORY] ? arguments->values[DIRECTORY] : ".";
    FILE *out = start_page(directory, "cudaspy", HELP_PURPOSE);
    if (out)
        put_overview(out);
    int status = out ? command_close_output(out, directory) : EXIT_BAD_INPUT;
    EACH_LISTED_COMMAND (command) {
        if (status || !(out = start_page(directory, text_format("cudaspy-%s", command->name), command->summary)))
            return EXIT_BAD_INPUT;
        put_command(out, command);
        status = command_close_output(out, directory);
    }
    return status;
}

const struct command manual_command = {"manual",
                                       "",
                                       "Write the man pages",
                                       "`make install` runs this.",
                                       run,
                                       {[DIRECTORY] = {"dir", "DIR", "where to write them (default: here)"}},
                                       .unlisted = true};
