/* Groups origins into sites. A site is named by the first frame in the user's own code: past CUDA's and the
 * frameworks' frames, and past the program's own thin allocation wrapper. */
#ifndef MODEL_SITES_H
#define MODEL_SITES_H

#include "model/model.h"

/* Once symbols are resolved. */
void sites_name(struct process *process);

/* The user's frame that called the site in this stack, if the site is named by a frame and has other callers too; or
 * NULL. */
const struct frame *sites_distinct_caller(const struct process *process, const struct site *site, unsigned stack);

/* A function in this stack that was passed over only for being small, and so may be more than a wrapper; or NULL. */
const struct frame *sites_helper(const struct process *process, const struct site *site, unsigned stack);

/* "main.cu:41", or the whole label where there is no line. */
const char *site_place(const struct site *site);

/* To follow a call: "at train.py:20", or "for llama.cpp's weights". */
const char *site_phrase(const struct site *site);

#endif
