/* Stands in for a child process until it ends: signals that were sent to us alone go on to it, and we stop while it is
 * stopped. The child stays in our process group, so terminals, pipelines and group kills reach it by themselves.
 *
 * If we lead that group, the child would have led it but for us, and could not have left it. So a spare group with
 * the child's pid is kept ready, and the two act as one: they share their signals and the terminal. */
#ifndef LAUNCH_RELAY_H
#define LAUNCH_RELAY_H

#include <sys/types.h>

/* How far apart the processes of one job may get the same signal from a scheduler. A signal that is for us alone is
 * passed on this much later. */
enum { RELAY_SPREAD_US = 100000 };

/* Returns the wait status. Every signal must have been blocked since before the child was made. The child must not
 * start its program before `gate` has been closed here. */
int relay_until_end(pid_t program, char *const *command, int gate);

#endif
