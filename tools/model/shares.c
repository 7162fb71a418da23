#include "model/shares.h"

#include "model/labels.h"

struct place {
    uint64_t key;
    size_t number;
};

static int by_bytes(const void *left, const void *right) {
    const struct share *one = left, *other = right;
    return one->bytes != other->bytes ? ORDER(other->bytes, one->bytes) : ORDER(one->stack, other->stack);
}

share_list moment_shares(const struct process *process, const struct moment *moment) {
    share_list shares = {0};
    struct table places = {0};
    ARRAY_EACH (moment->blocks, block) {
        const struct origin *origin = &process->origins.items[block->origin];
        if (!site_is_shown(&process->sites.items[origin->site], moment->device))
            continue;
        struct place *place = TABLE_PUT(&places, struct place, ((uint64_t)block->label << 32) + origin->stack + 1);
        if (!place->number || !shares.items) {
            ARRAY_ADD(shares, (struct share){origin->stack, &process->sites.items[origin->site],
                                             .label = block_label_frame(process, block)});
            place->number = shares.count;
        }
        shares.items[place->number - 1].bytes += block->bytes;
        shares.items[place->number - 1].blocks++;
    }
    ARRAY_EACH (moment->holdings, holding)
        if (!moment->blocks.count && site_is_shown(holding->site, moment->device))
            ARRAY_ADD(shares, (struct share){holding->stack, holding->site, holding->bytes, holding->blocks});
    ARRAY_SORT(shares, by_bytes);
    TABLE_CLEAR(&places, struct place);
    return shares;
}
