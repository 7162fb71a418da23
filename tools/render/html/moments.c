/* The instants of a view that can be looked into: each one's ledger, its memory by stack, and its map. */
#include "common/hash.h"
#include "diagnose/job.h"
#include "model/labels.h"
#include "model/layout.h"
#include "render/html/page.h"
#include "render/json.h"
#include "render/words.h"

enum { PIECES_MOST = 12000 };

struct known_span {
    uint64_t key;
    int64_t number; /* from 1 */
};

/* Most spans stay as they are from one moment to the next, so each is stored once. */
struct span_store {
    struct view *view;
    json_object *moments, *spans;
    struct table known_spans;
};

static void add_ledger(struct view *view, json_object *object, const struct ledger *ledger,
                       const struct finding *culprit) {
    struct page *page = view->page;
    number_list numbers = {0};
    ARRAY_EACH (ledger->rows, row) {
        const struct group *part = row->group;
        NUMBERS_ADD(numbers, page_name(page, row->label), page_name(page, row->detail),
                    page_name(page, row_kind_names[row->kind]), page_name(page, part ? role_name(part->role) : NULL),
                    part ? view_site(view, part->site) : -1, row_is_blamed(row, culprit), row->bytes);
    }
    page_add_numbers(object, "ledger", &numbers);
}

static int by_waste(const void *left, const void *right) {
    const struct span *one = left, *other = right;
    uint64_t one_waste = one->bytes - one->live_bytes, other_waste = other->bytes - other->live_bytes;
    if (one_waste != other_waste)
        return ORDER(other_waste, one_waste);
    return one->bytes != other->bytes ? ORDER(other->bytes, one->bytes) : ORDER(one->address, other->address);
}

/* "model.layers.3.mlp.weight, bfloat16 [4096, 4096]", or NULL. */
static const char *block_note(const struct process *process, const struct census *census, const struct block *block) {
    const struct named *label = block_label(process, block);
    if (label)
        return *label->name ? label->name : label->element;
    const struct named *named = census_find(census, cudaspy_key_address(block->key), block->bytes);
    if (!named)
        return NULL;
    const char *place = *named->name ? named->name : named->layer;
    return text_format("%s%s%s %s", place, *place ? ", " : "", named->element, named->shape);
}

static int64_t span_number(struct span_store *span_store, const struct span *span, const struct census *census) {
    struct view *view = span_store->view;
    number_list numbers = {0};
    NUMBERS_ADD(numbers, span->is_cache, (int64_t)span->address);
    ARRAY_EACH (span->pieces, piece) {
        const struct origin *origin = piece->block ? &view->process->origins.items[piece->block->origin] : NULL;
        const struct site *site = origin ? origin_site(view->process, origin) : NULL;
        if (site && view_site(view, site) >= 0)
            NUMBERS_ADD(numbers, (int64_t)piece->bytes, view_trace(view, site, origin->stack),
                        page_name(view->page, block_note(view->process, census, piece->block)));
        else
            NUMBERS_ADD(numbers, (int64_t)piece->bytes, -1, 0);
    }
    uint64_t key = hash_bytes(0, numbers.items, numbers.count * sizeof *numbers.items) | 1;
    struct known_span *known = TABLE_PUT(&span_store->known_spans, struct known_span, key);
    if (!known->number) {
        page_add_numbers(span_store->spans, NULL, &numbers);
        known->number = (int64_t)span_store->known_spans.count;
    }
    ARRAY_FREE(numbers);
    return known->number - 1;
}

/* The most wasteful spans, as many as the view has room for. */
static void add_map(struct span_store *span_store, json_object *object, const struct moment *moment,
                    const struct census *census) {
    span_list spans = moment_layout(span_store->view->process, moment);
    number_list numbers = {0};
    size_t pieces = 0;
    ARRAY_SORT(spans, by_waste);
    ARRAY_EACH (spans, span) {
        if (pieces + span->pieces.count <= PIECES_MOST || pieces == 0) {
            pieces += span->pieces.count;
            NUMBERS_ADD(numbers, span_number(span_store, span, census));
        }
        ARRAY_FREE(span->pieces);
    }
    page_add_numbers(object, "spans", &numbers);
    json_add_number(object, "span_count", spans.count);
    ARRAY_FREE(spans);
}

/* `failure` is the moment's, or NULL. */
static json_object *add_moment(struct span_store *span_store, const struct moment *moment,
                               const struct failure *failure) {
    struct view *view = span_store->view;
    const struct verdict *verdict = view->page->verdict;
    bool is_judged = failure && failure == verdict->failure;
    struct ledger ledger = is_judged ? verdict->ledger : ledger_make(moment, failure, JSON_LEDGER_SITES);
    const struct footprint *footprint = &moment->footprint;
    json_object *object = json_add_object(span_store->moments, NULL);
    json_add_number(object, "time_us", moment->time_us);
    json_add_number(object, "total_bytes", moment->total_bytes);
    json_add_number(object, "granted_bytes",
                    footprint->block_bytes + footprint->managed_bytes + footprint->absent_bytes);
    json_add_number(object, "title", (uint64_t)page_name(view->page, words_ledger_title(moment, &ledger)));
    add_ledger(view, object, &ledger, is_judged ? &verdict->lead : NULL);
    struct tally tally = {0};
    ARRAY_EACH (moment->by_origin, group)
        tally_add(&tally, view, group->origin, group->bytes, group->blocks);
    tally_finish(&tally, object, "shares");
    add_map(span_store, object, moment, failure ? failure->episode.census : NULL);
    return object;
}

static void add_named(struct span_store *span_store, const char *id, const char *name, const struct moment *moment,
                      const struct failure *failure) {
    json_object *object = add_moment(span_store, moment, failure);
    json_add_text(object, "id", id);
    json_add_text(object, "name", name);
}

/* The named moments come first, so that they get their stacks before the view reaches its limit. */
void view_add_moments(struct view *view, json_object *object) {
    const struct process *process = view->process, *judged = view->page->model->judged;
    const struct device *device = view->device;
    struct span_store span_store = {view, json_add_array(object, "moments"), json_add_array(object, "spans")};
    if (process->judged && process->judged->moment.device == device)
        add_named(&span_store, "failure", "the failure", &process->judged->moment, process->judged);
    if (judged && device->at_other_failure.total_bytes)
        add_named(&span_store, "other-failure", text_format("the failure of pid %" PRIu64, judged->pid),
                  &device->at_other_failure, NULL);
    add_named(&span_store, "peak", device->has_tensors ? "the tensors' peak" : "the peak", &device->peak, NULL);
    add_named(&span_store, "end", process->ended == ENDED_RUNNING ? "the latest" : "the end", &device->end, NULL);
    ARRAY_EACH (device->history.moments, sampled)
        json_add_number(add_moment(&span_store, &sampled->moment, NULL), "from_us", sampled->from_us);
    TABLE_CLEAR(&span_store.known_spans, struct known_span);
}
