/* How to get from a frame to its caller on x86-64, in few enough bits to be kept in one word with the return address.
 */
#ifndef STACK_RULE_H
#define STACK_RULE_H

#include <stdint.h>

/* Where the caller's stack pointer is. */
enum rule_kind {
    FROM_RSP,  /* at the offset above the frame's own */
    FROM_RBP,  /* at the offset above rbp */
    REALIGNED, /* saved at the offset below rbp, which points at the caller's rbp */
    OUTERMOST,
    NEEDS_GENERAL_WALK,
};

/* From the lowest bits up: how many words below the caller's stack pointer rbp is saved (0 if it is left alone), the
 * low part of the offset, the kind, and the rest of the offset. So the rule of a small frame is short, and one of
 * FROM_RSP is less than RULE_PLAIN_LIMIT. */
enum { RULE_SAVED_MASK = 7, RULE_KIND_SHIFT = 14, RULE_SHORT_BITS = 17, RULE_BITS = 28 };
enum { RULE_PLAIN_LIMIT = 1 << RULE_KIND_SHIFT, RULE_SHORT_LIMIT = 1 << RULE_SHORT_BITS };

static inline enum rule_kind rule_kind(uint64_t rule) {
    return (enum rule_kind)(rule % RULE_SHORT_LIMIT >> RULE_KIND_SHIFT);
}

/* The whole offset, if the rule is short. */
static inline uint64_t rule_plain_offset_bytes(uint64_t rule) {
    return rule % RULE_PLAIN_LIMIT & ~(uint64_t)RULE_SAVED_MASK;
}

static inline uint64_t rule_offset_bytes(uint64_t rule) {
    return rule_plain_offset_bytes(rule) | rule >> RULE_SHORT_BITS << RULE_KIND_SHIFT;
}

/* Reads the unwind tables, which is slow and takes much stack. The answer is never 0. */
uint32_t rule_derive(uintptr_t return_address);

#endif
