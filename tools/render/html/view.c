/* One GPU of one process over the whole run: its sites, its curve, and what happened along it. */
#include "diagnose/job.h"
#include "render/html/page.h"
#include "render/json.h"
#include "render/screen.h"
#include "render/words.h"

enum { SITES_MOST = 3000, FAILURES_MOST = 400, MARKS_MOST = 2000, LISTED_LEAST = 10 };

static size_t share_of(const struct view *view, size_t most) {
    return most / view->limit_divisor + LISTED_LEAST;
}

static int by_peak(const void *left, const void *right) {
    const struct site *one = *(const struct site *const *)left, *other = *(const struct site *const *)right;
    if (one->usage.peak_bytes != other->usage.peak_bytes)
        return ORDER(other->usage.peak_bytes, one->usage.peak_bytes);
    return ORDER(one, other);
}

static void add_site(struct view *view, json_object *list, const struct site *site) {
    json_object *item = json_add_object(list, NULL);
    json_add_text(item, "label", site->label);
    json_add_text(item, "frame", site->frame ? frame_label(site->frame) : NULL);
    json_add_text(item, "file", site->frame ? site->frame->file : NULL);
    json_add_text(item, "noun", site_noun(site));
    json_add(item, "is_carved", json_object_new_boolean(site->memory == TENSOR_MEMORY));
    json_add_number(item, "peak_bytes", site->usage.peak_bytes);
    json_add_number(item, "allocations", site->usage.allocations);
    json_add_number(item, "frees", site->usage.frees);
    json_add_number(item, "stack", (uint64_t)page_stack(view->page, view->process, site->stack));
}

/* Highest peak first. */
static void add_sites(struct view *view, json_object *object) {
    const struct process *process = view->process;
    ARRAY(const struct site *) sites = {0};
    ARRAY_EACH (process->sites, site)
        if (site->device == view->device->number && site_is_shown(site, view->device) &&
            (site->usage.allocations || site->usage.peak_bytes))
            ARRAY_ADD(sites, site);
    ARRAY_SORT(sites, by_peak);
    json_object *list = json_add_array(object, "sites");
    size_t listed = min_of(sites.count, share_of(view, SITES_MOST));
    struct site rest = {.label = text_count(sites.count - listed, "smaller site")};
    for (size_t index = 0; index < sites.count; index++) {
        const struct site *site = sites.items[index];
        view->site_numbers[site - process->sites.items] = (unsigned)min_of(index, listed) + 1;
        if (index < listed) {
            add_site(view, list, site);
            continue;
        }
        rest.usage.peak_bytes = max_of(rest.usage.peak_bytes, site->usage.peak_bytes);
        rest.usage.allocations += site->usage.allocations;
        rest.usage.frees += site->usage.frees;
    }
    if (sites.count > listed)
        add_site(view, list, &rest);
    json_add_number(object, "site_count", sites.count);
    const struct finding *lead = &view->page->verdict->lead;
    bool has_culprit = lead->site && lead->process == process;
    json_add(object, "culprit", json_object_new_int64(has_culprit ? view_site(view, lead->site) : -1));
    ARRAY_FREE(sites);
}

static void add_curve(const struct view *view, json_object *object) {
    const struct device_history *history = &view->device->history;
    number_list numbers = {0};
    size_t band_count = 1;
    for (; band_count < BANDS_MAX && history->bands[band_count]; band_count++)
        NUMBERS_ADD(numbers, view_site(view, history->bands[band_count]));
    page_add_numbers(object, "bands", &numbers);
    ARRAY_EACH (history->windows, window) {
        NUMBERS_ADD(numbers, (int64_t)window->start_us, (int64_t)window->first_change, (int64_t)window->held_bytes,
                    (int64_t)window->absent_bytes,
                    window->free_bytes == UNKNOWN_BYTES ? -1 : (int64_t)window->free_bytes);
        for (size_t band = 0; band < band_count; band++)
            NUMBERS_ADD(numbers, (int64_t)window->band_bytes[band]);
    }
    page_add_numbers(object, "windows", &numbers);
}

static void add_failures(const struct view *view, json_object *list) {
    const struct process *process = view->process;
    size_t stride = process->failures.count / share_of(view, FAILURES_MOST) + 1;
    ARRAY_EACH (process->failures, failure) {
        const struct origin *origin = failure_origin(process, failure);
        bool is_here = origin->device == view->device->number || origin->device == CUDASPY_NO_DEVICE;
        bool is_kept = (size_t)(failure - process->failures.items) % stride == 0 || failure == process->judged;
        if (!is_here || !is_kept)
            continue;
        json_object *item = json_add_object(list, NULL);
        json_add_number(item, "time_us", failure->time_us);
        json_add_text(item, "outcome", outcome_names[failure->episode.outcome]);
        json_add_text(item, "text", words_failure(process, failure));
        json_add_text(item, "rescue", failure->has_rescue ? words_rescue(&failure->rescue) : NULL);
        json_add_number(item, "stack", (uint64_t)page_stack(view->page, process, origin->stack));
    }
}

