/* Gives texts, frames and traces their numbers. */
#include "common/hash.h"
#include "model/stack.h"
#include "render/html/page.h"

enum { TRACES_MOST = 4000, TRACES_LEAST = 16, FRAME_FIELDS = 4, TRACE_FIELDS = 2 };

struct numbered {
    uint64_t key;
    int64_t number; /* 0 until it is given */
};

int64_t page_name(struct page *page, const char *text) {
    if (!text || !*text)
        return 0;
    struct numbered *entry = TABLE_PUT(&page->name_numbers, struct numbered, hash_bytes(0, text, strlen(text)) | 1);
    if (!entry->number) {
        entry->number = (int64_t)json_object_array_length(page->names);
        json_add_text(page->names, NULL, text);
    }
    return entry->number;
}

static int64_t frame_number(struct page *page, const struct frame *frame, int64_t caller) {
    uint64_t key = hash_mix((uint64_t)caller, (uintptr_t)frame) | 1;
    struct numbered *entry = TABLE_PUT(&page->frame_numbers, struct numbered, key);
    if (!entry->number) {
        entry->number = (int64_t)(page->frames.count / FRAME_FIELDS + 1);
        NUMBERS_ADD(page->frames, caller, page_name(page, frame_label(frame)), page_name(page, frame->file),
                    frame->role);
    }
    return entry->number;
}

int64_t page_stack(struct page *page, const struct process *process, unsigned stack) {
    if (!stack)
        return 0;
    ARRAY(const struct frame *) outward = {0};
    struct stack_walk walk = stack_walk(process, stack);
    for (const struct frame *frame; (frame = stack_next(&walk)) != NULL;)
        ARRAY_ADD(outward, frame);
    int64_t number = 0;
    for (size_t index = outward.count; index-- > 0;)
        number = frame_number(page, outward.items[index], number);
    ARRAY_FREE(outward);
    return number;
}

int64_t view_trace(struct view *view, const struct site *site, unsigned stack) {
    int64_t place = view_site(view, site);
    uint64_t site_key = (uint64_t)(place + 1) << 32;
    bool is_full = view->trace_numbers.count >= TRACES_MOST / view->limit_divisor + TRACES_LEAST;
    if (is_full && !TABLE_FIND(&view->trace_numbers, struct numbered, site_key | stack))
        stack = 0;
    struct numbered *entry = TABLE_PUT(&view->trace_numbers, struct numbered, site_key | stack);
    if (!entry->number) {
        NUMBERS_ADD(view->traces, place, page_stack(view->page, view->process, stack));
        entry->number = (int64_t)(view->traces.count / TRACE_FIELDS);
    }
    return entry->number - 1;
}

void numbering_release(struct table *numbers) {
    TABLE_CLEAR(numbers, struct numbered);
}

void tally_add(struct tally *tally, struct view *view, unsigned origin, uint64_t bytes, uint64_t blocks) {
    const struct origin *source = &view->process->origins.items[origin];
    const struct site *site = origin_site(view->process, source);
    if (view_site(view, site) < 0)
        return;
    int64_t trace = view_trace(view, site, source->stack);
    struct numbered *end = TABLE_PUT(&tally->places, struct numbered, (uint64_t)trace + 1);
    if (!end->number || !tally->numbers.items) {
        NUMBERS_ADD(tally->numbers, trace, 0, 0);
        end->number = (int64_t)tally->numbers.count;
    }
    int64_t *sums = &tally->numbers.items[end->number - 2];
    sums[0] = (int64_t)((uint64_t)sums[0] + bytes);
    sums[1] = (int64_t)((uint64_t)sums[1] + blocks);
}

void tally_finish(struct tally *tally, json_object *parent, const char *key) {
    page_add_numbers(parent, key, &tally->numbers);
    numbering_release(&tally->places);
}

void numbers_append(number_list *list, const int64_t *numbers, size_t count) {
    for (size_t index = 0; index < count; index++)
        ARRAY_ADD(*list, numbers[index]);
}

void page_add_numbers(json_object *parent, const char *key, number_list *numbers) {
    char *text = memory_new(numbers->count * (sizeof ",-" + TEXT_NUMBER_BYTES) + sizeof "[]"), *end = stpcpy(text, "[");
    ARRAY_EACH (*numbers, number) {
        if (number != numbers->items)
            *end++ = ',';
        if (*number < 0)
            *end++ = '-';
        end = text_put_number(end, *number < 0 ? -(uint64_t)*number : (uint64_t)*number, 10, 0, ' ');
    }
    stpcpy(end, "]");
    json_object_set_serializer(json_add_array(parent, key), json_object_userdata_to_json_string,
                               memory_required(strdup(text)), json_object_free_userdata);
    memory_free(text);
    ARRAY_FREE(*numbers);
}
