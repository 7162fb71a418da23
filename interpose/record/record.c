#include "record/record.h"

#include <pthread.h>
#include <stdlib.h>
#include <unistd.h>

#include "common/codec.h"
#include "record/blocks.h"
#include "record/cells.h"
#include "record/contexts.h"
#include "record/devices.h"
#include "record/identity.h"
#include "record/intern.h"
#include "record/log.h"
#include "record/modules.h"
#include "record/options.h"
#include "record/ranges.h"
#include "system/code_file.h"
#include "system/hot.h"
#include "system/loader.h"
#include "system/lock.h"
#include "system/mask.h"
#include "system/note.h"
#include "system/shield.h"
#include "system/side_stack.h"

/* A short cut from a stack's raw addresses to its origin. It can be dropped at any time. */
struct recent {
    uint64_t hash;
    uint32_t number;
};

enum { RECENT_MAX = 1 << 19 };

HOT_READ atomic_bool record_is_started;
static atomic_bool ever_started;
static pid_t recording_pid;
static HOT_WRITTEN struct lock lock;
static HOT_READ struct table recent;
static HOT_WRITTEN struct recent last_stackless;
static char phase[CUDASPY_MARK_MAX + 1]; /* marked before there was a log */

void record_lock(void) {
    relay_postpone();
    lock_take(&lock);
}

void record_unlock(void) {
    lock_release(&lock);
    relay_resume();
}

/* The linker's bounds of what is UNDER_LOCK. */
extern char __start_cudaspy_locked[] __attribute__((visibility("hidden")));
extern char __stop_cudaspy_locked[] __attribute__((visibility("hidden")));

static void after_fork_in_child(void) {
    lock = (struct lock){0};
    if (!ever_started)
        return;
    record_is_started = false;
    relay_forget();
    log_forget();
    blocks_forget();
    contexts_forget();
    devices_forget();
    recent = (struct table){0};
    last_stackless.hash = 0;
    memset(__start_cudaspy_locked, 0, (uintptr_t)__stop_cudaspy_locked - (uintptr_t)__start_cudaspy_locked);
}

/* Early, so that ours runs before the program's own handlers, which may free memory or close libraries. */
__attribute__((constructor)) static void watch_forks(void) {
    static atomic_bool watching;
    if (!atomic_exchange(&watching, true))
        pthread_atfork(NULL, NULL, after_fork_in_child);
}

/* Nothing is torn down: destructors and other threads go on allocating and freeing after this. */
static void write_exit(void *status) {
    struct shield shield;
    shield_raise(&shield);
    record_lock();
    blocks_log_launches();
    identity_write_settings();
    log_mark_exit(*(int *)status);
    record_unlock();
    shield_lower(&shield);
}

void record_exit(int status) {
    /* A child of vfork shares our memory, and runs no fork handler. */
    if (record_started() && !record_is_interrupted() && getpid() == recording_pid)
        side_stack_call(write_exit, &status);
}

static void at_exit(int status, void *unused) {
    (void)unused;
    record_exit(status);
}

static void write_mark(void) {
    log_write(&(struct cudaspy_record){CUDASPY_MARK, .mark = {text_of(phase)}});
}

static void open_log(void) {
    recording_pid = getpid();
    options_load();
    struct cudaspy_process process = identity_describe();
    log_open(&process);
    identity_write_settings();
    cells_write_earlier();
    if (phase[0])
        write_mark();
    log_share();
}

static void start(void *unused) {
    (void)unused;
    struct shield shield;
    shield_raise(&shield);
    /* A second copy's hooks are reached only through another tool's. Without options or a log, they just forward. */
    bool is_second_copy = loader_is_second_copy();
    if (is_second_copy)
        note_silence();
    python_attach();
    /* Another library's constructor may use CUDA before ours has run. */
    watch_forks();
    if (!atomic_exchange(&ever_started, true))
        on_exit(at_exit, NULL);
    /* Until the relay has started, only the mask can keep handlers away from the lock. */
    uint64_t mask = mask_change(SIG_BLOCK, ~mask_of(SIGBUS));
    record_lock();
    if (!record_started() && !is_second_copy)
        relay_start();
    mask_change(SIG_SETMASK, mask);
    if (!record_started() && !is_second_copy)
        open_log();
    atomic_store_explicit(&record_is_started, true, memory_order_release);
    record_unlock();
    shield_lower(&shield);
}

