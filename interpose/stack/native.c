#include "stack/native.h"

#include <stdatomic.h>
#include <stdbool.h>
#include <unwind.h>

#include "common/units.h"
#include "stack/rule.h"
#include "system/hot.h"
#include "system/loader.h"
#include "system/side_stack.h"

/* A polynomial, which is cheap, and good enough for so few terms. */
static inline uint64_t hash_with(uint64_t hash, uintptr_t return_address) {
    return hash * 0xd1342543de82ef95U + return_address;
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
    bool is_aside = side_stack_holds(frame.stack_pointer) && !side_stack_holds(walk->base);
    if (walk->depth == 0 && (is_aside || frame.stack_pointer <= walk->base))
        return _URC_NO_REASON;
    if (frame.return_address == 0)
        return _URC_END_OF_STACK;
    if (walk->frames)
        walk->frames[walk->depth] = frame;
    walk->hash = hash_with(walk->hash, frame.return_address);
    return ++walk->depth < NATIVE_DEPTH_MAX ? _URC_NO_REASON : _URC_END_OF_STACK;
}

static void backtrace_aside(void *walk) {
    _Unwind_Backtrace(visit, walk);
}

static COLD size_t walk_generally(const void *base, struct native_frame *frames, uint64_t *hash) {
    struct general_walk walk = {.base = (uintptr_t)base, .frames = frames};
    side_stack_call(backtrace_aside, &walk);
    *hash = walk.hash;
    return walk.depth;
}

#ifdef __x86_64__

extern void *__libc_stack_end;

/* An entry is an address, less the low bits that its place implies, above its rule: one word, so threads need no lock.
 * `rules` has two ways a set and room for any program, so its entries lie pages apart; `nearby` keeps the latest ones
 * within four pages. */
enum { NEARBY_BITS = 11, SET_BITS = 15 };
static _Atomic uint64_t nearby[1 << NEARBY_BITS], rules[2 << SET_BITS];

/* Replaces a return address with its rule. */
static void derive_aside(void *data) {
    uintptr_t *word = data;
    *word = rule_derive(*word);
}

static inline bool entry_is_for(uint64_t entry, uintptr_t return_address) {
    return entry >> RULE_BITS == return_address >> NEARBY_BITS;
}

