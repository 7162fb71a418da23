#include <locale.h>
#include <stdio_ext.h>

#include "commands/help.h"

static int dispatch(int count, char **arguments) {
    const char *name = arguments[0];
    bool wants_help = word_among(name, strlen(name), "help --help -h");
    if (wants_help && count > 1 && command_named(arguments[1]))
        return command_run(command_named(arguments[1]), 2, (char *[]){arguments[1], "--help", NULL});
    if (command_named(name))
        return command_run(command_named(name), count, arguments);
    if (wants_help)
        help_overview(stdout);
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
    __fsetlocking(stdout, FSETLOCKING_BYCALLER);
    if (count < 2) {
        help_overview(stderr);
        return EXIT_BAD_INPUT;
    }
    int status = dispatch(count - 1, arguments + 1);
    return fflush(stdout) != 0 || ferror(stdout) ? complain("cannot write the output: %s", strerror(errno)) : status;
}