static void add_marks(const struct view *view, json_object *object) {
    const struct process *process = view->process;
    number_list numbers = {0};
    for (size_t index = 0; index < min_of(process->marks.count, share_of(view, MARKS_MOST)); index++) {
        const struct mark *mark = &process->marks.items[index];
        NUMBERS_ADD(numbers, (int64_t)mark->time_us, page_name(view->page, mark->name));
    }
    page_add_numbers(object, "marks", &numbers);
    uint64_t mark_count = 0;
    ARRAY_EACH (process->phases, phase) {
        mark_count += phase->visits;
        NUMBERS_ADD(numbers, page_name(view->page, phase->name), (int64_t)phase->visits, (int64_t)phase->peak_bytes,
                    (int64_t)phase->peak_tensor_bytes);
    }
    page_add_numbers(object, "phases", &numbers);
    json_add_number(object, "mark_count", mark_count);
}

/* A single iteration is not drawn, unless the verdict calls it the first step. */
static bool has_iterations(const struct view *view) {
    const struct verdict *verdict = view->page->verdict;
    if (view->process->loop.count > 1)
        return true;
    return verdict->failure && verdict->process == view->process &&
           verdict_iteration_text(view->process, verdict->failure, &verdict->need);
}

static const char *iteration_noun(const struct view *view) {
    const struct verdict *verdict = view->page->verdict;
    if (verdict->failure && verdict->process == view->process)
        return verdict_iteration_noun(view->process, verdict->failure, &verdict->need);
    return view->process->loop.trains ? "step" : "iteration";
}

static void add_loop(const struct view *view, json_object *object) {
    const struct loop *loop = &view->process->loop;
    number_list numbers = {0};
    if (has_iterations(view))
        ARRAY_EACH (loop->starts, start)
            NUMBERS_ADD(numbers, (int64_t)start->start_us, (int64_t)start->number);
    page_add_numbers(object, "starts", &numbers);
    json_add_text(object, "noun", iteration_noun(view));
    json_add_number(object, "last", loop->count + (uint64_t)loop->shift);
    json_add(object, "is_approximate", json_object_new_boolean(loop->is_approximate));
}

static void add_swap(const struct view *view, json_object *object) {
    number_list numbers = {0};
    ARRAY_EACH (view->device->history.swap_readings, reading)
        NUMBERS_ADD(numbers, (int64_t)reading->time_us, (int64_t)reading->moved_bytes, (int64_t)reading->host_bytes);
    page_add_numbers(object, "swap_readings", &numbers);
    json_add_swapping(object, view->process);
}

static int by_turnover(const void *left, const void *right) {
    const struct turnover *one = left, *other = right;
    return one->bytes != other->bytes ? ORDER(other->bytes, one->bytes) : ORDER(one->origin, other->origin);
}

static void add_turnovers(struct view *view, json_object *object) {
    const struct device_history *history = &view->device->history;
    struct tally tally = {0};
    ARRAY_SORT(history->turnovers, by_turnover);
    ARRAY_EACH (history->turnovers, turnover)
        tally_add(&tally, view, turnover->origin, turnover->bytes, turnover->blocks);
    tally_finish(&tally, object, "allocated");
}

static void add_facts(const struct view *view, json_object *object) {
    const struct process *process = view->process;
    const struct device *device = view->device;
    json_add_number(object, "process", (uint64_t)(process - view->page->model->processes.items));
    json_add_text(object, "card", text_format("GPU %u (%s)", device->number, card_name_text(device->name)));
    json_add_text(object, "blocks", words_blocks(device));
    json_add_text(object, "tensors", device->has_tensors ? words_tensors(device) : NULL);
    json_add_text(object, "folded", process->folded_until_us ? words_folded(process) : NULL);
    json_add_number(object, "folded_until_us", process->folded_until_us);
    json_add_number(object, "duration_us", process->duration_us);
    json_add_number(object, "total_bytes", device->total_bytes);
    json_add_number(object, "peak_host_bytes", process->peak_rescued_host_bytes);
}

void page_add_view(struct page *page, json_object *object, const struct process *process, const struct device *device,
                   size_t limit_divisor) {
    struct view view = {page, process, device, limit_divisor, memory_new(process->sites.count * sizeof(unsigned))};
    add_facts(&view, object);
    add_sites(&view, object);
    add_curve(&view, object);
    add_failures(&view, json_add_array(object, "failures"));
    add_marks(&view, object);
    add_loop(&view, json_add_object(object, "loop"));
    add_swap(&view, object);
    view_add_moments(&view, object);
    add_turnovers(&view, object);
    page_add_numbers(object, "traces", &view.traces);
    numbering_release(&view.trace_numbers);
    memory_free(view.site_numbers);
}
