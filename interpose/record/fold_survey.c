#include "record/fold_survey.h"

#include <cuda.h>

/* Nothing in the survey depends on a delta, so blocks are passed by their lengths alone. */
static void skip_blocks(struct fold_survey *survey, struct stream *stream) {
    const uint8_t *at = stream->cursor;
    uint64_t count = 0;
    for (; stream->limit - at > 0x80 && at[0] < 0x80 && (at[1] == CUDASPY_ALLOC || at[1] == CUDASPY_FREE); count++)
        at += at[0] + 1;
    stream->cursor = at;
    survey->records += count;
}

static void survey_record(struct fold_survey *survey, const struct cudaspy_record *record) {
    uint64_t ordinal = survey->records++;
    if (record->type == CUDASPY_PEAK) {
        *fold_survey_peak(survey, &record->peak) = ordinal;
    } else if (record->type == CUDASPY_MARK) {
        survey->last_mark_ordinal = ordinal;
    } else if (record->type == CUDASPY_FAILURE && !record->failure.folded) {
        survey->failures++;
        if (record->failure.result == CUDA_ERROR_OUT_OF_MEMORY)
            survey->last_shortage_ordinal = ordinal;
    } else if (record->type == CUDASPY_CENSUS) {
        survey->census_ordinal = ordinal;
        survey->census_shortage_ordinal = survey->last_shortage_ordinal;
    } else if (record->type == CUDASPY_FOLD) {
        survey->step_us = record->fold.step_us;
    }
}

void fold_survey_continue(struct fold_survey *survey, struct stream *stream, uint64_t until_offset) {
    struct cudaspy_record record = {0};
    while (stream_offset(stream) < until_offset && stream_next(stream, &record)) {
        survey_record(survey, &record);
        skip_blocks(survey, stream);
    }
}
