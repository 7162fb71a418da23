#include "stack/native.h"

#include <stdatomic.h>
#include <stdbool.h>
#include <unwind.h>

#include "common/table.h"
#include "system/loader.h"

/* A stack's hash is the sum of these, so that no frame's work waits for the one before. */
static inline uint64_t frame_hash(uintptr_t return_address, size_t depth) {
    return hash_mix((uint64_t)depth << 48, return_address);
}

/* The general walk: libgcc's unwinder, linked in and hidden. It handles every kind of frame, 25 times slower. */

struct general_walk {
    uintptr_t base;
    struct native_frame *frames;
    size_t depth;
    uint64_t hash;
};

static _Unwind_Reason_Code visit(struct _Unwind_Context *context, void *data) {
    struct general_walk *walk = data;
    struct native_frame frame = {_Unwind_GetIP(context), _Unwind_GetCFA(context)};
    if (walk->depth == 0 && frame.stack_pointer <= walk->base)
        return _URC_NO_REASON;
    if (frame.return_address == 0)
        return _URC_END_OF_STACK;
    if (walk->frames)
        walk->frames[walk->depth] = frame;
    walk->hash += frame_hash(frame.return_address, walk->depth);
    return ++walk->depth < NATIVE_DEPTH_MAX ? _URC_NO_REASON : _URC_END_OF_STACK;
}

static __attribute__((noinline)) size_t walk_generally(const void *base, struct native_frame *frames, uint64_t *hash) {
    struct general_walk walk = {.base = (uintptr_t)base, .frames = frames};
    _Unwind_Backtrace(visit, &walk);
    *hash = walk.hash;
    return walk.depth;
}

#ifdef __x86_64__

/* libgcc also reads the tables for the cached walk, through two calls that its ABI has kept since GCC 3. */

enum { DWARF_RBP = 6, DWARF_RSP = 7, DWARF_COLUMNS = 18 };
enum { SAVED_NOWHERE = 0, SAVED_AT_OFFSET = 1, SAVED_UNDEFINED_LEAST = 6 };

struct frame_state {
    void *cfa, *eh_pointer;
    long cfa_offset, arguments_bytes, offsets[DWARF_COLUMNS];
    unsigned short cfa_register, return_column;
    char saved[DWARF_COLUMNS];
};

struct frame_state *__frame_state_for(void *address, struct frame_state *state);
const void *_Unwind_Find_FDE(void *address, void *bases[3]);
extern void *__libc_stack_end;

/* A rule is 32 bits: the caller's stack pointer as an offset in bytes (23 bits, of which the low three are zero and
 * hold the kind), and how many words below that rbp is saved (9 bits, 0 if it is left alone). */
enum rule_kind { FROM_RSP = 1, FROM_RBP, OUTERMOST, NEEDS_GENERAL_WALK };
enum { KIND_MASK = 7, OFFSET_BITS = 23, OFFSET_MASK = (1 << OFFSET_BITS) - 8, SAVED_WORDS_MAX = 511 };

/* Two ways a set. An entry is the rest of the address above its rule: one word, so threads need no lock. */
enum { SET_BITS = 15 };
static _Atomic uint64_t rules[1 << SET_BITS][2];

static uint32_t derive_rule(uintptr_t return_address) {
    void *call = (void *)(return_address - 1), *bases[3];
    struct frame_state state;
    if (!_Unwind_Find_FDE(call, bases))
        return OUTERMOST;
    if (!__frame_state_for(call, &state) || state.return_column >= DWARF_COLUMNS)
        return NEEDS_GENERAL_WALK;
    if (state.saved[state.return_column] >= SAVED_UNDEFINED_LEAST)
        return OUTERMOST;
    bool rbp_saved = state.saved[DWARF_RBP] == SAVED_AT_OFFSET;
    long saved_words = rbp_saved ? -state.offsets[DWARF_RBP] / 8 : 0;
    bool plain =
        state.saved[state.return_column] == SAVED_AT_OFFSET && state.offsets[state.return_column] == -8 &&
        (state.cfa_register == DWARF_RSP || state.cfa_register == DWARF_RBP) &&
        state.saved[DWARF_RSP] == SAVED_NOWHERE && (state.cfa_offset & ~(long)OFFSET_MASK) == 0 &&
        (rbp_saved ? saved_words > 0 && saved_words <= SAVED_WORDS_MAX : state.saved[DWARF_RBP] == SAVED_NOWHERE);
    if (!plain)
        return NEEDS_GENERAL_WALK;
    return (uint32_t)saved_words << OFFSET_BITS | (uint32_t)state.cfa_offset |
           (state.cfa_register == DWARF_RSP ? FROM_RSP : FROM_RBP);
}

