#include "record/fold.h"

#include <errno.h>

#include "common/proc.h"
#include "common/units.h"
#include "record/fold_copy.h"
#include "record/options.h"
#include "record/successor.h"

/* In sixteenths of the cap. Both files together then take at most (7 + 2) + (4 + 2), and the rest is for what is
 * allocated ahead and for the last slice. */
enum { CUT_SIXTEENTHS = 7, TAIL_SIXTEENTHS = 2, FOLDED_SIXTEENTHS = 4 };
/* The part before the cut is 3.5 times the tail, and is read at most five times while the tail is written. */
enum { SLICE_INTERVAL_BYTES = 4096, BYTES_READ_FOR_EACH_WRITTEN = 24 };
/* A record can cost a page fault or several, so a slice also ends by the clock. The next one then comes sooner. */
enum { SLICE_MOST_US = 500, PIECE_BYTES = 1024, SLICE_LEAST_INTERVAL_BYTES = 128 };

enum stage { SURVEYING, PLANNING, COPYING_KEPT, COPYING_TAIL, DISCARDING };

/* One try at a fold. */
struct work {
    enum stage stage;
    struct stream input;
    struct fold_plan plan;
    struct fold_copy copy;
    struct successor successor;
};

static struct {
    struct work *work;
    uint64_t cut_offset; /* 0 between folds */
    struct codec cut_codec;
    uint64_t last_slice_offset, last_folded_bytes;
    uint64_t owed_bytes; /* of reading */
    bool sparing;
} state;

static bool cap_is_chosen(void) {
    return options.log_max_bytes != OPTION_UNSET;
}

static uint64_t usual_sixteenths(uint64_t count) {
    return (cap_is_chosen() ? options.log_max_bytes : OPTION_LOG_MAX_USUAL) / 16 * count;
}

/* The default cap gives way to a live set that needs more. */
static uint64_t sixteenths(uint64_t count) {
    return max_of(usual_sixteenths(count), state.last_folded_bytes / FOLDED_SIXTEENTHS * count);
}

uint64_t fold_step_bytes(void) {
    return usual_sixteenths(1) / 4;
}

uint64_t fold_stacks_most_bytes(void) {
    return usual_sixteenths(1);
}

static void enter(struct work *work, enum stage stage) {
    work->stage = stage;
    stream_start(&work->input, work->input.descriptor, sizeof(struct cudaspy_header), state.cut_offset);
}

static int survey(struct work *work, uint64_t until_offset) {
    fold_survey_continue(&work->plan.survey, &work->input, until_offset);
    if (stream_offset(&work->input) < state.cut_offset)
        return 0;
    enter(work, PLANNING);
    return fold_plan_start(&work->plan, state.cut_offset, state.cut_codec.time_us, state.sparing) ? 0 : ENOMEM;
}

static int plan(struct work *work, struct log_file *file, uint64_t until_offset) {
    if (!fold_plan_continue(&work->plan, &work->input, until_offset))
        return ENOMEM;
    if (!fold_plan_is_made(&work->plan, &work->input))
        return 0;
    enter(work, COPYING_KEPT);
    fold_copy_start(&work->copy, &work->plan, &work->successor);
    return successor_create(&work->successor, file);
}

static int copy_kept(struct work *work, uint64_t until_offset) {
    fold_copy_kept(&work->copy, &work->input, until_offset);
    if (stream_offset(&work->input) == state.cut_offset) {
        fold_copy_summary(&work->copy, &state.cut_codec);
        work->stage = COPYING_TAIL;
    }
    bool is_limited = cap_is_chosen() || !state.sparing;
    if (is_limited && successor_bytes(&work->successor) > usual_sixteenths(FOLDED_SIXTEENTHS))
        return EOVERFLOW;
    return work->successor.error;
}

static int copy_tail(struct work *work, struct log_file *file, struct codec *codec, uint64_t until_offset) {
    work->input.end_offset = file->end_offset;
    bool is_verbatim = fold_copy_tail(&work->copy, &work->input, min_of(until_offset, file->end_offset));
    uint64_t tail_bytes = file->end_offset - state.cut_offset;
    if (work->successor.error || stream_offset(&work->input) < file->end_offset ||
        tail_bytes < sixteenths(TAIL_SIXTEENTHS))
        return work->successor.error;
    int error = successor_take_over(&work->successor, file);
    if (error)
        return error;
    if (!is_verbatim)
        *codec = work->copy.codec;
    state.last_folded_bytes = work->copy.folded_bytes;
    /* The next fold has as much to keep, so it need not find out again that it must be sparing. */
    state.sparing &= state.last_folded_bytes > usual_sixteenths(FOLDED_SIXTEENTHS) / 2;
    state.cut_offset = 0;
    work->stage = DISCARDING;
    return 0;
}

