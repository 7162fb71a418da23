/* The top of the page: what the text report says, in its words. */
#include "diagnose/job.h"
#include "render/html/page.h"
#include "render/json.h"
#include "render/text.h"
#include "render/words.h"

static void add_other_findings(json_object *list, const struct verdict *verdict) {
    ARRAY_EACH (verdict->also, finding) {
        json_object *item = json_add_object(list, NULL);
        json_add_text(item, "label", words_finding_label(verdict, finding));
        json_add_text(item, "text", words_finding(finding));
        json_add(item, "repeats_remedies",
                 json_object_new_boolean(finding->remedies.items == verdict->lead.remedies.items));
    }
}

/* What a census found at the end of the culprit's path. */
static void add_variable(json_object *words, const struct verdict *verdict) {
    ARRAY_EACH (verdict->ledger.rows, row) {
        if (!verdict->lead.variable || !row_is_blamed(row, &verdict->lead) || !row->group->named)
            continue;
        const struct named *named = row->group->named;
        json_object *variable = json_add_object(words, "holder");
        json_add_text(variable, "container", named->container);
        json_add_number(variable, "items", named->items);
        json_add(variable, "through_graphs", json_object_new_boolean(row->group->role == CUDASPY_SAVED_FOR_BACKWARD));
        json_add_text(variable, "site", row->group->site->label);
        return;
    }
}

static void add_failed(struct page *page, json_object *failed) {
    const struct verdict *verdict = page->verdict;
    unsigned stack = failure_origin(verdict->process, verdict->failure)->stack;
    json_add_text(failed, "call", words_failed_call(verdict));
    json_add_text(failed, "when", words_failed_when(page->model, verdict));
    json_add(failed, "survived", json_object_new_boolean(verdict->survived));
    json_add_number(failed, "stack", (uint64_t)page_stack(page, verdict->process, stack));
    json_add_number(failed, "room_bytes", verdict->need.room_bytes);
}

static const char *fate_of(const struct job *job, const struct process *process) {
    ARRAY_EACH (job->died_afterwards, dead)
        if (*dead == process)
            return "died afterwards";
    return process == job->first_failed ? "first to fail" : NULL;
}

static void add_processes(json_object *list, const struct model *model) {
    struct job job = job_describe(model);
    ARRAY_EACH (model->processes, process) {
        json_object *item = json_add_object(list, NULL);
        json_add_text(item, "label", process_label(process));
        json_add_text(item, "about", words_process(process));
        json_add_text(item, "ending", process_ending(process));
        json_add_text(item, "fate", fate_of(&job, process));
        json_add_number(item, "peak_bytes", process->usage[DEVICE_MEMORY].peak_bytes);
        json_add_number(item, "failures", process->failure_count);
    }
}

static void add_text_report(json_object *data, const struct page *page) {
    char *text;
    size_t length;
    struct screen screen = {memory_required(open_memstream(&text, &length)), false};
    text_full_report(&screen, page->model, page->verdict);
    fclose(screen.out);
    json_add_text(data, "text", text);
    free(text);
}

void page_add_findings(struct page *page, json_object *data) {
    const struct verdict *verdict = page->verdict;
    json_add(data, "verdict", json_verdict(verdict));
    json_add(data, "notes", json_notes(page->model, verdict));
    json_add_text(data, "headline", text_headline(verdict));
    json_add_number(data, "culprit_stack", (uint64_t)page_stack(page, verdict->lead.process, verdict->lead.stack));
    if (verdict->failure)
        add_failed(page, json_add_object(data, "failed"));
    add_other_findings(json_add_array(data, "also"), verdict);
    add_variable(data, verdict);
    add_processes(json_add_array(data, "processes"), page->model);
    add_text_report(data, page);
}
