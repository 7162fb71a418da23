/* Failures with room on the card, caused by a limit on the host. */
#include "diagnose/rule.h"

/* The driver reserves more address space than it is asked for, and several mappings at a time. */
#define ADDRESS_SLACK_BYTES (256 * MIB)
enum { MAPPING_SLACK = 64 };

static bool is_starting(const struct shortage *shortage) {
    return shortage->moment->overhead.contexts == 0;
}

static bool exceeds_address_limit(const struct shortage *shortage) {
    const struct cudaspy_snapshot *limits = shortage->limits;
    return limits->address_limit_bytes &&
           (is_starting(shortage) ||
            limits->address_used_bytes + shortage->failure->bytes + ADDRESS_SLACK_BYTES > limits->address_limit_bytes);
}

bool rule_pinned_host_memory(const struct shortage *shortage, struct finding *finding) {
    if (shortage->origin->memory != HOST_MEMORY)
        return false;
    const struct group *largest = GROUP_WITH_MOST(shortage->moment, HOST_MEMORY, bytes);
    const struct cudaspy_snapshot *limits = shortage->limits;
    finding->summary = text_format("%s wanted %s of pinned host memory, which freeing GPU memory does not give.%s",
                                   shortage->site->label, SIZE_TEXT(shortage->failure->bytes),
                                   limits->host_total_bytes ? text_format(" The host had %s available of %s.",
                                                                          SIZE_TEXT(limits->host_available_bytes),
                                                                          SIZE_TEXT(limits->host_total_bytes))
                                                            : "");
    if (largest && largest->bytes > shortage->failure->bytes) {
        finding_blame(finding, largest);
        finding_advise(finding, REMEDY_REUSE_PINNED, largest->site, .bytes = largest->bytes);
    }
    if (exceeds_address_limit(shortage))
        finding_advise(finding, REMEDY_LIFT_ADDRESS_LIMIT, .bytes = limits->address_limit_bytes);
    finding_advise(finding, REMEDY_SMALLER_PINNED);
    return true;
}

bool rule_address_space_limit(const struct shortage *shortage, struct finding *finding) {
    const struct cudaspy_snapshot *limits = shortage->limits;
    bool card_known = shortage->moment->free_bytes != UNKNOWN_BYTES && shortage->moment->total_bytes;
    if (shortage->short_bytes && card_known)
        return false;
    const char *room = card_known ? text_format("The card had %s free", SIZE_TEXT(shortage->moment->free_bytes))
                                  : "The driver could not start";
    finding->measured = !is_starting(shortage);
    if (exceeds_address_limit(shortage)) {
        finding->summary = text_format("%s, %s the process may use only %s of address space (ulimit -v), and all GPU "
                                       "memory takes address space too.",
                                       room, card_known ? "but" : "because", SIZE_TEXT(limits->address_limit_bytes));
        text_add(&finding->evidence, "%s of address space were in use", SIZE_TEXT(limits->address_used_bytes));
        finding_advise(finding, REMEDY_LIFT_ADDRESS_LIMIT, .bytes = limits->address_limit_bytes);
    } else if (limits->mapping_limit && limits->mappings + MAPPING_SLACK >= limits->mapping_limit) {
        finding->summary =
            text_format("%s, but the process has %" PRIu64 " memory mappings and the kernel allows %" PRIu64 ".", room,
                        limits->mappings, limits->mapping_limit);
        finding_advise(finding, REMEDY_RAISE_MAPPINGS);
    } else if (limits->flags & CUDASPY_SNAPSHOT_SHADOW_GAP && is_starting(shortage)) {
        finding->summary =
            text_format("%s: AddressSanitizer protects the range of addresses that the driver needs.", room);
        finding_advise(finding, REMEDY_UNPROTECT_GAP);
    }
    return finding->summary != NULL;
}

bool rule_address_range(const struct shortage *shortage, struct finding *finding) {
    const char *call = shortage->origin->driver_call;
    if (!call || strcmp(call, "cuMemAddressReserve") != 0 || (int64_t)shortage->failure->bytes < 0)
        return false;
    finding->summary =
        text_format("%s asked for a range of %s of addresses, which takes no GPU memory, and the process "
                    "had none left that large.",
                    shortage->site->label, SIZE_TEXT(shortage->failure->bytes));
    if (shortage->limits->address_used_bytes)
        text_add(&finding->evidence, "%s of address space were in use",
                 SIZE_TEXT(shortage->limits->address_used_bytes));
    finding_advise(finding, REMEDY_RESERVE_LESS, shortage->site);
    if (exceeds_address_limit(shortage))
        finding_advise(finding, REMEDY_LIFT_ADDRESS_LIMIT, .bytes = shortage->limits->address_limit_bytes);
    return true;
}
