/* Where this copy of cudaspy is, wherever its tree has been moved. Each returns NULL after a message. */
#ifndef LAUNCH_INSTALLATION_H
#define LAUNCH_INSTALLATION_H

#define LIBRARY_STEM "libcudaspy"
#define LIBRARY_NAME LIBRARY_STEM ".so"
#define PRELOAD_SEPARATORS " :"

const char *installation_program(void);
const char *installation_library(void);

/* The path, taken from the program's directory. It need not exist. */
const char *installation_path(const char *path);

#endif