COLD void record_start(void) {
    if (!record_started())
        side_stack_call(start, NULL);
}

bool record_ever_started(void) {
    return ever_started;
}

static uint32_t remember(uint64_t hash, uint32_t number) {
    if (recent.count >= RECENT_MAX)
        TABLE_CLEAR(&recent, struct recent);
    struct recent *entry = number ? TABLE_INSERT(&recent, struct recent, hash) : NULL;
    if (entry)
        entry->number = number;
    return number;
}

static COLD uint32_t number_new_stackless(const struct origin *origin, uint64_t hash) {
    return remember(hash, intern_origin(origin, NULL));
}

uint32_t record_stackless(const struct origin *origin) {
    uint64_t hash = origin_hash(origin, 0);
    if (UNLIKELY(last_stackless.hash != hash)) {
        const struct recent *entry = TABLE_FIND(&recent, struct recent, hash);
        last_stackless.number = entry ? entry->number : number_new_stackless(origin, hash);
        last_stackless.hash = last_stackless.number ? hash : 0;
    }
    return last_stackless.number;
}

/* A tensor's native frames are the framework's own, and there are many more tensors than driver calls. */
static bool python_suffices(const struct origin *origin) {
    return origin->kind == CUDASPY_KIND_TENSOR;
}

struct new_origin {
    const struct origin *origin;
    uint64_t hash;
    uint32_t number;
};

static void number_aside(void *data) {
    struct new_origin *new_origin = data;
    record_unlock();
    struct stack *stack = stack_capture(new_origin->origin->base, python_suffices(new_origin->origin));
    record_lock();
    new_origin->number = intern_origin(new_origin->origin, stack);
    if (stack) {
        remember(new_origin->hash, new_origin->number);
        stack_release(stack);
    }
    if (modules_met_python()) {
        /* A program can embed an interpreter after it has started CUDA. */
        record_unlock();
        python_attach();
        record_lock();
    }
}

static NOINLINE uint32_t number_new_origin(const struct origin *origin, uint64_t hash) {
    struct new_origin new_origin = {origin, hash};
    side_stack_call(number_aside, &new_origin);
    return new_origin.number;
}

static uint64_t stack_of(const struct origin *origin) {
    if (!origin->base)
        return 0;
    return origin->stack_hash ? origin->stack_hash : stack_hash(origin->base, python_suffices(origin));
}

void record_prefetch(struct origin *origin) {
    origin->stack_hash = stack_of(origin);
    TABLE_PREFETCH(&recent, struct recent, origin_hash(origin, origin->stack_hash));
}

uint32_t record_lock_for(const struct origin *origin) {
    uint64_t hash = origin_hash(origin, stack_of(origin));
    record_lock();
    if (UNLIKELY(!origin->base))
        return record_stackless(origin);
    const struct recent *entry = TABLE_FIND(&recent, struct recent, hash);
    return UNLIKELY(!entry) ? number_new_origin(origin, hash) : entry->number;
}

uint32_t record_origin(const struct origin *origin) {
    uint32_t number = record_lock_for(origin);
    record_unlock();
    return number;
}

NOINLINE void record_write(struct cudaspy_record *record) {
    record_lock();
    log_write(record);
    record_unlock();
}

void record_event(const struct origin *origin, struct cudaspy_record *record) {
    if (!record_started())
        return;
    record->alloc.origin = record_lock_for(origin);
    if (record->type == CUDASPY_FAILURE)
        record_ranges();
    if (record->alloc.origin)
        log_write(record);
    else
        log_lose();
    record_unlock();
}

void record_mark(const char *name) {
    if (record_is_interrupted())
        return;
    record_lock();
    *stpncpy(phase, name, CUDASPY_MARK_MAX) = '\0';
    if (record_started())
        write_mark();
    record_unlock();
}

NOINLINE void record_ranges(void) {
    const char *name = ranges_take_change();
    /* Outside all ranges, the program's own mark holds again. */
    if (name)
        log_write(&(struct cudaspy_record){CUDASPY_MARK, .mark = {text_of(*name ? name : phase)}});
}

void record_code_unloaded(void) {
    if (!ever_started || record_is_interrupted())
        return;
    uint64_t unloads = code_file_unloads();
    record_lock();
    if (modules_note_unloads(unloads)) {
        native_forget();
        TABLE_CLEAR(&recent, struct recent);
    }
    record_unlock();
}
