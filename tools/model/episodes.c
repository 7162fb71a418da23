#include "model/episodes.h"

#include "common/hash.h"
#include "symbols/demangle.h"

const char *const outcome_names[] = {"fatal", "recovered", "rescued"};

enum {
    /* Past the first thousand, a retry loop's identical failures become one entry with a count. */
    SEPARATE_FAILURES = 1000,
    FAILURES_MOST = 200000,
    /* Back-offs halve a request a few times. A block far smaller is more likely the next buffer. */
    RETRY_LEAST_DIVISOR = 16,
    /* More allocations and launches than it takes to clean up and report an error. */
    SUSTAINED_WORK = 48,
};

struct thread {
    uint64_t key;
    size_t last_failure;
    bool episode_open;
    uint64_t work_since_failure;
    /* When it last got more than a token block, got a tensor, launched a kernel, and had worked at length. */
    uint64_t success_ordinal, tensor_ordinal, launch_ordinal, work_ordinal;
};

/* A thread's last success at one origin or site, or of one size that has failed. */
struct success {
    uint64_t key, ordinal;
    uint64_t large_ordinal;   /* the last that was more than a token block */
    uint64_t sizable_ordinal; /* the last that could be a back-off from its thread's failure */
};

struct episodes {
    const struct process *process;
    failure_list failures;
    uint64_t failure_count;
    uint64_t blocks_since_failure; /* on any thread */
    uint64_t cells_ended;
    bool is_abridged;
    struct table threads, successes, sizes;
    const struct snapshot *latest[DEVICES_MAX];
};

enum { ANY_THREAD = 0 };

struct episodes *episodes_start(const struct process *process) {
    struct episodes *episodes = NEW(struct episodes);
    episodes->process = process;
    return episodes;
}

bool episodes_want_allocations(const struct episodes *episodes) {
    return episodes->failures.count > 0;
}

static uint64_t pair_key(uint32_t thread, uint64_t number) {
    return (uint64_t)thread << 32 | number;
}

static uint64_t size_key(uint32_t thread, uint64_t bytes) {
    return hash_mix(hash_mix(0, thread), bytes) | 1;
}

static struct thread *find_thread(const struct episodes *episodes, uint32_t thread) {
    return TABLE_FIND(&episodes->threads, struct thread, thread + UINT64_C(1));
}

/* What a later success must match to be the retry of this failure: 0 for a context, UNKNOWN_BYTES for code. */
static uint64_t retry_size(const struct process *process, const struct failure *failure) {
    const char *call = failure_origin(process, failure)->driver_call;
    if (call && text_starts_any(call, "cuInit cuCtxCreate cuDevicePrimaryCtxRetain"))
        return 0;
    return failure->bytes ? failure->bytes : UNKNOWN_BYTES;
}

static void add_failure(struct episodes *episodes, const struct cudaspy_record *record) {
    const struct process *process = episodes->process;
    const struct cudaspy_failure *fields = &record->failure;
    struct thread *thread = TABLE_PUT(&episodes->threads, struct thread, record->thread + UINT64_C(1));
    struct failure failure = {.ordinal = process->record_count,
                              .time_us = record->time_us,
                              .thread = record->thread,
                              .origin = (unsigned)fields->origin,
                              .result = (unsigned)fields->result,
                              .cause = (enum cudaspy_failure_cause)min_of(fields->cause, CUDASPY_BY_RESERVE),
                              .bytes = fields->bytes,
                              .stack_bytes = min_of(fields->stack_bytes, UINT32_MAX),
                              .count = min_of(max_of(fields->folded, 1), ABSURD_BYTES),
                              .folded = fields->folded > 0,
                              .cells_ended = episodes->cells_ended,
                              .episode = {.is_probe = fields->is_probe, .rescuable = fields->rescuable}};
    episodes->blocks_since_failure = 0;
    episodes->failure_count += failure.count;
    struct failure *last = thread->episode_open ? &episodes->failures.items[thread->last_failure] : NULL;
    if (last && episodes->failures.count >= SEPARATE_FAILURES && last->origin == failure.origin &&
        last->bytes == failure.bytes) {
        last->count += failure.count;
        return;
    }
    /* At the limit, the newest failure replaces the one before it, since the newest may be the fatal one. */
    episodes->is_abridged |= episodes->failures.count == FAILURES_MOST;
    episodes->failures.count = min_of(episodes->failures.count, FAILURES_MOST - 1);
    failure.episode.first = episodes->failures.count;
    /* Once a framework has raised its error, the next failure starts a new episode. */
    if (last && !last->folded && last->cause != CUDASPY_BY_FRAMEWORK)
        failure.episode.first = min_of(last->episode.first, episodes->failures.count);
    if (failure.cause == CUDASPY_BY_FRAMEWORK)
        failure.refused_by = failure_origin(process, &failure)->allocator;
    failure.kernel = fields->kernel.length ? demangle(text_clean(fields->kernel)) : NULL;
    failure.snapshot = episodes->latest[failure_origin(process, &failure)->device];
    thread->last_failure = episodes->failures.count;
    thread->episode_open = true;
    thread->work_since_failure = 0;
    TABLE_PUT(&episodes->sizes, struct success, size_key(record->thread, retry_size(process, &failure)));
    TABLE_PUT(&episodes->sizes, struct success, size_key(ANY_THREAD, failure.bytes));
    ARRAY_ADD(episodes->failures, failure);
}

