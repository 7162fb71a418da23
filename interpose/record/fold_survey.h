/* A fold's first reading of the part before the cut, which finds the moments that its plan keeps. */
#ifndef RECORD_FOLD_SURVEY_H
#define RECORD_FOLD_SURVEY_H

#include "common/stream.h"

/* Zeroed at first. An ordinal is a record's place in the log; 0 is PROCESS, so here it means none. */
struct fold_survey {
    uint64_t records, failures, step_us;
    uint64_t peak_ordinals[CUDASPY_NO_DEVICE + 1][2];
    uint64_t last_mark_ordinal, last_shortage_ordinal, census_ordinal, census_shortage_ordinal;
};

static inline uint64_t *fold_survey_peak(struct fold_survey *survey, const struct cudaspy_peak *peak) {
    return &survey->peak_ordinals[peak->device & CUDASPY_NO_DEVICE][peak->of_tensors & 1];
}

/* Goes on to about `until_offset`. */
void fold_survey_continue(struct fold_survey *survey, struct stream *stream, uint64_t until_offset);

#endif
