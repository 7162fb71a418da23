#include "model/events.h"

#include "common/options.h"
#include "model/changes.h"

const char *const event_kind_names[] = {"alloc", "free", "failure", "reading", "rescue",
                                        "mark",  "call", "census",  NULL};

static const struct site *site_of(const struct process *process, const struct origin *origin) {
    return origin->site ? origin_site(process, origin) : NULL;
}

static void take_origin(struct event *event, const struct process *process, uint64_t number) {
    const struct origin *origin = &process->origins.items[number];
    event->device = origin->device;
    event->stack = origin->stack;
    event->call = origin->call;
    event->site = site_of(process, origin);
}

/* `block` is the one in the change's slot. */
static void describe_block(struct event *event, const struct process *process, const struct change *change,
                           struct block *block) {
    take_origin(event, process, change->origin);
    event->address = cudaspy_key_address(change->key);
    event->kind = change->type == CUDASPY_FREE ? EVENT_FREE : EVENT_ALLOC;
    if (event->kind == EVENT_ALLOC)
        *block = (struct block){.bytes = change->bytes, .origin = change->origin};
    const struct origin *origin = &process->origins.items[block->origin];
    event->bytes = block->bytes;
    event->site = site_of(process, origin);
    /* One call can end blocks on several devices. */
    if (change->is_implied && change->slot)
        event->device = origin->device;
    if (change->type == CUDASPY_UNFREE)
        event->detail = text_format("live again: its free was refused");
}

static const char *rescue_detail(const struct cudaspy_rescue *rescue) {
    if (!rescue->mode)
        return text_format("not rescued: %s", text_clean(rescue->refusal));
    return text_format("%s on the device, %s on the host, %s in %s", SIZE_TEXT(rescue->device_bytes),
                       SIZE_TEXT(rescue->host_bytes), text_count(rescue->attempts, "attempt"),
                       DURATION_TEXT(rescue->elapsed_us));
}

/* Frees both. */
static char *with_word(char *line, const char *label, char *word) {
    char *longer = *word ? text_format("%s%s%s", line, label, word) : text_format("%s", line);
    memory_free(line);
    memory_free(word);
    return longer;
}

static const char *named_detail(const struct cudaspy_named *named) {
    static const char *const flag_names[] = {"frozen", "has graph", "by an error", "in a cycle"};
    char *line = text_clean(named->holder);
    line = with_word(line, "; ", text_clean(named->element));
    line = with_word(line, " ", text_clean(named->shape));
    line = with_word(line, "; layer ", text_clean(named->layer));
    line = with_word(line, "; in a ", text_clean(named->container));
    if (named->container.length)
        line = with_word(line, " of ", text_format("%" PRIu64, named->items));
    for (size_t bit = 0; bit < COUNT_OF(flag_names); bit++)
        if (named->flags >> bit & 1)
            line = with_word(line, "; ", text_format("%s", flag_names[bit]));
    return line;
}

static void describe_census(struct event *event, const struct cudaspy_record *record) {
    event->kind = EVENT_CENSUS;
    if (record->type == CUDASPY_CENSUS) {
        event->call = "(start)";
        event->detail = with_word(
            text_format("%" PRIu64 " objects in %s", record->census.objects, DURATION_TEXT(record->census.elapsed_us)),
            "; ", text_clean(record->census.problem));
    } else if (record->type == CUDASPY_FACT) {
        event->call = "(fact)";
        char *line = with_word(text_clean(record->fact.name), " ", text_format("%" PRIu64, record->fact.number));
        event->detail = with_word(line, " ", text_clean(record->fact.text));
    } else {
        event->call = role_name(record->named.role) ? role_name(record->named.role) : "unknown";
        event->device = (unsigned)min_of(record->named.device, CUDASPY_NO_DEVICE);
        event->address = record->named.address;
        event->bytes = record->named.bytes;
        event->detail = named_detail(&record->named);
    }
}

/* False for a record that only serves other records. */
static bool describe(struct event *event, const struct process *process, const struct cudaspy_record *record) {
    switch (record->type) {
    case CUDASPY_FAILURE:
        take_origin(event, process, record->failure.origin);
        event->kind = EVENT_FAILURE;
        event->bytes = record->failure.bytes;
        event->result = (unsigned)record->failure.result;
        return true;
    case CUDASPY_READING:
        take_origin(event, process, record->reading.origin);
        event->kind = EVENT_READING;
        event->bytes = record->reading.free_bytes;
        event->detail = text_format("free of %" PRIu64, record->reading.total_bytes);
        return true;
    case CUDASPY_CALL:
        take_origin(event, process, record->call.origin);
        event->address = record->call.address;
        event->bytes = record->call.bytes;
        event->result = (unsigned)record->call.result;
        return true;
    case CUDASPY_CODE:
        take_origin(event, process, record->code.origin);
        event->bytes = record->code.bytes < ABSURD_BYTES ? record->code.bytes : 0;
        event->detail = text_format("for code and stacks %s", text_clean(record->code.kernel));
        return true;
    case CUDASPY_RESCUE:
        event->kind = EVENT_RESCUE;
        event->call = fallback_names[record->rescue.mode];
        event->address = record->rescue.address;
        event->bytes = record->rescue.device_bytes + record->rescue.host_bytes;
        event->detail = rescue_detail(&record->rescue);
        return true;
    case CUDASPY_MARK:
        event->kind = EVENT_MARK;
        event->call = "cudaspy_mark";
        event->detail = text_clean(record->mark.name);
        return true;
    case CUDASPY_CENSUS:
    case CUDASPY_NAMED:
    case CUDASPY_FACT:
        describe_census(event, record);
        return true;
    case CUDASPY_LABEL:
        event->call = "(label)";
        event->address = record->label.address;
        event->bytes = record->label.item_bytes;
        event->detail = record->label.items ? text_count(record->label.items, "item") : text_clean(record->label.name);
        return true;
    case CUDASPY_FOLD:
        event->call = "(fold)";
        event->detail = text_format("short-lived blocks before this point are in the totals only");
        return true;
    default:
        return false;
    }
}

void events_visit(const struct process *process, void (*visit)(const struct event *, void *), void *data) {
    block_list blocks = {0};
    changes_start(process);
    for (const struct batch *batch; (batch = changes_next()) != NULL;) {
        const struct cudaspy_record *record = batch->records;
        ARRAY_EXTEND(blocks, batch->slot_count);
        for (const struct change *change = batch->changes; change < batch->changes + batch->count; change++) {
            struct event event = {EVENT_CALL, change->time_us, change->thread, CUDASPY_NO_DEVICE};
            if (change_is_block(change))
                describe_block(&event, process, change, &blocks.items[change->slot]);
            if (change_is_block(change) || describe(&event, process, record))
                visit(&event, data);
            memory_free((void *)event.detail);
            record += change->has_record;
        }
    }
    ARRAY_FREE(blocks);
}
