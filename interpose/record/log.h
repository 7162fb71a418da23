/* The log: stamps and encodes records and keeps the file under its cap. Hold the recorder's lock unless a
 * declaration says otherwise. A log that cannot be written says so once on stderr and counts what it drops. */
#ifndef RECORD_LOG_H
#define RECORD_LOG_H

#include <stdbool.h>

#include "cudaspy/format.h"

/* Creates the file and writes `process` as its first record. */
void log_open(const struct cudaspy_process *process);

/* Call once the log says whose it is. A reader on another host cannot tell which run an empty file belongs to. */
void log_share(void);

/* Fills in the thread and the time. The record is safe from a kill once this returns the bytes that it took. */
size_t log_write(struct cudaspy_record *record);

/* The same, quickly, for the records that come at every event. Each returns its time. */
uint64_t log_write_alloc(struct cudaspy_alloc fields);
uint64_t log_write_free(struct cudaspy_free fields);
uint64_t log_write_work(struct cudaspy_work fields);

/* The records' clock. Needs no lock. */
uint64_t log_now_us(void);

/* Counts a record that could not be made. */
void log_lose(void);

/* The log's path as a word for a shell, or NULL if there is no log. Needs no lock. */
const char *log_quoted_path(void);

void log_mark_exit(int status);

/* In a forked child: lets go of the parent's file. */
void log_forget(void);

#endif
