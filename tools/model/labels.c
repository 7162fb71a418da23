#include "model/labels.h"

#include "common/hash.h"

enum { SITE_LABELS_MOST = 32, SEPARATE_MEMBERS_MOST = 8 };

struct numbered_label {
    uint64_t key;
    uint32_t number;
};

/* "16-bit", or for quantized numbers, "4.5-bit". */
static const char *element_text(const struct cudaspy_label *label) {
    return label->item_values ? text_format("%.2g-bit", 8 * (double)label->item_bytes / (double)label->item_values)
                              : "";
}

static uint32_t number_of(struct labels *labels, struct process *process, const struct cudaspy_label *label) {
    uint64_t counts = hash_mix(hash_mix(hash_mix(0, label->items), label->item_bytes), label->item_values);
    uint64_t key = hash_bytes(counts, label->name.data, label->name.length) | 1;
    struct numbered_label *known = TABLE_PUT(&labels->numbers, struct numbered_label, key);
    if (known->number)
        return known->number;
    struct label *added = NEW(struct label);
    added->named = (struct named){.bytes = min_of(label->item_bytes, ABSURD_BYTES),
                                  .items = min_of(label->items, UINT32_MAX),
                                  .role = label->name.length ? CUDASPY_HELD : CUDASPY_NO_ROLE,
                                  .name = text_clean(label->name),
                                  .container = "",
                                  .layer = "",
                                  .element = element_text(label),
                                  .shape = "",
                                  .is_label = true};
    ARRAY_ADD(process->labels, added);
    known->number = (uint32_t)process->labels.count;
    return known->number;
}

/* "step 12" is of the family "step #". NULL for a name with no digit. */
static const char *family_name(const char *name) {
    static const char digits[] = "0123456789";
    const char *family = "", *rest = name;
    for (const char *number; (number = strpbrk(rest, digits)) != NULL; rest = number + strspn(number, digits))
        family = text_format("%s%.*s#", family, (int)(number - rest), rest);
    return rest == name ? NULL : text_format("%s%s", family, rest);
}

static void join_family(struct labels *labels, struct process *process, struct label *label) {
    const char *name = label->family ? NULL : family_name(label->named.name);
    if (!name)
        return;
    uint32_t number = number_of(labels, process, &(struct cudaspy_label){.name = text_of(name)});
    label->family = process->labels.items[number - 1];
    label->family->members++;
}

static void add_to_site(struct labels *labels, struct process *process, const struct block *block) {
    unsigned number = process->origins.items[block->origin].site;
    struct site *site = &process->sites.items[number];
    const char *name = block_label(process, block)->name;
    if (!*name || site->block_labels.count == SITE_LABELS_MOST)
        return;
    struct numbered_label *known =
        TABLE_PUT(&labels->at_sites, struct numbered_label, (uint64_t)number << 32 | block->label);
    if (!known->number)
        ARRAY_ADD(site->block_labels, name);
    known->number = block->label;
}

static void label_failure(const struct process *process, size_t failure_count, uint32_t thread,
                          const struct named *label) {
    /* Other threads may have failed in between. */
    enum { LOOK_BACK = 64 };
    for (size_t index = failure_count; index-- > excess(failure_count, LOOK_BACK);)
        if (process->failures.items[index].thread == thread) {
            process->failures.items[index].label = label;
            return;
        }
}

void labels_record(struct labels *labels, struct process *process, struct block *block, size_t failure_count,
                   const struct cudaspy_record *record) {
    if (record->type != CUDASPY_LABEL)
        return;
    uint32_t number = number_of(labels, process, &record->label);
    if (!record->label.address) {
        label_failure(process, failure_count, record->thread, &process->labels.items[number - 1]->named);
        return;
    }
    if (!block)
        return;
    block->label = number;
    join_family(labels, process, process->labels.items[number - 1]);
    add_to_site(labels, process, block);
}

const struct named *block_label_in_ledger(const struct process *process, const struct block *block) {
    const struct label *label = process->labels.items[block->label - 1];
    return label->family && label->family->members > SEPARATE_MEMBERS_MOST ? &label->family->named : &label->named;
}

const struct frame *block_label_frame(const struct process *process, const struct block *block) {
    const struct named *label = block_label(process, block);
    if (!label || !*label->name)
        return NULL;
    struct frame *frame = NEW(struct frame);
    frame->function = label->name;
    return frame;
}

void labels_release(struct labels *labels) {
    TABLE_CLEAR(&labels->numbers, struct numbered_label);
    TABLE_CLEAR(&labels->at_sites, struct numbered_label);
}
