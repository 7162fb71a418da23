/* The program's nested ranges, as phases.
 *
 * A program can open millions, so opening one writes nothing and takes no lock. The phase is logged when memory is next
 * asked for. Its name is the path of the outermost few ranges, without their counters: "epoch #/forward". */
#ifndef RECORD_RANGES_H
#define RECORD_RANGES_H

#include <stdatomic.h>
#include <stdbool.h>
#include <stdint.h>

/* These are for the calling thread. A range with no name is no phase, and must be popped all the same. */
void ranges_push(const char *name);
void ranges_pop(void);

/* A range that belongs to no thread, and counts only while no thread has one. Returns its id, which may be 0. */
uint64_t ranges_start(const char *name);
void ranges_end(uint64_t id);

/* A copy of a name that lasts for ever, or NULL once there are too many. */
const char *ranges_keep_name(const char *name);

extern atomic_bool ranges_have_changed;

/* With the recorder's lock held. Returns the phase if it is not the one last returned, and otherwise NULL. Outside all
 * ranges it is empty. */
const char *ranges_take_change(void);

#endif
