#include <locale.h>

#include "commands/command.h"

static const struct command *const commands[] = {&run_command,   &report_command, &events_command,
                                                 &watch_command, &diff_command,   &export_command,
                                                 &pack_command,  &gpus_command,   &probe_command};

static void print_usage(FILE *out) {
    fputs("cudaspy finds out why a CUDA program ran out of memory.\n\n"
          "  cudaspy run -- ./app                 record a program, then explain\n"
          "  LD_PRELOAD=libcudaspy.so ./app       record only; later: cudaspy report\n\nCommands:\n",
          out);
    for (size_t index = 0; index < COUNT_OF(commands); index++)
        fprintf(out, "  %-8s %s\n", commands[index]->name, commands[index]->summary);
    fputs("\n`cudaspy COMMAND --help` lists a command's options.\n"
          "Exit status: 0 done, 1 a condition that was asked about was met, 2 bad input.\n",
          out);
}

static int dispatch(int count, char **arguments) {
    const char *name = arguments[0];
    bool wants_help = word_among(name, strlen(name), "help --help -h");
    if (wants_help && count > 1)
        return dispatch(2, (char *[]){arguments[1], "--help", NULL});
    for (size_t index = 0; index < COUNT_OF(commands); index++)
        if (word_among(name, strlen(name), commands[index]->name))
            return command_run(commands[index], count, arguments);
    if (wants_help)
        print_usage(stdout);
    else if (word_among(name, strlen(name), "version --version -v"))
        puts("cudaspy " CUDASPY_VERSION);
    else if (strstr(name, CUDASPY_SUFFIX))
        return complain("to read a log: cudaspy report %s", name);
    else if (strchr(name, '/'))
        return complain("to record a program: cudaspy run -- %s", name);
    else
        return complain("%s is not a command; see: cudaspy --help", name);
    return 0;
}

int main(int count, char **arguments) {
    /* Names are UTF-8 whatever the user's locale, and numbers keep their point. */
    setlocale(LC_CTYPE, "C.UTF-8");
    if (count < 2) {
        print_usage(stderr);
        return EXIT_BAD_INPUT;
    }
    int status = dispatch(count - 1, arguments + 1);
    return command_close_output(stdout, NULL) ? EXIT_BAD_INPUT : status;
}
