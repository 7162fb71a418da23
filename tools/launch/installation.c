#include "launch/installation.h"

#include <errno.h>
#include <limits.h>

#include "base/text.h"

const char *installation_program(void) {
    static char program[PATH_MAX];
    if (realpath("/proc/self/exe", program))
        return program;
    complain("cannot find " LIBRARY_NAME ": /proc/self/exe: %s", strerror(errno));
    return NULL;
}

const char *installation_path(const char *path) {
    const char *program = installation_program();
    return program ? text_format("%.*s%s", (int)(basename(program) - program), program, path) : NULL;
}

const char *installation_library(void) {
    /* In a build, in the wheel and the .deb, and in any other installation. */
    static const char *const places[] = {"", "../libexec/cudaspy/", "../lib/"};
    static char library[PATH_MAX];
    const char *directory = installation_path("");
    if (!directory)
        return NULL;
    for (size_t index = 0; index < COUNT_OF(places); index++)
        if (realpath(text_format("%s%s" LIBRARY_NAME, directory, places[index]), library))
            return library;
    complain(LIBRARY_NAME " is neither in %s nor in ../lib from there; keep the two together, or run `make`",
             directory);
    return NULL;
}

bool installation_is_library(const char *path) {
    return text_starts(basename(path), LIBRARY_STEM);
}

bool installation_ranges_are_taken(const char *range_tool) {
    return range_tool && *range_tool && !installation_is_library(range_tool);
}