static NOINLINE uint64_t entry_for(uintptr_t return_address) {
    _Atomic uint64_t *set = &rules[return_address % (1 << SET_BITS) * 2];
    uint64_t first = atomic_load_explicit(&set[0], memory_order_relaxed);
    if (entry_is_for(first, return_address))
        return first;
    uint64_t entry = atomic_load_explicit(&set[1], memory_order_relaxed);
    if (entry_is_for(entry, return_address))
        return entry;
    uintptr_t rule = return_address;
    side_stack_call(derive_aside, &rule);
    entry = return_address >> NEARBY_BITS << RULE_BITS | rule;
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

/* A step needs the rule, which needs the return address, which needs the last step. Guessing each frame from the last
 * stack that began at the same stack pointer lets the processor run the steps side by side, and check afterwards. A
 * guess is an address above its rule, if that is short: true for any thread, whichever wrote it. */
enum { ROW_BITS = 7, ROW_GUESSES = 64 };
static _Alignas(4096) _Atomic uint64_t guesses[ROW_GUESSES << ROW_BITS];

static inline uint32_t correct(_Atomic uint64_t *guess, uintptr_t return_address) {
    uint32_t rule = rule_for(return_address);
    if (rule < RULE_SHORT_LIMIT)
        atomic_store_explicit(guess, return_address << RULE_SHORT_BITS | rule, memory_order_relaxed);
    return rule;
}

/* glibc keeps a thread's descriptor at the top of its stack; the main thread's stack is above all of them. */
static inline uintptr_t stack_top(uintptr_t stack_pointer) {
    uintptr_t descriptor = (uintptr_t)__builtin_thread_pointer();
    return stack_pointer < descriptor ? descriptor : (uintptr_t)__libc_stack_end + 64;
}

#define READS_THE_STACK __attribute__((no_sanitize("address", "thread")))

#define STEP READS_THE_STACK __attribute__((always_inline)) static inline

/* rbp's value is seldom needed, so only the last frame that saved it is remembered. */
struct place {
    uintptr_t rsp;
    uintptr_t rbp_saved_below;
    uint64_t rbp_rule;
};

STEP uintptr_t word_at(uintptr_t address) {
    return *(const uintptr_t *)address;
}

STEP void move_to(struct place *place, uintptr_t rsp, uint64_t rule) {
    /* Frames that save rbp and frames that do not come in no order, so this must not be a branch. */
    __asm__("testb %[mask], %b[rule]; cmovnz %[rsp], %[below]; cmovnz %[rule], %[kept]"
            : [below] "+&r"(place->rbp_saved_below), [kept] "+&r"(place->rbp_rule)
            : [mask] "i"(RULE_SAVED_MASK), [rule] "r"(rule), [rsp] "r"(rsp)
            : "cc");
    place->rsp = rsp;
}

/* Returns false at the end of the stack. Wrong unwind data must end the stack too, and not the program. */
STEP bool follow(struct place *place, uint64_t rule, uintptr_t top) {
    enum rule_kind kind = rule_kind(rule);
    uintptr_t from = place->rsp, offset_bytes = rule_offset_bytes(rule);
    if (kind != FROM_RSP) {
        from = word_at(place->rbp_saved_below - (place->rbp_rule & RULE_SAVED_MASK) * sizeof from);
        if (kind == OUTERMOST || from < place->rsp || from >= top)
            return false;
    }
    if (UNLIKELY(kind == REALIGNED)) {
        *place = (struct place){word_at(from - offset_bytes), from, 0};
        return place->rsp > from && place->rsp <= top;
    }
    move_to(place, from + offset_bytes, rule);
    return place->rsp <= top;
}

struct walk {
    struct place place;
    uintptr_t top;
    _Atomic uint64_t *row, *guess;
    size_t frames_past_row;
    uint64_t hash;
    struct native_frame *frames;
};

STEP size_t depth_of(const struct walk *walk) {
    return (size_t)(walk->guess - walk->row) + walk->frames_past_row;
}

STEP void take_frame(struct walk *walk, uintptr_t return_address) {
    if (walk->frames)
        walk->frames[depth_of(walk)] = (struct native_frame){return_address, walk->place.rsp};
    walk->hash = hash_with(walk->hash, return_address);
    walk->guess++;
}

/* Whether the guess is for that address, with a rule below the limit. No rule is 0, so an empty guess is not. */
STEP bool guess_holds(uint64_t guess, uintptr_t return_address, uint64_t rule_limit) {
    return guess - (return_address << RULE_SHORT_BITS) - 1 < rule_limit - 1;
}

/* Most of a walk is spent here. Returns false at the end of the stack. */
STEP bool pass_plain_frames(struct walk *walk) {
    do {
        uintptr_t return_address = word_at(walk->place.rsp - sizeof return_address);
        uint64_t guess = atomic_load_explicit(walk->guess, memory_order_relaxed);
        if (UNLIKELY(!guess_holds(guess, return_address, RULE_PLAIN_LIMIT)))
            return true;
        take_frame(walk, return_address);
        /* From the guess alone, so that the next step does not wait for the stack to be read. */
        move_to(&walk->place, walk->place.rsp + rule_plain_offset_bytes(guess), guess);
    } while (!UNLIKELY(walk->place.rsp > walk->top));
    return false;
}

/* The last guess of a row is never made, so deeper frames stay at it, and are never taken for plain ones. */
STEP uint64_t rule_despite_guess(struct walk *walk, uintptr_t return_address) {
    if (walk->guess < &walk->row[ROW_GUESSES - 1])
        return correct(walk->guess, return_address);
    walk->guess--;
    walk->frames_past_row++;
    return rule_for(return_address);
}

STEP size_t walk_from(const void *base, struct native_frame *frames, uint64_t *hash) {
    uintptr_t rsp = (uintptr_t)base + 2 * sizeof base;
    _Atomic uint64_t *row = &guesses[(rsp / 16 * 0x9e3779b97f4a7c15U >> (64 - ROW_BITS)) * ROW_GUESSES];
    struct walk walk = {{rsp, (uintptr_t)base}, stack_top(rsp), row, row, .frames = frames};
    while (pass_plain_frames(&walk)) {
        uintptr_t return_address = word_at(walk.place.rsp - sizeof return_address);
        uint64_t guess = atomic_load_explicit(walk.guess, memory_order_relaxed), rule = guess % RULE_SHORT_LIMIT;
        if (!guess_holds(guess, return_address, RULE_SHORT_LIMIT)) {
            if (return_address == 0 || depth_of(&walk) == NATIVE_DEPTH_MAX)
                break;
            rule = rule_despite_guess(&walk, return_address);
        }
        if (UNLIKELY(rule_kind(rule) == NEEDS_GENERAL_WALK))
            return walk_generally(base, frames, hash);
        take_frame(&walk, return_address);
        if (!follow(&walk.place, rule, walk.top))
            break;
    }
    *hash = walk.hash;
    return depth_of(&walk);
}

READS_THE_STACK size_t native_walk(const void *base, struct native_frame *frames, uint64_t *hash) {
    return frames ? walk_from(base, frames, hash) : walk_from(base, NULL, hash);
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
    erase(guesses, COUNT_OF(guesses));
}

#else

size_t native_walk(const void *base, struct native_frame *frames, uint64_t *hash) {
    return walk_generally(base, frames, hash);
}

void native_forget(void) {
}

#endif
