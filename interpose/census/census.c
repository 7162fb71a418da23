#include "census/census.h"

#include <errno.h>
#include <pthread.h>
#include <sys/syscall.h>

#include "census/quota.h"
#include "census/reader.h"
#include "common/proc.h"
#include "record/options.h"
#include "record/record.h"
#include "stack/python.h"
#include "system/loader.h"

/* How long other threads leave the census to the one that failed. */
enum { PATIENCE_US = 250000 };

enum stage {
    SETTLED,
    AWAITING_INTERPRETER,
    OWED,      /* the quota put it off, until the failure proves fatal */
    OWED_STALE /* and the program has allocated since */
};

static UNDER_LOCK struct {
    enum stage stage;
    bool rescue_awaits, is_reading;
    pid_t pid;
    uint64_t refused_us;
    struct shortage_place place;
    struct quota quota;
} state;

HOT_READ atomic_bool census_awaits_allocation;

/* Read by every audited event, without the lock. */
static atomic_bool is_owed;

static THREAD_LOCAL bool is_inside;

static void set_stage(enum stage stage) {
    state.stage = stage;
    census_awaits_allocation = stage == AWAITING_INTERPRETER || stage == OWED;
    is_owed = stage == OWED || stage == OWED_STALE;
}

static bool is_failing_thread(void) {
    return state.place.thread == (uint64_t)pthread_self();
}

/* Entered with the lock held, which it releases. */
static int read_heap(enum reader_occasion occasion, struct object *raised) {
    struct shortage_place place = state.place;
    bool is_taken = state.is_reading;
    state.is_reading = true;
    record_unlock();
    if (is_taken)
        return 0;
    int saved_errno = errno;
    is_inside = true;
    int result = reader_take(&place, occasion, raised);
    is_inside = false;
    record_lock();
    state.is_reading = false;
    record_unlock();
    errno = saved_errno;
    return result;
}

static int pay(enum reader_occasion occasion, enum reader_ending ending, struct object *raised) {
    record_lock();
    bool is_due = state.stage == OWED || (state.stage == OWED_STALE && occasion == AFTER_ESCAPE);
    if (!is_due || (ending == ENDED_THREAD && !quota_take_thread_end(&state.quota))) {
        record_unlock();
        return 0;
    }
    set_stage(SETTLED);
    return read_heap(occasion, raised);
}

/* Whoever reports an exception that nothing caught reads its traceback or its source, and both are audited. */
static int on_audit(const char *event, struct object *arguments, void *unused) {
    (void)unused;
    if (!is_owed || is_inside || !interpreter_is_running())
        return 0;
    if (strcmp(event, "sys.excepthook") == 0)
        return pay(AFTER_ESCAPE, ENDED_TASK, arguments);
    if ((strcmp(event, "open") != 0 && strcmp(event, "object.__getattr__") != 0) || !interpreter_handles_exception())
        return 0;
    enum reader_ending ending;
    is_inside = true;
    int result = reader_find_ending(&ending);
    is_inside = false;
    return result == 0 && ending != ENDED_NOTHING ? pay(AFTER_ESCAPE, ending, NULL) : result;
}

static struct object *on_python_exit(struct object *self, struct object *arguments) {
    (void)self;
    (void)arguments;
    return pay(AT_EXIT, ENDED_TASK, NULL) == 0 ? cpython.Py_BuildValue("") : NULL;
}

static int watch_for_endings(void) {
    static atomic_bool watching;
    static struct python_method at_exit = {"cudaspy_census", on_python_exit, PYTHON_TAKES_TUPLE};
    if (atomic_exchange(&watching, true))
        return 0;
    is_inside = true;
    if (cpython.PySys_AddAuditHook(on_audit, NULL) != 0)
        cpython.PyErr_Clear();
    int result = reader_register("call_at_exit", &at_exit);
    is_inside = false;
    return result;
}

/* A thread of the autograd engine hands its error to the one that called it. */
static bool may_have_received_error(bool failed_in_python) {
    if (interpreter_handles_exception())
        return true;
    bool is_main = syscall(SYS_gettid) == getpid();
    return is_main && (!failed_in_python || cpython.PySys_GetObject("last_value"));
}

static int at_safe_point(struct object *raised);

