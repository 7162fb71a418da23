#include "model/stack_totals.h"

#include "model/labels.h"

struct place {
    uint64_t key;
    size_t number;
};

static int by_bytes(const void *left, const void *right) {
    const struct stack_total *one = left, *other = right;
    return one->bytes != other->bytes ? ORDER(other->bytes, one->bytes) : ORDER(one->stack, other->stack);
}

stack_total_list moment_stack_totals(const struct process *process, const struct moment *moment) {
    stack_total_list totals = {0};
    struct table places = {0};
    ARRAY_EACH (moment->blocks, block) {
        const struct origin *origin = &process->origins.items[block->origin];
        if (!site_is_shown(&process->sites.items[origin->site], moment->device))
            continue;
        struct place *place = TABLE_PUT(&places, struct place, ((uint64_t)block->label << 32) + origin->stack + 1);
        if (!place->number || !totals.items) {
            ARRAY_ADD(totals, (struct stack_total){origin->stack, &process->sites.items[origin->site],
                                                   .label = block_label_frame(process, block)});
            place->number = totals.count;
        }
        totals.items[place->number - 1].bytes += block->bytes;
        totals.items[place->number - 1].blocks++;
    }
    ARRAY_EACH (moment->by_site, group)
        if (!moment->blocks.count && site_is_shown(group->site, moment->device))
            ARRAY_ADD(totals, (struct stack_total){group->stack, group->site, group->bytes, group->blocks});
    ARRAY_SORT(totals, by_bytes);
    TABLE_CLEAR(&places, struct place);
    return totals;
}
