#include "diagnose/cause.h"

#include "common/options.h"
#include "diagnose/rule.h"

enum tier { DECISIVE, CAUSE, REMAINDER };
enum { LEDGER_SITE_ROWS = 40 };

#define DECISIVE_ROW(name, function, title) {DECISIVE, name, title, function},
#define CAUSE_ROW(name, function, title) {CAUSE, name, title, function},
#define REMAINDER_ROW(name, function, title) {REMAINDER, name, title, function},

static const struct rule {
    enum tier tier;
    const char *name, *title;
    bool (*applies)(const struct shortage *, struct finding *);
} rules[] = {RULES(DECISIVE_ROW, CAUSE_ROW, REMAINDER_ROW)};

static bool apply(const struct rule *rule, const struct shortage *shortage, struct finding *finding) {
    *finding = (struct finding){rule->name,
                                rule->title,
                                .measured = true,
                                .process = shortage->process,
                                .stack = shortage->origin->stack,
                                .site = shortage->site};
    return rule->applies(shortage, finding);
}

static bool first_of_tier(enum tier tier, const struct shortage *shortage, struct finding *finding) {
    for (const struct rule *rule = rules; rule < rules + COUNT_OF(rules); rule++)
        if (rule->tier == tier && apply(rule, shortage, finding))
            return true;
    return false;
}

/* Some causes say more about bytes that `other-process` also counts, and replace it if they are most of them. */
static bool explains_neighbours(const struct finding *finding, const struct shortage *shortage) {
    return (finding->process != shortage->process || strcmp(finding->name, "stray-contexts") == 0) &&
           strcmp(finding->name, "other-process") != 0 &&
           finding->avoidable_bytes >= (uint64_t)shortage->ledger->bytes_of[ROW_OTHER_PROCESS] / 2;
}

/* Whether the job would fit without it. What an unfinished pass or load had still to take is unknown: a cause must
 * leave room for a quarter of what it had taken so far, and is in doubt unless it leaves room for as much again. A leak
 * or a growing buffer is itself what was unfinished. */
static bool weigh(struct finding *finding, const struct shortage *shortage) {
    uint64_t unfinished_bytes =
        text_starts_any(finding->name, "leak realloc-peak") ? 0 : shortage->need->unfinished_bytes;
    if (finding->avoidable_bytes < shortage->over_bytes + unfinished_bytes / 4)
        return false;
    if (finding->measured && finding->avoidable_bytes < shortage->over_bytes + unfinished_bytes)
        finding_doubt(finding, "If %s had much more to allocate, the job is too large instead.",
                      site_place(shortage->site));
    return true;
}

static void insert_by_size(struct verdict *verdict, struct finding finding) {
    struct finding *at = ARRAY_PUSH(verdict->also, finding);
    for (; at > verdict->also.items && at[-1].avoidable_bytes < finding.avoidable_bytes; at--)
        at[0] = at[-1];
    *at = finding;
}

/* Those that are enough go into verdict->also, largest first; the others are only noted. */
static void find_causes(const struct shortage *shortage, struct verdict *verdict) {
    bool neighbours_explained = false;
    struct finding finding;
    for (const struct rule *rule = rules; shortage->short_bytes && rule < rules + COUNT_OF(rules); rule++) {
        /* Under a cap, only causes inside the pool can matter. */
        if (shortage_is_of_cap(shortage) && rule->applies != rule_leak && rule->applies != rule_cache_fragmentation)
            continue;
        if (rule->tier != CAUSE || (neighbours_explained && rule->applies == rule_other_process) ||
            !apply(rule, shortage, &finding))
            continue;
        if (weigh(&finding, shortage)) {
            neighbours_explained |= explains_neighbours(&finding, shortage);
            insert_by_size(verdict, finding);
        } else if (finding.avoidable_bytes >= shortage->moment->total_bytes / 50) {
            text_add(&verdict->notes, "too small to be the cause, but avoidable: %s",
                     finding.facts ? finding.facts : finding.summary);
        }
    }
}

/* What swap adds to a step for each MiB that does not fit, over PCIe 5; see docs/performance.md. Training exchanges
 * that much twice: once for the forward pass's tensors, and once for the optimizer's. */
enum { SWAP_TRAINING_US_PER_MIB = 80, SWAP_ONE_PASS_US_PER_MIB = 35 };