static void discard_some(struct work *work) {
    successor_discard_quickly(&work->successor);
    if (!fold_plan_release_some(&work->plan))
        return;
    /* In this order, because a fork in another thread may copy the state between the two. */
    state.work = NULL;
    munmap(work, sizeof *work);
}

static int read_piece(struct work *work, struct log_file *file, struct codec *codec) {
    uint64_t until_offset = stream_offset(&work->input) + PIECE_BYTES;
    if (work->stage == SURVEYING)
        return survey(work, min_of(until_offset, state.cut_offset));
    if (work->stage == PLANNING)
        return plan(work, file, min_of(until_offset, state.cut_offset));
    if (work->stage == COPYING_KEPT)
        return copy_kept(work, min_of(until_offset, state.cut_offset));
    return copy_tail(work, file, codec, until_offset);
}

static int read_what_is_owed(struct work *work, struct log_file *file, struct codec *codec) {
    work->input.descriptor = file->descriptor.number;
    work->input.stopped_by = CODEC_DECODED;
    uint64_t end_us = clock_us(CLOCK_MONOTONIC) + SLICE_MOST_US;
    while (state.owed_bytes > 0 && clock_us(CLOCK_MONOTONIC) < end_us) {
        uint64_t start_offset = stream_offset(&work->input);
        int error = read_piece(work, file, codec);
        /* No stage reads past its end, so a record that cannot be read is one that somebody has overwritten. */
        if (work->input.stopped_by != CODEC_DECODED)
            return ESTALE;
        if (error)
            return error;
        state.owed_bytes = excess(state.owed_bytes, excess(stream_offset(&work->input), start_offset));
        if (work->stage == DISCARDING ||
            (work->stage == COPYING_TAIL && stream_offset(&work->input) == file->end_offset))
            state.owed_bytes = 0;
    }
    return 0;
}

static int do_slice(struct log_file *file, struct codec *codec) {
    int error = file_check(file);
    if (error)
        return error;
    if (!state.work) {
        state.work = pages_take(sizeof *state.work);
        if (!state.work)
            return ENOMEM;
        enter(state.work, SURVEYING);
    }
    if (state.work->stage >= COPYING_KEPT && !successor_is_open(&state.work->successor))
        return EBADF;
    state.owed_bytes += (file->end_offset - state.last_slice_offset) * BYTES_READ_FOR_EACH_WRITTEN;
    return read_what_is_owed(state.work, file, codec);
}

/* The program may give descriptors or memory back, and a sparing plan may fit, so these are tried again while the log
 * has room. */
static enum fold_outcome recover(const struct log_file *file, int error) {
    if (error == EOVERFLOW && state.sparing)
        return FOLD_TOO_MUCH_LIVE;
    state.sparing |= error == EOVERFLOW;
    if (state.work)
        state.work->stage = DISCARDING;
    bool may_pass = error == EOVERFLOW || error == EMFILE || error == ENFILE || error == ENOMEM || error == EBADF;
    errno = error;
    return may_pass && file->end_offset < sixteenths(CUT_SIXTEENTHS + 2 * TAIL_SIXTEENTHS) ? FOLD_GOES_ON : FOLD_FAILED;
}

static bool is_over_chosen_cap(const struct log_file *file) {
    uint64_t second_bytes = state.work && state.cut_offset ? successor_bytes(&state.work->successor) : 0;
    return cap_is_chosen() && file->end_offset + second_bytes + 2 * fold_step_bytes() > options.log_max_bytes;
}

static uint64_t next_slice_offset(const struct log_file *file) {
    if (!state.work && !state.cut_offset)
        return sixteenths(CUT_SIXTEENTHS);
    return file->end_offset + (state.owed_bytes ? SLICE_LEAST_INTERVAL_BYTES : SLICE_INTERVAL_BYTES);
}

enum fold_outcome fold_advance(struct log_file *file, struct codec *codec, uint64_t *due_offset) {
    int error = 0;
    if (state.work && state.work->stage == DISCARDING) {
        discard_some(state.work);
    } else if (state.cut_offset) {
        error = do_slice(file, codec);
    } else if (file->end_offset >= sixteenths(CUT_SIXTEENTHS)) {
        state.cut_offset = file->end_offset;
        state.cut_codec = *codec;
    }
    state.last_slice_offset = file->end_offset;
    *due_offset = next_slice_offset(file);
    if (error)
        return recover(file, error);
    return is_over_chosen_cap(file) ? FOLD_TOO_MUCH_LIVE : FOLD_GOES_ON;
}

void fold_abandon(void) {
    if (!state.work)
        return;
    successor_discard(&state.work->successor);
    state.work->stage = DISCARDING;
}

void fold_forget(void) {
    if (state.work)
        descriptor_close(&state.work->successor.descriptor);
    memset(&state, 0, sizeof state);
}
