/* Where this copy of cudaspy is, wherever its tree has been moved. A path that cannot be found is NULL, after a
 * message. */
#ifndef LAUNCH_INSTALLATION_H
#define LAUNCH_INSTALLATION_H

#include <stdbool.h>

#define LIBRARY_STEM "libcudaspy"
#define LIBRARY_NAME LIBRARY_STEM ".so"
#define PRELOAD_SEPARATORS " :"

const char *installation_program(void);
const char *installation_library(void);

/* The path, taken from the program's directory. It need not exist. */
const char *installation_path(const char *path);

/* Whether the path names any copy of the library, of any release. */
bool installation_is_library(const char *path);

/* Whether that value of NVTX's variable, which may be NULL, gives the ranges to another tool, such as a profiler. */
bool installation_ranges_are_taken(const char *range_tool);

#endif