static void add_work(const struct episodes *episodes, struct thread *thread, uint64_t amount) {
    thread->work_since_failure += min_of(amount, SUSTAINED_WORK);
    if (thread->work_since_failure < SUSTAINED_WORK)
        return;
    thread->episode_open = false;
    thread->work_ordinal = episodes->process->record_count;
}

static bool note_size(const struct episodes *episodes, uint32_t thread, uint64_t bytes) {
    struct success *size = TABLE_FIND(&episodes->sizes, struct success, size_key(thread, bytes));
    if (size)
        size->ordinal = episodes->process->record_count;
    return size != NULL;
}

static void add_block(struct episodes *episodes, const struct cudaspy_record *record) {
    const struct process *process = episodes->process;
    const struct origin *origin = &process->origins.items[record->alloc.origin];
    struct thread *thread = find_thread(episodes, record->thread);
    uint64_t bytes = record->alloc.bytes;
    episodes->blocks_since_failure++;
    if (!thread) {
        note_size(episodes, ANY_THREAD, bytes);
        return;
    }
    /* PyTorch maps a segment piece by piece, so some pieces succeed within a request that fails. */
    if (origin->kind == CUDASPY_KIND_VMM && process->devices[origin->device]->has_tensors)
        return;
    add_work(episodes, thread, 1);
    if (origin->memory == TENSOR_MEMORY)
        thread->tensor_ordinal = process->record_count;
    struct success *success =
        TABLE_PUT(&episodes->successes, struct success, pair_key(record->thread, record->alloc.origin));
    success->ordinal = process->record_count;
    bool is_sizable = note_size(episodes, record->thread, bytes) ||
                      bytes >= episodes->failures.items[thread->last_failure].bytes / RETRY_LEAST_DIVISOR;
    if (is_sizable)
        success->sizable_ordinal = process->record_count;
    if (is_sizable || bytes >= MIB) {
        thread->episode_open = false;
        thread->success_ordinal = success->large_ordinal = process->record_count;
    }
}

/* A notebook's kernel goes on after an error, so what a later cell does is not counted as a retry. */
static void end_cell(struct episodes *episodes, bool failed) {
    TABLE_EACH (&episodes->threads, struct thread, thread) {
        if (thread->episode_open && failed)
            episodes->failures.items[thread->last_failure].ended_cell = true;
        thread->episode_open = false;
    }
    episodes->cells_ended++;
}

void episodes_record(struct episodes *episodes, const struct cudaspy_record *record) {
    if (record->type == CUDASPY_FAILURE)
        add_failure(episodes, record);
    if (episodes->failures.count == 0)
        return;
    if (record->type == CUDASPY_CELL && record->cell.event != CUDASPY_CELL_COMPILED)
        end_cell(episodes, record->cell.event == CUDASPY_CELL_FAILED);
    if (record->type == CUDASPY_ALLOC)
        add_block(episodes, record);
    bool launched = record->type == CUDASPY_WORK && record->work.flags & CUDASPY_WORK_LAUNCHED;
    ARRAY_LAST(episodes->failures)->launched_after |= launched;
    struct thread *thread = find_thread(episodes, record->thread);
    if (!thread)
        return;
    bool opened_context = record->type == CUDASPY_CALL && (record->call.effect == CUDASPY_DRIVER_STARTED ||
                                                           record->call.effect == CUDASPY_CONTEXT_OPENED);
    if (opened_context || record->type == CUDASPY_CODE) {
        thread->episode_open &= !note_size(episodes, record->thread, opened_context ? 0 : UNKNOWN_BYTES);
    } else if (record->type == CUDASPY_WORK) {
        thread->launch_ordinal = launched ? episodes->process->record_count : thread->launch_ordinal;
        add_work(episodes, thread,
                 record->work.launch_batches * CUDASPY_LAUNCH_BATCH + record->work.dropped_allocations);
    } else if (record->type == CUDASPY_RESCUE) {
        struct failure *failure = &episodes->failures.items[thread->last_failure];
        failure->has_rescue = true;
        failure->rescue = record->rescue;
        failure->rescue.refusal = text_of(text_clean(record->rescue.refusal));
        thread->episode_open &= !record->rescue.mode;
    }
}

