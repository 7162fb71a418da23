#include "commands/command.h"
#include "launch/installation.h"

static int run(const struct arguments *arguments) {
    (void)arguments;
    const char *library = installation_library();
    if (!library)
        return EXIT_BAD_INPUT;
    puts(library);
    if (strpbrk(library, PRELOAD_SEPARATORS))
        complain(
            "LD_PRELOAD cannot hold the space or colon in that path; copy the file elsewhere, or use: cudaspy run");
    return 0;
}

const struct command library_command = {"library", "", "Print the path of " LIBRARY_NAME,
                                        "For example: LD_PRELOAD=$(cudaspy library) ./app", run};
