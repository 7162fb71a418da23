/* libgcc reads the tables, through two calls that its ABI has kept since GCC 3. */
#include "stack/rule.h"

#ifdef __x86_64__

#include <stdbool.h>
#include <string.h>

enum { DWARF_RBP = 6, DWARF_RSP = 7, DWARF_COLUMNS = 18 };
enum { SAVED_NOWHERE = 0, SAVED_AT_OFFSET = 1, SAVED_UNDEFINED_LEAST = 6 };
enum { WORD_BYTES = 8, OFFSET_LIMIT_BYTES = RULE_PLAIN_LIMIT << (RULE_BITS - RULE_SHORT_BITS) };

struct frame_state {
    void *cfa, *eh_pointer;
    long cfa_offset, arguments_bytes, offsets[DWARF_COLUMNS];
    unsigned short cfa_register, return_column;
    char saved[DWARF_COLUMNS];
};

struct frame_state *__frame_state_for(void *address, struct frame_state *state);
const void *_Unwind_Find_FDE(void *address, void *bases[3]);

static uint32_t bare_rule(enum rule_kind kind) {
    return (uint32_t)kind << RULE_KIND_SHIFT;
}

static bool is_whole_words(long bytes, long limit_bytes) {
    return bytes > 0 && bytes < limit_bytes && bytes % WORD_BYTES == 0;
}

static uint32_t make_rule(enum rule_kind kind, long offset_bytes, long saved_bytes) {
    if (!is_whole_words(offset_bytes, OFFSET_LIMIT_BYTES))
        return bare_rule(NEEDS_GENERAL_WALK);
    long offset_bits = offset_bytes % RULE_PLAIN_LIMIT | offset_bytes / RULE_PLAIN_LIMIT << RULE_SHORT_BITS;
    return bare_rule(kind) | (uint32_t)(offset_bits | saved_bytes / WORD_BYTES);
}

/* __frame_state_for declines expressions. gcc writes the same two for every function that both aligns its stack and
 * moves it, as thousands of PyTorch's do, so they are looked for in the function's entry. */
static uint32_t rule_with_expressions(const uint8_t *entry) {
    /* DW_CFA_expression: rbp is saved at DW_OP_breg6 0. */
    static const uint8_t saves_rbp[] = {0x10, DWARF_RBP, 2, 0x76, 0};
    /* DW_CFA_def_cfa_expression: DW_OP_breg6, followed by a signed offset of seven bits and DW_OP_deref. */
    static const uint8_t defines_frame[] = {0x0f, 3, 0x76};
    enum { DEREFERENCE = 0x06, NEGATIVE_LEAST = 0x40, NEGATIVE_LIMIT = 0x80 };
    uint32_t bytes;
    memcpy(&bytes, entry, sizeof bytes);
    entry += sizeof bytes;
    if (bytes == UINT32_MAX || !memmem(entry, bytes, saves_rbp, sizeof saves_rbp))
        return bare_rule(NEEDS_GENERAL_WALK);
    const uint8_t *definition = memmem(entry, bytes - 2, defines_frame, sizeof defines_frame);
    const uint8_t *offset = definition ? definition + sizeof defines_frame : NULL;
    if (!offset || offset[0] < NEGATIVE_LEAST || offset[1] != DEREFERENCE)
        return bare_rule(NEEDS_GENERAL_WALK);
    return make_rule(REALIGNED, NEGATIVE_LIMIT - offset[0], 0);
}

static bool has_usual_return(const struct frame_state *state) {
    return state->saved[state->return_column] == SAVED_AT_OFFSET &&
           state->offsets[state->return_column] == -WORD_BYTES && state->saved[DWARF_RSP] == SAVED_NOWHERE;
}

static bool has_usual_rbp(const struct frame_state *state) {
    if (state->saved[DWARF_RBP] != SAVED_AT_OFFSET)
        return state->saved[DWARF_RBP] == SAVED_NOWHERE;
    return is_whole_words(-state->offsets[DWARF_RBP], (RULE_SAVED_MASK + 1L) * WORD_BYTES);
}

uint32_t rule_derive(uintptr_t return_address) {
    void *call = (void *)(return_address - 1), *bases[3];
    struct frame_state state;
    const uint8_t *entry = _Unwind_Find_FDE(call, bases);
    if (!entry)
        return bare_rule(OUTERMOST);
    if (!__frame_state_for(call, &state))
        return rule_with_expressions(entry);
    if (state.return_column >= DWARF_COLUMNS)
        return bare_rule(NEEDS_GENERAL_WALK);
    if (state.saved[state.return_column] >= SAVED_UNDEFINED_LEAST)
        return bare_rule(OUTERMOST);
    bool has_usual_base = state.cfa_register == DWARF_RSP || state.cfa_register == DWARF_RBP;
    if (!has_usual_base || !has_usual_return(&state) || !has_usual_rbp(&state))
        return bare_rule(NEEDS_GENERAL_WALK);
    long saved_bytes = state.saved[DWARF_RBP] == SAVED_AT_OFFSET ? -state.offsets[DWARF_RBP] : 0;
    return make_rule(state.cfa_register == DWARF_RSP ? FROM_RSP : FROM_RBP, state.cfa_offset, saved_bytes);
}

#endif
