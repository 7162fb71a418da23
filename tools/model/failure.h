/* A call that failed, what came of it, and its surroundings. */
#ifndef MODEL_FAILURE_H
#define MODEL_FAILURE_H

#include "model/census.h"
#include "model/iterations.h"
#include "model/moment.h"
#include "model/overlaps.h"

enum { OUT_OF_MEMORY = 2 };

/* A process on the same card. */
struct tenant {
    uint64_t pid, bytes, flags, age_s, other_cards;
    const char *user, *name;
};

struct snapshot {
    struct cudaspy_snapshot limits;
    ARRAY(struct tenant) tenants;
    ARRAY(struct cudaspy_card) cards;
};

enum outcome { OUTCOME_FATAL, OUTCOME_RECOVERED, OUTCOME_RESCUED };
extern const char *const outcome_names[];

/* What the log shows after an episode, from the weakest to the strongest sign that the program got past it. */
enum follow_up {
    FOLLOW_UP_NONE,
    FOLLOW_UP_WORKED_ON,         /* its thread allocated or launched at length */
    FOLLOW_UP_GOT_LESS,          /* its line got a smaller block, which may be a retry or the next buffer */
    FOLLOW_UP_USED_LESS,         /* the same, and then worked with it */
    FOLLOW_UP_GRANTED_ELSEWHERE, /* another thread got that size */
    FOLLOW_UP_GOT_IT,
};

/* A thread's failures with no success between them share all of this. */
struct episode {
    size_t first; /* the index of its first failure */
    enum outcome outcome;
    enum follow_up follow_up;
    bool driver_refused;
    bool is_probe;               /* its caller told the allocator that it can do without */
    uint64_t rescuable;          /* as the recorder decided at the last driver call; see format.h */
    const char *refusal;         /* why the fallbacks did not help that call, or NULL */
    const struct census *census; /* or NULL */
};

struct failure {
    uint64_t ordinal, time_us;
    uint32_t thread;
    unsigned origin, result;
    enum cudaspy_failure_cause cause;
    enum cudaspy_allocator_id refused_by; /* if the cause is a framework */
    uint64_t bytes, stack_bytes;
    const char *kernel;
    uint64_t count; /* more than 1 when it stands for others like it */
    bool folded, launched_after;
    uint64_t cells_ended;            /* before it, in a notebook */
    bool ended_cell;                 /* its cell raised an error, with no success on its thread between */
    const struct snapshot *snapshot; /* its own, or the last before it */
    bool has_rescue;
    struct cudaspy_rescue rescue;
    struct episode episode;
    /* Results of the replay. */
    struct moment moment;
    const char *phase;         /* or NULL */
    const struct named *label; /* of the block that it would have made, or NULL */
    uint64_t reading_bytes;    /* see readings_last_bytes */
    struct overlap overlap;
    struct iteration iteration; /* for the judged failure only */
};

typedef ARRAY(struct failure) failure_list;

/* Whether it failed for lack of memory, and not for a bad argument or a missing driver. */
static inline bool failure_is_shortage(const struct failure *failure) {
    return failure->result == OUT_OF_MEMORY || (failure->bytes >= ABSURD_BYTES && failure->cause != CUDASPY_BY_RUNTIME);
}

/* Whether an allocator refused it by its own limit, without asking the driver. */
static inline bool failure_is_capped(const struct failure *failure) {
    return failure->cause == CUDASPY_BY_FRAMEWORK && !failure->episode.driver_refused;
}

/* A refused probe is not counted as a shortage if the program went on. */
static inline bool failure_is_harmless(const struct failure *failure) {
    return failure->episode.is_probe && failure->episode.outcome != OUTCOME_FATAL;
}

static inline bool failure_is_injected(const struct failure *failure) {
    return failure->cause == CUDASPY_BY_LIMIT || failure->cause == CUDASPY_BY_FAIL;
}

#endif
