/* Has one of the kernel's own threads free a deleted file.
 *
 * Whoever lets go of such a file last frees its pages and blocks, and for that waits for the disk, however small the
 * steps. The library has no thread to give that to. */
#ifndef SYSTEM_DISPOSAL_H
#define SYSTEM_DISPOSAL_H

/* Returns a descriptor that keeps the file alive, and whose closing returns at once: close it after all the others.
 * Returns -1 if the kernel does not offer this. Not for two threads at once. */
int disposal_hold(int descriptor);

#endif
