/* From the paths on a command line to the logs of a run. */
#ifndef LOG_FIND_H
#define LOG_FIND_H

#include "log/log.h"

struct found_logs {
    log_list logs; /* in order of starting */
    text_list notes;
    text_list packed_symbols; /* what each pack has resolved; see symbols_import */
};

enum run_choice { NEWEST_RUN, EVERY_RUN, NAMED_RUN };

/* A path is a log, a pack, or a directory, of which `choice` picks the logs; no path means CUDASPY_DIR. A damaged log
 * among others becomes a note. Returns false, after a message, if nothing could be read or a path is wrong. With
 * NAMED_RUN, finding nothing is no error. */
bool logs_find(struct found_logs *found, char *const *paths, size_t count, enum run_choice choice,
               const char *run_name);

void logs_close(struct found_logs *found);

/* CUDASPY_DIR, or the current directory. */
const char *logs_default_directory(void);

#endif
