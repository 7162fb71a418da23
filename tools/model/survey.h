/* The first pass over a log. It checks every reference in the first `record_count` records, for later passes. */
#ifndef MODEL_SURVEY_H
#define MODEL_SURVEY_H

#include "model/episodes.h"

void survey_process(struct process *process, struct symbols *symbols, struct episodes *episodes);

#endif
