/* A loaded file as the kernel lists it, for C libraries whose loader cannot be asked without its lock. */
#ifndef SYSTEM_MAPPED_FILE_H
#define SYSTEM_MAPPED_FILE_H

#include <link.h>
#include <stdbool.h>

/* Fills in the bias, the path and the segments of the file whose code is at the address, which must stay loaded
 * meanwhile. False for code that is in no file, and without /proc. Takes no lock, but much stack. */
bool mapped_file_find(uintptr_t address, struct dl_phdr_info *info);

#endif
