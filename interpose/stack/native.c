#include "stack/native.h"

#include <stdatomic.h>
#include <stdbool.h>
#include <unwind.h>

#include "common/hash.h"
#include "common/units.h"
#include "system/hot.h"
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

static COLD size_t walk_generally(const void *base, struct native_frame *frames, uint64_t *hash) {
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

/* A rule is 28 bits: the caller's stack pointer as an offset in bytes (22 bits, of which the low three are zero and
 * hold the kind), and how many words below that rbp is saved (6 bits, 0 if it is left alone). */
enum rule_kind { FROM_RSP = 1, FROM_RBP, OUTERMOST, NEEDS_GENERAL_WALK };
enum { RULE_BITS = 28, KIND_MASK = 7, OFFSET_BITS = 22, OFFSET_MASK = (1 << OFFSET_BITS) - 8, SAVED_WORDS_MAX = 63 };

/* An entry is an address, less the low bits that its place implies, above its rule: one word, so threads need no lock.
 * `rules` has two ways a set and room for any program, so its entries lie pages apart; `nearby` keeps the latest ones
 * within four pages. */
enum { NEARBY_BITS = 11, SET_BITS = 15 };
static _Atomic uint64_t nearby[1 << NEARBY_BITS], rules[2 << SET_BITS];

static COLD uint32_t derive_rule(uintptr_t return_address) {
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

static inline bool entry_is_for(uint64_t entry, uintptr_t return_address) {
    return entry >> RULE_BITS == return_address >> NEARBY_BITS;
}

static APART uint64_t entry_for(uintptr_t return_address) {
    _Atomic uint64_t *set = &rules[return_address % (1 << SET_BITS) * 2];
    uint64_t first = atomic_load_explicit(&set[0], memory_order_relaxed);
    if (entry_is_for(first, return_address))
        return first;
    uint64_t entry = atomic_load_explicit(&set[1], memory_order_relaxed);
    if (entry_is_for(entry, return_address))
        return entry;
    entry = return_address >> NEARBY_BITS << RULE_BITS | derive_rule(return_address);
    atomic_store_explicit(&set[1], first, memory_order_relaxed);
    atomic_store_explicit(&set[0], entry, memory_order_relaxed);
    return entry;
}

static inline uint32_t rule_for(uintptr_t return_address) {
    _Atomic uint64_t *place = &nearby[return_address % (1 << NEARBY_BITS)];
    uint64_t entry = atomic_load_explicit(place, memory_order_relaxed);
    if (UNLIKELY(!entry_is_for(entry, return_address)))
        atomic_store_explicit(place, entry = entry_for(return_address), memory_order_relaxed);
    return entry % (1 << RULE_BITS);
}

/* A step needs the rule, which needs the return address, which needs the last step. Guessing that a frame is the one
 * that this thread last had at that depth lets the processor run the steps side by side, and check afterwards. */
enum { GUESSES = 63 };

struct guess {
    uintptr_t return_address;
    uint64_t hash;
    uint32_t offset;
    uint16_t rbp_saved_bytes;
    uint8_t kind;
};

/* The last serves all the frames that are deeper still. */
static THREAD_LOCAL struct guess guesses[GUESSES + 1];
static THREAD_LOCAL unsigned guessed_generation;
static HOT_READ atomic_uint generation;

static inline void learn(struct guess *guess, uintptr_t return_address, size_t depth) {
    uint32_t rule = rule_for(return_address);
    *guess = (struct guess){return_address, frame_hash(return_address, depth), rule & OFFSET_MASK,
                            (uint16_t)((rule >> OFFSET_BITS) * sizeof(uintptr_t)), rule & KIND_MASK};
}

/* glibc keeps a thread's descriptor at the top of its stack; the main thread's stack is above all of them. */
static inline uintptr_t stack_top(uintptr_t stack_pointer) {
    uintptr_t descriptor = (uintptr_t)__builtin_thread_pointer();
    return stack_pointer < descriptor ? descriptor : (uintptr_t)__libc_stack_end + 64;
}

#define READS_THE_STACK __attribute__((no_sanitize("address", "thread")))

READS_THE_STACK __attribute__((always_inline)) static inline size_t walk(const void *base, struct native_frame *frames,
                                                                         uint64_t *hash) {
    /* rbp's value is seldom needed, so only where it is saved is followed. */
    uintptr_t rbp_place = (uintptr_t)base, rsp = rbp_place + 2 * sizeof rsp, top = stack_top(rsp);
    uint64_t sum = 0;
    size_t depth = 0;
    if (UNLIKELY(guessed_generation != atomic_load_explicit(&generation, memory_order_relaxed))) {
        guessed_generation = generation;
        memset(guesses, 0, sizeof guesses);
    }
    for (struct guess *guess = guesses;; guess++) {
        uintptr_t return_address = ((const uintptr_t *)rsp)[-1], caller_rsp = rsp;
        if (UNLIKELY(depth >= GUESSES || guess->return_address != return_address)) {
            if (return_address == 0 || depth == NATIVE_DEPTH_MAX)
                break;
            learn(guess -= depth > GUESSES, return_address, depth);
        }
        if (UNLIKELY(guess->kind != FROM_RSP)) {
            if (guess->kind == NEEDS_GENERAL_WALK)
                return walk_generally(base, frames, hash);
            if (return_address == 0)
                break;
            caller_rsp = guess->kind == FROM_RBP ? *(const uintptr_t *)rbp_place : 0;
        }
        if (frames)
            frames[depth] = (struct native_frame){return_address, rsp};
        depth++;
        sum += guess->hash;
        caller_rsp += guess->offset;
        /* Wrong unwind data must end the stack, not the program. */
        if (UNLIKELY(caller_rsp <= rsp || caller_rsp > top))
            break;
        rsp = caller_rsp;
        rbp_place = guess->rbp_saved_bytes ? rsp - guess->rbp_saved_bytes : rbp_place;
    }
    *hash = sum;
    return depth;
}

READS_THE_STACK size_t native_walk(const void *base, struct native_frame *frames, uint64_t *hash) {
    return frames ? walk(base, frames, hash) : walk(base, NULL, hash);
}

/* Pages that were never written are left unbacked. */
static void erase(_Atomic uint64_t *entries, size_t count) {
    for (size_t index = 0; index < count; index++)
        if (atomic_load_explicit(&entries[index], memory_order_relaxed))
            atomic_store_explicit(&entries[index], 0, memory_order_relaxed);
}

void native_forget(void) {
    erase(rules, COUNT_OF(rules));
    erase(nearby, COUNT_OF(nearby));
    generation++;
}

#else

size_t native_walk(const void *base, struct native_frame *frames, uint64_t *hash) {
    return walk_generally(base, frames, hash);
}

void native_forget(void) {
}

#endif
