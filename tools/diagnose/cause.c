#include "diagnose/cause.h"

#include "common/options.h"
#include "diagnose/rule.h"

enum tier { DECISIVE, CAUSE, REMAINDER };
enum { LEDGER_SITE_ROWS = 40, LOADING_BLOCKS_LEAST = 4 };

#define DECISIVE_ROW(name, function, title) {DECISIVE, name, title, function},
#define CAUSE_ROW(name, function, title) {CAUSE, name, title, function},
#define REMAINDER_ROW(name, function, title) {REMAINDER, name, title, function},

static const struct rule {
    enum tier tier;
    const char *name, *title;
    bool (*applies)(const struct shortage *, struct finding *);
} rules[] = {RULES(DECISIVE_ROW, CAUSE_ROW, REMAINDER_ROW)};

static uint64_t needed_bytes(const struct shortage *shortage) {
    const struct moment *moment = shortage->moment;
    const struct failure *failure = shortage->failure;
    if ((!moment->contexts && shortage->origin->kind != CUDASPY_KIND_VMM) ||
        text_starts(shortage->origin->call, "cuCtxCreate"))
        return ledger_context_bytes(moment->device) + (failure->bytes < ABSURD_BYTES ? failure->bytes : 0);
    if (excess(failure->stack_bytes, KIB) > moment->stack_bytes)
        return (failure->stack_bytes - KIB - moment->stack_bytes) * moment->device->resident_threads;
    /* How much a module wanted is not known, only that it was not there. */
    if (!failure->bytes)
        return moment->free_bytes < moment->total_bytes / 16 ? moment->free_bytes + GPU_PAGE_BYTES : 0;
    /* A pool grows in larger steps. */
    bool pooled = shortage->origin->kind == CUDASPY_KIND_POOL || shortage->origin->kind == CUDASPY_KIND_GRAPH ||
                  shortage->origin->memory == TENSOR_MEMORY;
    return round_up(min_of(failure->bytes, ABSURD_BYTES),
                    pooled && moment->free_bytes < failure->bytes + 64 * MIB ? 32 * MIB : GPU_PAGE_BYTES);
}

static uint64_t reserve_bytes(const struct shortage *shortage) {
    const char *setting = process_setting(shortage->process, "CUDASPY_RESERVE");
    uint64_t value = OPTION_UNSET;
    if (setting)
        size_parse(setting, &value);
    return option_reserve_bytes(value, shortage->moment->total_bytes);
}

static void measure(struct shortage *shortage) {
    const struct moment *moment = shortage->moment;
    shortage->needed_bytes = needed_bytes(shortage);
    /* The reading was taken just after the failure, and so after any free that raced with it. */
    uint64_t free_bytes = moment->free_bytes == UNKNOWN_BYTES ? 0 : moment->free_bytes;
    if (largest_block_bytes(free_bytes) >= shortage->needed_bytes)
        free_bytes = excess(free_bytes, moment->just_freed_bytes);
    if (shortage->failure->cause == CUDASPY_BY_RESERVE)
        free_bytes = excess(free_bytes, reserve_bytes(shortage));
    shortage->short_bytes = excess(shortage->needed_bytes, largest_block_bytes(free_bytes));
    const struct holding *own = moment_holding(moment, shortage->site);
    shortage->loaded_bytes = own && own->blocks >= LOADING_BLOCKS_LEAST ? own->bytes : 0;
    shortage->enough_bytes = max_of(shortage->short_bytes, min_of(moment->total_bytes / 50, shortage->loaded_bytes));
}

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

/* In the middle of a load, how much more it would have asked for is not known. */
static void doubt_if_small(struct finding *finding, const struct shortage *shortage) {
    if (finding->avoidable_bytes >= shortage->loaded_bytes / 8 || !finding->measured ||
        strcmp(finding->name, "leak") == 0)
        return;
    finding->measured = false;
    finding->summary = text_format("%s If %s had much more to allocate, the job is too large instead.",
                                   finding->summary, site_place(shortage->site));
}

static bool covers(const struct finding *finding, const struct shortage *shortage) {
    /* A leak is never a sliver: it will grow. */
    return finding->avoidable_bytes >=
           (strcmp(finding->name, "leak") == 0 ? shortage->short_bytes : shortage->enough_bytes);
}