static uint64_t swap_step_us(const struct need *need, uint64_t host_bytes) {
    return host_bytes / MIB *
           (need->forecast.graph == GRAPH_NONE ? SWAP_ONE_PASS_US_PER_MIB : SWAP_TRAINING_US_PER_MIB);
}

static bool could_help(const struct shortage *shortage, enum cudaspy_fallback mode) {
    const char *tried = process_setting(shortage->process, "CUDASPY_FALLBACK");
    return shortage->failure->episode.rescuable >> mode & 1 && !(tried && strcasestr(tried, fallback_names[mode]));
}

static void advise_on_fallback(const struct shortage *shortage, struct verdict *verdict) {
    const struct failure *failure = shortage->failure;
    const struct need *need = shortage->need;
    struct finding *lead = &verdict->lead;
    if (failure->episode.outcome != OUTCOME_FATAL)
        return;
    if (failure->episode.refusal)
        text_add(&verdict->notes, "the fallback could not help: %s", failure->episode.refusal);
    /* A framework's threads work on one job, so what they free after a failure is clean-up, and waiting would not have
     * brought it. */
    if (could_help(shortage, CUDASPY_WAIT) && need->short_bytes && shortage->origin->memory != TENSOR_MEMORY &&
        failure->overlap.soon_freed_bytes >= need->short_bytes) {
        finding_advise(lead, REMEDY_WAIT);
        return;
    }
    uint64_t host_bytes = shortage->over_bytes + need_reserve_bytes(shortage->process, shortage->moment->total_bytes);
    if (host_bytes > shortage->limits->host_room_bytes ||
        text_starts_any(lead->name, "injected bogus-size framework-limit address-space-limit leak unexplained"))
        return;
    /* For a few missing pages shrink is as fast, and changes less. */
    if (could_help(shortage, CUDASPY_SWAP) && need->short_bytes && strcmp(lead->name, "asked-for-all-free") != 0) {
        finding_advise(lead, need->likely_bytes ? REMEDY_SWAP : REMEDY_SWAP_UNSIZED, .bytes = host_bytes,
                       .value = text_format("%s", DURATION_TEXT(swap_step_us(need, host_bytes))));
        return;
    }
    if (!could_help(shortage, CUDASPY_SHRINK))
        return;
    if (!need->short_bytes)
        finding_advise(lead, REMEDY_SHRINK_PIECES);
    else
        finding_advise(lead, need->likely_bytes ? REMEDY_SHRINK : REMEDY_SHRINK_UNSIZED, .bytes = host_bytes);
}

void cause_find(const struct model *model, struct verdict *verdict) {
    static const struct cudaspy_snapshot no_limits;
    const struct process *process = verdict->process;
    const struct failure *failure = verdict->failure;
    verdict->ledger = ledger_make(&failure->moment, failure, LEDGER_SITE_ROWS);
    struct need need = need_find(process, failure, &verdict->ledger);
    struct shortage shortage = {.model = model,
                                .process = process,
                                .failure = failure,
                                .origin = failure_origin(process, failure),
                                .site = failure_site(process, failure),
                                .moment = &failure->moment,
                                .census = failure->episode.census,
                                .ledger = &verdict->ledger,
                                .need = &need,
                                .limits = failure->snapshot ? &failure->snapshot->limits : &no_limits,
                                .call = failure_call_text(process, failure),
                                .short_bytes = need.short_bytes,
                                .over_bytes = need_over_bytes(&need)};
    if (!first_of_tier(DECISIVE, &shortage, &verdict->lead)) {
        find_causes(&shortage, verdict);
        if (verdict->also.count == 0) {
            first_of_tier(REMAINDER, &shortage, &verdict->lead);
        } else {
            verdict->lead = *verdict->also.items;
            memmove(verdict->also.items, verdict->also.items + 1, --verdict->also.count * sizeof verdict->lead);
        }
    }
    if (failure->moment.free_bytes != UNKNOWN_BYTES &&
        !text_starts_any(verdict->lead.name, "pinned-host-memory bogus-size address-space-limit"))
        verdict->need = need;
    advise_on_fallback(&shortage, verdict);
    ARRAY_EACH (verdict->ledger.notes, note)
        text_add(&verdict->notes, "%s", *note);
}
