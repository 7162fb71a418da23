/* A pack: the logs of a run and their resolved symbols, in one gzip stream.
 *
 *     "CUDASPYP"  { bytes: u64, running: u64, log }...  0: u64  bytes: u64  symbols
 */
#ifndef LOG_PACK_H
#define LOG_PACK_H

#include "log/log.h"

bool pack_is(const char *path);

/* Adds the pack's logs and its symbols. Returns NULL, or why it cannot be read. */
const char *pack_open(const char *path, log_list *logs, text_list *symbols);

bool pack_write(FILE *out, const log_list *logs, const char *symbols);

#endif