void episodes_add_snapshot(struct episodes *episodes, uint32_t thread_id, const struct snapshot *snapshot) {
    const struct thread *thread = find_thread(episodes, thread_id);
    if (!thread)
        return;
    struct failure *failure = &episodes->failures.items[thread->last_failure];
    failure->snapshot = episodes->latest[failure_origin(episodes->process, failure)->device] = snapshot;
}

void episodes_add_census(struct episodes *episodes, const struct census *census) {
    for (size_t index = episodes->failures.count; index-- > 0;)
        if (failure_is_shortage(&episodes->failures.items[index])) {
            episodes->failures.items[index].episode.census = census;
            return;
        }
}

static struct success success_of(const struct table *table, uint64_t key) {
    const struct success *success = TABLE_FIND(table, struct success, key);
    return success ? *success : (struct success){0};
}

static enum follow_up follow_up_of(const struct episodes *episodes, const struct table *by_site,
                                   const struct failure *failure) {
    const struct process *process = episodes->process;
    const struct origin *origin = failure_origin(process, failure);
    const struct thread *thread = find_thread(episodes, failure->thread);
    uint64_t failed = failure->ordinal;
    if (failure->ended_cell)
        return FOLLOW_UP_NONE;
    /* An allocator empties its cache or asks for less, and says so if that does not help. */
    enum cudaspy_allocator_id allocator = origin_site(process, origin)->allocator;
    bool made_tensor = failure->cause != CUDASPY_BY_FRAMEWORK && thread->tensor_ordinal > failed;
    if (made_tensor && allocator_is(allocator, ALLOCATOR_ASKS_FOR_LESS))
        return FOLLOW_UP_USED_LESS;
    if ((made_tensor && allocator_is(allocator, ALLOCATOR_RELEASES_IDLE)) ||
        success_of(&episodes->sizes, size_key(failure->thread, retry_size(process, failure))).ordinal > failed)
        return FOLLOW_UP_GOT_IT;
    if (failure->bytes && success_of(&episodes->sizes, size_key(ANY_THREAD, failure->bytes)).ordinal > failed)
        return FOLLOW_UP_GRANTED_ELSEWHERE;
    struct success here = success_of(by_site, pair_key(failure->thread, origin->site));
    bool worked_on = thread->work_ordinal > failed;
    bool used_it = here.large_ordinal > failed && thread->launch_ordinal > here.large_ordinal;
    if (used_it || (here.ordinal > failed && worked_on))
        return FOLLOW_UP_USED_LESS;
    if (here.sizable_ordinal > failed)
        return FOLLOW_UP_GOT_LESS;
    return worked_on || (thread->success_ordinal > failed && process_exited_well(process)) ? FOLLOW_UP_WORKED_ON
                                                                                           : FOLLOW_UP_NONE;
}

/* A bad exit or a crash, however much later, is put down to the failure unless the program showed that it had dealt
 * with it. */
static enum outcome outcome_of(const struct episodes *episodes, const struct failure *failure,
                               enum follow_up follow_up) {
    const struct process *process = episodes->process;
    if (failure->has_rescue && failure->rescue.mode)
        return OUTCOME_RESCUED;
    if (follow_up == FOLLOW_UP_GOT_IT || failure->folded)
        return OUTCOME_RECOVERED;
    /* Even so, a compiler gives up if it cannot try any of its kernels. */
    if (failure->episode.is_probe) {
        bool is_last = failure == ARRAY_LAST(episodes->failures) && episodes->blocks_since_failure < SUSTAINED_WORK;
        return is_last && follow_up == FOLLOW_UP_NONE && process_ended_badly(process) ? OUTCOME_FATAL
                                                                                      : OUTCOME_RECOVERED;
    }
    if (follow_up == FOLLOW_UP_NONE || (process->crash_result && process->crash_ordinal > failure->ordinal))
        return OUTCOME_FATAL;
    bool failed_again = failure != &episodes->failures.items[find_thread(episodes, failure->thread)->last_failure];
    bool dealt_with = follow_up == FOLLOW_UP_USED_LESS || (follow_up == FOLLOW_UP_WORKED_ON && failed_again);
    return dealt_with || !process_ended_badly(process) ? OUTCOME_RECOVERED : OUTCOME_FATAL;
}