/* Those that cover the shortfall go into verdict->also, largest first; the others are only noted. */
static void find_causes(const struct shortage *shortage, struct verdict *verdict) {
    bool neighbours_explained = false;
    uint64_t minor_bytes = 0;
    struct finding finding;
    for (const struct rule *rule = rules; shortage->short_bytes && rule < rules + COUNT_OF(rules); rule++) {
        if (rule->tier != CAUSE || (neighbours_explained && rule->applies == rule_other_process) ||
            !apply(rule, shortage, &finding))
            continue;
        if (!covers(&finding, shortage)) {
            if (finding.avoidable_bytes >= shortage->moment->total_bytes / 100 ||
                (rule->applies == rule_leak && finding.measured)) {
                text_add(&verdict->notes, "too small to be the cause, but avoidable: %s", finding.summary);
                /* The others may count the same bytes again. */
                minor_bytes += text_starts_any(finding.name, "other-process leak rounding-waste kernel-local-memory")
                                   ? finding.avoidable_bytes
                                   : 0;
            }
            continue;
        }
        doubt_if_small(&finding, shortage);
        neighbours_explained |= explains_neighbours(&finding, shortage);
        struct finding *at = ARRAY_PUSH(verdict->also, finding);
        for (; at > verdict->also.items && at[-1].avoidable_bytes < finding.avoidable_bytes; at--)
            at[0] = at[-1];
        *at = finding;
    }
    if (verdict->also.count == 0 && minor_bytes > shortage->enough_bytes)
        text_add(&verdict->notes, "together, those would cover the shortfall");
}

static bool shrink_could_build(const struct shortage *shortage) {
    return (shortage->origin->kind == CUDASPY_KIND_LINEAR || shortage->origin->memory == TENSOR_MEMORY ||
            (shortage->origin->kind == CUDASPY_KIND_VMM && shortage->site->owner == OWNER_PYTORCH)) &&
           shortage->site->owner < OWNER_XLA &&
           !(shortage->site->owner_name && strcmp(shortage->site->owner_name, "NCCL") == 0) &&
           shortage->moment->contexts && !shortage->moment->device->integrated;
}

static void advise_on_fallback(const struct shortage *shortage, struct verdict *verdict) {
    const struct failure *failure = shortage->failure;
    struct finding *lead = &verdict->lead;
    const char *fallbacks = process_setting(shortage->process, "CUDASPY_FALLBACK");
    for (const struct failure *tried = &shortage->process->failures.items[failure->episode]; tried <= failure; tried++)
        if (tried->episode == failure->episode && tried->has_rescue && !tried->rescue.mode &&
            failure->outcome == OUTCOME_FATAL &&
            (tried == failure || (tried + 1 == failure && failure->cause == CUDASPY_BY_FRAMEWORK)))
            text_add(&lead->advice, "the fallback could not help: %s", tried->rescue.refusal.data);
    if (failure->outcome == OUTCOME_FATAL && !fallbacks && shortage->short_bytes &&
        shortage->origin->kind == CUDASPY_KIND_LINEAR && failure->freed_by_others_bytes >= shortage->short_bytes) {
        text_add(&lead->advice, "or run with CUDASPY_FALLBACK=wait: other threads freed enough soon after");
        return;
    }
    uint64_t host_bytes = shortage->short_bytes + reserve_bytes(shortage);
    if (failure->outcome != OUTCOME_FATAL || (fallbacks && strcasestr(fallbacks, "shrink")) ||
        !shrink_could_build(shortage) ||
        text_starts_any(lead->name, "injected bogus-size framework-limit address-space-limit leak unexplained") ||
        host_bytes > shortage->limits->host_available_bytes / 2)
        return;
    if (!shortage->short_bytes)
        text_add(&lead->advice, "or run with CUDASPY_FALLBACK=shrink, which builds the buffer from smaller blocks");
    else
        text_add(&lead->advice,
                 "or run with CUDASPY_FALLBACK=shrink: it gets past this call with %s of host memory, but slower",
                 SIZE_TEXT(host_bytes));
}

void cause_find(const struct model *model, struct verdict *verdict) {
    static const struct cudaspy_snapshot no_limits;
    const struct process *process = verdict->process;
    const struct failure *failure = verdict->failure;
    verdict->ledger = ledger_make(&failure->moment, failure->snapshot, LEDGER_SITE_ROWS);
    struct shortage shortage = {model,
                                process,
                                failure,
                                failure_origin(process, failure),
                                failure_site(process, failure),
                                &failure->moment,
                                &verdict->ledger,
                                failure->snapshot ? &failure->snapshot->limits : &no_limits,
                                failure_call_text(process, failure)};
    measure(&shortage);
    bool about_the_card = shortage.origin->memory != HOST_MEMORY && failure->bytes < ABSURD_BYTES &&
                          failure->moment.free_bytes != UNKNOWN_BYTES;
    verdict->short_bytes = about_the_card ? shortage.short_bytes : 0;
    if (!first_of_tier(DECISIVE, &shortage, &verdict->lead)) {
        find_causes(&shortage, verdict);
        if (verdict->also.count == 0) {
            first_of_tier(REMAINDER, &shortage, &verdict->lead);
        } else {
            verdict->lead = *verdict->also.items;
            memmove(verdict->also.items, verdict->also.items + 1, --verdict->also.count * sizeof verdict->lead);
        }
    }
    advise_on_fallback(&shortage, verdict);
    ARRAY_EACH (verdict->ledger.notes, note)
        text_add(&verdict->notes, "%s", *note);
}
