#include "record/log.h"

#include <errno.h>
#include <sys/syscall.h>

#include "common/codec.h"
#include "common/proc.h"
#include "record/file.h"
#include "record/fold.h"
#include "record/options.h"
#include "system/clock.h"
#include "system/fault.h"
#include "system/hot.h"
#include "system/loader.h"
#include "system/note.h"
#include "system/shield.h"
#include "system/side_stack.h"

enum { SHORT_RECORD_MOST_BYTES = 80 };

static HOT_WRITTEN _Alignas(64) struct {
    struct codec codec;
    struct quick_clock clock;
    uint64_t start_us;
    bool writable;
    uint64_t fold_offset; /* where the next slice of folding is due */
    struct log_file file;
} state;

static char quoted_path[800];
static THREAD_LOCAL uint32_t thread_id;

static void append_name(char *stem, size_t size, struct cudaspy_text name) {
    size_t length = strlen(stem);
    for (size_t index = 0; index < min_of(name.length, 64) && length + 2 < size; index++) {
        char letter = name.data[index], lower = ascii_lower(letter);
        bool plain = (lower >= 'a' && lower <= 'z') || (letter >= '0' && letter <= '9') ||
                     (length > 0 && strchr("._+-", letter));
        stem[length++] = (char)(plain ? letter : '_');
    }
    stem[length++] = '.';
    stem[length] = '\0';
}

static void quote_path(void) {
    const char *path = state.file.path;
    char *out = quoted_path, *end = out + sizeof quoted_path - sizeof "'\\'''";
    bool needs_quotes = strpbrk(path, " \t\n!\"#$&'()*;<>?[\\]^`{|}~") != NULL;
    out = stpcpy(out, needs_quotes ? "'" : "");
    for (; *path && out < end; path++)
        out = stpcpy(out, *path == '\'' ? "'\\''" : (char[]){*path, '\0'});
    stpcpy(out, needs_quotes ? "'" : "");
}

void log_open(const struct cudaspy_process *process) {
    char stem[160] = "";
    append_name(stem, sizeof stem, process->program);
    append_name(stem, sizeof stem, process->host);
    snprintf(stem + strlen(stem), sizeof stem - strlen(stem), "%" PRIu64, process->pid);
    state.start_us = clock_us(CLOCK_MONOTONIC) - 1;
    int error = file_create(&state.file, options_directory(), stem, fold_step_bytes());
    if (error) {
        note("not recording: cannot write a log in %s: %s; set CUDASPY_DIR to a writable directory",
             options_directory(), strerror(error));
        return;
    }
    state.writable = true;
    quote_path();
    log_write(&(struct cudaspy_record){CUDASPY_PROCESS, .process = *process});
    if (state.writable)
        note("recording to %s", quoted_path);
}

void log_share(void) {
    if (state.writable)
        file_share(&state.file);
}

uint64_t log_now_us(void) {
    return clock_us(CLOCK_MONOTONIC) - state.start_us;
}

COLD void log_lose(void) {
    if (!state.file.header)
        return;
    bool lifted = fault_enter();
    uint64_t lost_records = ++state.file.header->lost_records;
    fault_leave(lifted);
    /* Without a mapping each store is a write, so the count on disk is only brought up to date now and then. */
    if (__builtin_popcountll(lost_records) == 1)
        file_store_header(&state.file);
}

/* Later records would refer to lost ones, so the log ends here. */
static void stop(const char *reason, const char *remedy) {
    state.writable = false;
    fold_abandon();
    note("recording stopped: %s: %s; %s", quoted_path, reason, remedy);
}

static const char *error_text(int error) {
    return error == ESTALE ? "it was deleted, truncated or replaced" : strerror(error);
}

static NOINLINE void fold(void) {
    struct shield shield;
    shield_raise(&shield);
    enum fold_outcome outcome = fold_advance(&state.file, &state.codec, &state.fold_offset);
    if (outcome == FOLD_TOO_MUCH_LIVE)
        stop("the live blocks and their stacks alone fill it", "raise CUDASPY_LOG_MAX");
    else if (outcome == FOLD_FAILED)
        stop(error_text(errno), "the program runs on");
    shield_lower(&shield);
}

struct writing {
    struct cudaspy_record *record;
    size_t written_bytes;
};

static void append(struct writing *writing) {
    static uint8_t buffer[CODEC_BUFFER_BYTES];
    if (!thread_id)
        thread_id = (uint32_t)syscall(SYS_gettid);
    writing->record->thread = thread_id;
    struct cudaspy_text bytes = codec_encode(&state.codec, writing->record, buffer);
    int error = file_append(&state.file, bytes);
    if (error)
        stop(error_text(error), "the program runs on");
    else
        writing->written_bytes = bytes.length;
}

static void write_aside(void *data) {
    struct writing *writing = data;
    bool lifted = fault_enter();
    if (state.file.end_offset >= state.fold_offset)
        fold();
    if (state.writable)
        append(writing);
    fault_leave(lifted);
}

NOINLINE size_t log_write(struct cudaspy_record *record) {
    struct writing writing = {record};
    record->time_us = log_now_us();
    if (state.writable)
        side_stack_call(write_aside, &writing);
    if (!writing.written_bytes)
        log_lose();
    return writing.written_bytes;
}

/* Straight into the mapping, through an encoder specialised to the type. A whole record is large, so only the slow
 * path, which is apart, has one in memory. */
#define SHORT_WRITER(name, TYPE)                                                         \
    static NOINLINE uint64_t write_##name##_slowly(struct cudaspy_##name fields) {       \
        struct cudaspy_record record = {TYPE, .name = fields};                           \
        log_write(&record);                                                              \
        return record.time_us;                                                           \
    }                                                                                    \
    uint64_t log_write_##name(struct cudaspy_##name fields) {                            \
        uint8_t *room = short_room();                                                    \
        if (UNLIKELY(!room))                                                             \
            return write_##name##_slowly(fields);                                        \
        uint64_t time_us = clock_quick_us(&state.clock) - state.start_us;                \
        struct cudaspy_record record = {TYPE, thread_id, time_us, .name = fields};       \
        /* A short record leaves the first byte of the encoder's buffer alone. */        \
        file_publish(&state.file, codec_encode(&state.codec, &record, room - 1).length); \
        return time_us;                                                                  \
    }

static inline uint8_t *short_room(void) {
    if (UNLIKELY(!state.writable || !thread_id || !fault_is_survivable() || fault_happened() ||
                 state.file.end_offset >= state.fold_offset))
        return NULL;
    char *room = file_room(&state.file, SHORT_RECORD_MOST_BYTES);
    __builtin_prefetch((const void *)((uintptr_t)room + 128), 1);
    return (uint8_t *)room;
}

SHORT_WRITER(alloc, CUDASPY_ALLOC)
SHORT_WRITER(free, CUDASPY_FREE)
SHORT_WRITER(work, CUDASPY_WORK)

const char *log_quoted_path(void) {
    return quoted_path[0] ? quoted_path : NULL;
}

void log_mark_exit(int status) {
    if (!state.file.header)
        return;
    bool lifted = fault_enter();
    state.file.header->exit_status = status & 0xff;
    state.file.header->exit_us = log_now_us();
    file_store_header(&state.file);
    fault_leave(lifted);
    file_trim(&state.file);
    fold_abandon();
}

void log_forget(void) {
    descriptor_close(&state.file.descriptor);
    fold_forget();
    fault_guard(NULL, 0);
    memset(&state, 0, sizeof state);
    quoted_path[0] = '\0';
    thread_id = 0;
}
