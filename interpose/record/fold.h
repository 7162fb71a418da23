/* Makes a full log small again, by rewriting it without the detail that fold_plan lets go. */
#ifndef RECORD_FOLD_H
#define RECORD_FOLD_H

#include "common/codec.h"
#include "record/file.h"

/* The new log takes the old one's name in one rename, so a kill at any point leaves one of them, whole. On success
 * `file` and `codec` carry on in it. Returns 0 or an errno value: EFBIG if it cannot fit in `most_bytes`. */
int fold_log(struct log_file *file, struct codec *codec, uint64_t most_bytes);

#endif