static struct object *on_raise(struct object *self, struct object *arguments) {
    (void)self;
    if (!census_awaits_allocation || is_owed)
        return cpython.Py_BuildValue("");
    struct object *code, *offset, *error;
    if (!cpython.PyArg_ParseTuple(arguments, "OOO", &code, &offset, &error))
        return NULL;
    struct object *raised = cpython.Py_BuildValue("OO", error, cpython.none);
    int result = raised ? at_safe_point(raised) : -1;
    cpython.Py_DecRef(raised);
    return result == 0 ? cpython.Py_BuildValue("") : NULL;
}

/* A pending call waits until a handler calls something, and by then the handler may have replaced the exception that
 * kept an earlier attempt's memory. Seeing each raise has a cost, so it starts only once there has been a failure. */
static int watch_for_raises(void) {
    static atomic_bool watching;
    static struct python_method at_raise = {"cudaspy_census", on_raise, PYTHON_TAKES_TUPLE};
    if (atomic_exchange(&watching, true))
        return 0;
    is_inside = true;
    int result = reader_register("call_at_raise", &at_raise);
    is_inside = false;
    return result;
}

static int at_safe_point(struct object *raised) {
    if (is_inside || !interpreter_is_running())
        return 0;
    record_lock();
    bool is_wanted = state.stage == AWAITING_INTERPRETER || state.rescue_awaits;
    bool is_turn = is_failing_thread() || clock_us(CLOCK_MONOTONIC) - state.refused_us >= PATIENCE_US;
    bool failed_in_python = state.place.code != NULL;
    record_unlock();
    if (!is_wanted)
        return 0;
    if (!is_turn && !may_have_received_error(failed_in_python)) {
        interpreter_call_soon(at_safe_point, false);
        return 0;
    }

    record_lock();
    bool has_failed = state.stage == AWAITING_INTERPRETER;
    bool was_rescued = state.rescue_awaits;
    state.rescue_awaits = false;
    if (has_failed && !state.is_reading &&
        quota_take_failure(&state.quota, state.place.stack, clock_us(CLOCK_MONOTONIC))) {
        set_stage(SETTLED);
        return read_heap(AFTER_FAILURE, raised) == 0 ? watch_for_raises() : -1;
    }
    if (has_failed)
        set_stage(OWED);
    else if (was_rescued)
        return read_heap(AFTER_RESCUE, NULL);
    record_unlock();
    return has_failed ? watch_for_endings() : 0;
}

static bool is_possible(void) {
    return options.census && !is_inside && !record_is_interrupted() && interpreter_is_running();
}

static struct shortage_place this_place(void) {
    struct shortage_place place = {.thread = (uint64_t)pthread_self()};
    size_t frames_bytes = PYTHON_DEPTH_MAX * sizeof(struct python_frame);
    struct python_frame *frames = pages_take(frames_bytes);
    if (!frames)
        return place;
    bool runs_python;
    if (python_walk(frames, &runs_python) > 0) {
        python_hash(&place.stack);
        place.code = frames[0].code;
        place.offset = frames[0].offset;
    }
    munmap(frames, frames_bytes);
    return place;
}

COLD void census_refused(void) {
    if (!is_possible())
        return;
    struct shortage_place place = this_place();
    record_lock();
    state.place = place;
    state.pid = getpid();
    state.refused_us = clock_us(CLOCK_MONOTONIC);
    set_stage(AWAITING_INTERPRETER);
    record_unlock();
    interpreter_call_soon(at_safe_point, place.code != NULL);
}

COLD void census_rescued(void) {
    if (!is_possible())
        return;
    record_lock();
    if (is_failing_thread() && state.stage == AWAITING_INTERPRETER) {
        set_stage(SETTLED);
        state.rescue_awaits |= quota_take_rescue(&state.quota);
    }
    record_unlock();
}

COLD void census_note_allocation(void) {
    record_lock();
    if (state.stage == OWED)
        set_stage(OWED_STALE);
    else if (state.stage == SETTLED || (state.stage == AWAITING_INTERPRETER && is_failing_thread()))
        set_stage(SETTLED);
    record_unlock();
}

void census_exiting(const void *caller) {
    /* Only os._exit is known to be called at a safe point. A child of vfork shares our memory. */
    if (!census_awaits_allocation || state.pid != getpid() || !is_possible() || !cpython.PyGILState_Check() ||
        !interpreter_contains(caller))
        return;
    record_lock();
    set_stage(SETTLED);
    read_heap(AT_EXIT, NULL);
}