static struct table successes_by_site(const struct episodes *episodes) {
    struct table by_site = {0};
    TABLE_EACH (&episodes->successes, struct success, success) {
        unsigned site = episodes->process->origins.items[success->key & UINT32_MAX].site;
        if (!site)
            continue;
        struct success *latest = TABLE_PUT(&by_site, struct success, pair_key((uint32_t)(success->key >> 32), site));
        latest->ordinal = max_of(latest->ordinal, success->ordinal);
        latest->large_ordinal = max_of(latest->large_ordinal, success->large_ordinal);
        latest->sizable_ordinal = max_of(latest->sizable_ordinal, success->sizable_ordinal);
    }
    return by_site;
}

/* An episode's last failure decides. Its first collects the answers for the others. */
static void settle(struct episodes *episodes) {
    struct table by_site = successes_by_site(episodes);
    ARRAY_EACH (episodes->failures, failure) {
        struct episode *episode = &episodes->failures.items[failure->episode.first].episode;
        episode->follow_up = follow_up_of(episodes, &by_site, failure);
        episode->outcome = outcome_of(episodes, failure, episode->follow_up);
        episode->is_probe = failure->episode.is_probe;
        episode->census = failure->episode.census ? failure->episode.census : episode->census;
        if (failure->cause == CUDASPY_BY_FRAMEWORK)
            continue;
        episode->driver_refused = true;
        episode->rescuable = failure->episode.rescuable;
        episode->refusal = failure->has_rescue && !failure->rescue.mode ? failure->rescue.refusal.data : NULL;
    }
    ARRAY_EACH (episodes->failures, failure)
        failure->episode = episodes->failures.items[failure->episode.first].episode;
    for (size_t index = episodes->failures.count; index-- > 1;)
        episodes->failures.items[index - 1].launched_after |= episodes->failures.items[index].launched_after;
    TABLE_CLEAR(&by_site, struct success);
}

/* Within an episode: the framework's own error if it raised one, else the last try at the first size, by when any
 * cache has been emptied. Later sizes are a back-off, or the consequences of carrying on. */
static struct failure *representative_failure(const failure_list *failures, size_t first) {
    struct failure *chosen = NULL;
    for (struct failure *failure = &failures->items[first]; failure <= ARRAY_LAST(*failures); failure++) {
        if (failure->episode.first != first || !failure_is_shortage(failure))
            continue;
        if (failure->cause == CUDASPY_BY_FRAMEWORK)
            return failure;
        if (!chosen || (failure->bytes == chosen->bytes && failure->origin == chosen->origin))
            chosen = failure;
    }
    return chosen;
}

/* The last of the most severe episodes. If several threads each ended in one, the first is chosen, because the later
 * ones are its consequences. */
static struct failure *choose_judged(const struct episodes *episodes) {
    const struct failure *chosen = NULL;
    for (size_t index = episodes->failures.count; index-- > 0;) {
        const struct failure *failure = &episodes->failures.items[index];
        if (!failure_is_shortage(failure) || failure->folded || failure_is_harmless(failure))
            continue;
        enum outcome outcome = failure->episode.outcome;
        bool is_more_severe = chosen && outcome != chosen->episode.outcome && outcome != OUTCOME_RECOVERED &&
                              chosen->episode.outcome != OUTCOME_FATAL;
        bool came_first = chosen && outcome == OUTCOME_FATAL && failure->thread != chosen->thread &&
                          failure->episode.follow_up == FOLLOW_UP_NONE && failure->cells_ended == chosen->cells_ended;
        if (!chosen || is_more_severe || came_first)
            chosen = failure;
    }
    return chosen ? representative_failure(&episodes->failures, chosen->episode.first) : NULL;
}

void episodes_finish(struct episodes *episodes, struct process *process) {
    settle(episodes);
    process->failures = episodes->failures;
    process->failure_count = episodes->failure_count;
    process->judged = choose_judged(episodes);
    if (episodes->is_abridged)
        text_add(&process->notes, "only the first %d failures and the last are listed", FAILURES_MOST - 1);
    TABLE_CLEAR(&episodes->successes, struct success);
    TABLE_CLEAR(&episodes->sizes, struct success);
    TABLE_CLEAR(&episodes->threads, struct thread);
    memory_free(episodes);
}
