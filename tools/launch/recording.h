/* The surroundings in which a program is recorded: the preload, and a name by which its logs are found again.
 *
 * Runs nest, as when a recorded script calls `cudaspy run`. An inner run's name is the outer's with a part added, so
 * its logs belong to both, and it tells the outer ones where they go. */
#ifndef LAUNCH_RECORDING_H
#define LAUNCH_RECORDING_H

#include "launch/launch.h"
#include "log/find.h"

struct recording {
    struct named_run run;
    text_list environment; /* for struct launch */
    int mailbox;           /* the descriptor to which inner runs write their directories; keep it open */
    const char *link;      /* to the library, if its own path will not do */
};

/* Logs go to logs_default_directory. Returns false after a message. */
bool recording_begin(struct recording *recording);

/* Instead of recording_begin and recording_end, for a program that this process is about to become: sets our own
 * environment. */
bool recording_take_on(const char *directory, const char *name);

/* Call when the program has ended. `run` is then ready for logs_find_run. */
void recording_end(struct recording *recording);

#endif