static inline uint32_t rule_for(uintptr_t return_address) {
    _Atomic uint64_t *set = rules[return_address & ((1 << SET_BITS) - 1)];
    uint32_t tag = (uint32_t)(return_address >> SET_BITS);
    uint64_t first = atomic_load_explicit(&set[0], memory_order_relaxed);
    if (__builtin_expect(first >> 32 == tag, 1))
        return (uint32_t)first;
    uint64_t second = atomic_load_explicit(&set[1], memory_order_relaxed);
    if (second >> 32 == tag)
        return (uint32_t)second;
    uint32_t rule = derive_rule(return_address);
    atomic_store_explicit(&set[1], first, memory_order_relaxed);
    atomic_store_explicit(&set[0], (uint64_t)tag << 32 | rule, memory_order_relaxed);
    return rule;
}

/* A step needs the rule, which needs the return address, which needs the last step. Guessing that a frame is the one
 * that this thread last had at that depth lets the processor run the steps side by side, and check afterwards. */
enum { GUESSES = 64 };

struct guess {
    uintptr_t return_address;
    uint64_t hash;
    uint32_t rule;
};

static THREAD_LOCAL struct guess guesses[GUESSES];
static THREAD_LOCAL unsigned guessed_generation;
static atomic_uint generation;

static __attribute__((noinline)) void learn(struct guess *guess, uintptr_t return_address, size_t depth) {
    *guess = (struct guess){return_address, frame_hash(return_address, depth), rule_for(return_address)};
}

/* glibc keeps a thread's descriptor at the top of its stack; the main thread's stack is above all of them. */
static inline uintptr_t stack_top(uintptr_t stack_pointer) {
    uintptr_t descriptor = (uintptr_t)__builtin_thread_pointer();
    return stack_pointer < descriptor ? descriptor : (uintptr_t)__libc_stack_end + 64;
}

__attribute__((no_sanitize("address", "thread"))) size_t native_walk(const void *base, struct native_frame *frames,
                                                                     uint64_t *hash) {
    const uintptr_t *saved = base;
    uintptr_t rbp = saved[0], return_address = saved[1], rsp = (uintptr_t)(saved + 2), top = stack_top(rsp);
    uint64_t mixed = 0;
    size_t depth = 0;
    struct guess *const known = guesses, deep;
    if (guessed_generation != atomic_load_explicit(&generation, memory_order_relaxed)) {
        guessed_generation = generation;
        memset(guesses, 0, sizeof guesses);
    }
    while (return_address != 0 && depth < NATIVE_DEPTH_MAX) {
        if (frames)
            frames[depth] = (struct native_frame){return_address, rsp};
        struct guess *guess = known + depth;
        if (__builtin_expect(depth >= GUESSES || guess->return_address != return_address, 0))
            learn(guess = depth < GUESSES ? guess : &deep, return_address, depth);
        depth++;
        mixed += guess->hash;
        uint32_t rule = guess->rule, kind = rule & KIND_MASK;
        uintptr_t caller_rsp = (kind == FROM_RSP ? rsp : rbp) + (rule & OFFSET_MASK);
        /* Wrong unwind data must end the stack, not the program. */
        if (__builtin_expect(kind - FROM_RSP > FROM_RBP - FROM_RSP || caller_rsp <= rsp || caller_rsp > top, 0)) {
            if (kind == NEEDS_GENERAL_WALK)
                return walk_generally(base, frames, hash);
            break;
        }
        rsp = caller_rsp;
        return_address = ((const uintptr_t *)rsp)[-1];
        if (rule >> OFFSET_BITS)
            rbp = *((const uintptr_t *)rsp - (rule >> OFFSET_BITS));
    }
    *hash = mixed;
    return depth;
}

void native_forget(void) {
    for (size_t set = 0; set < 1 << SET_BITS; set++)
        for (size_t way = 0; way < 2; way++)
            if (atomic_load_explicit(&rules[set][way], memory_order_relaxed))
                atomic_store_explicit(&rules[set][way], 0, memory_order_relaxed);
    generation++;
}

#else

size_t native_walk(const void *base, struct native_frame *frames, uint64_t *hash) {
    return walk_generally(base, frames, hash);
}

void native_forget(void) {
}

#endif
