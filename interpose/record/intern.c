#include "record/intern.h"

#include "common/codec.h"
#include "common/hash.h"
#include "common/table.h"
#include "record/fold.h"
#include "record/log.h"
#include "record/modules.h"
#include "system/loader.h"

struct numbered {
    uint64_t key;
    uint32_t number;
};

static UNDER_LOCK struct {
    struct table frames, stacks, origins;
    struct table python_frames; /* a short cut to `frames`, by code object and instruction */
    uint32_t previous[CUDASPY_STACK_MAX], current[CUDASPY_STACK_MAX];
    size_t previous_depth;
    uint8_t encoded[CUDASPY_STACK_MAX * 5];
    struct python_source source;
    uint64_t written_bytes; /* of all but modules */
    bool has_cut_stacks;
} state;

/* Code made at run time would otherwise grow the short cut for as long as the program runs. */
enum { PYTHON_FRAMES_MAX = 1 << 16 };

/* No fold can drop a definition. So when they have taken their share of the log, new stacks keep only their innermost
 * frames, and after half as much again they keep none. */
enum { CUT_STACK_FRAMES = 8 };

/* 0 if it has none yet. */
static uint32_t number_of(const struct table *table, uint64_t key) {
    const struct numbered *entry = TABLE_FIND(table, struct numbered, key | 1);
    return entry ? entry->number : 0;
}

/* Numbers the key, and writes its definition if it is new. Returns 0 for a new one unless `may_add`. */
static uint32_t define(struct table *table, uint64_t key, bool may_add, struct cudaspy_record *definition) {
    if (!may_add)
        return number_of(table, key);
    struct numbered *entry = TABLE_INSERT(table, struct numbered, key | 1);
    if (entry && !entry->number) {
        entry->number = (uint32_t)table->count;
        state.written_bytes += log_write(definition);
    }
    return entry ? entry->number : 0;
}

static uint32_t intern_native(uintptr_t return_address, bool may_add) {
    struct cudaspy_frame frame = modules_locate(return_address, may_add);
    uint64_t key = hash_mix(hash_mix(0, frame.module), frame.offset);
    /* Most frames of a new stack are known, and a record is large to fill. */
    uint32_t number = number_of(&state.frames, key);
    return number ? number
                  : define(&state.frames, key, may_add, &(struct cudaspy_record){CUDASPY_FRAME, .frame = frame});
}

static uint32_t intern_python(const struct python_frame *python, bool may_add) {
    if (state.python_frames.count >= PYTHON_FRAMES_MAX)
        TABLE_CLEAR(&state.python_frames, struct numbered);
    struct numbered *known = TABLE_INSERT(&state.python_frames, struct numbered, python->identity | 1);
    if (known && !known->number) {
        python_describe(python, &state.source);
        struct cudaspy_source_frame frame = {state.source.line, text_of(state.source.function),
                                             text_of(state.source.file)};
        uint64_t key = hash_bytes(hash_bytes(frame.line, frame.file.data, frame.file.length), frame.function.data,
                                  frame.function.length);
        known->number =
            define(&state.frames, key, may_add, &(struct cudaspy_record){CUDASPY_SOURCE_FRAME, .source_frame = frame});
    }
    return known ? known->number : 0;
}

/* Fills state.current, outermost first, and returns the depth. A frame that has no number is 0. Python frames go just
 * inside the native frame that interprets them, which is the outermost one whose stack pointer is not above their
 * mark. Frames before the last `most_frames` are passed over. */
static size_t number_frames(const struct stack *stack, size_t most_frames, bool may_add) {
    size_t depth = 0, native = stack->native_depth, python = stack->python_depth;
    while (native > 0 || python > 0) {
        bool is_wanted = native + python <= most_frames;
        bool interpreter_passed = python > 0 && native < stack->native_depth &&
                                  stack->native[native].stack_pointer <= stack->python[python - 1].stack_address;
        if (native == 0 || interpreter_passed) {
            python--;
            if (is_wanted)
                state.current[depth++] = intern_python(&stack->python[python], may_add);
        } else {
            uintptr_t return_address = stack->native[--native].return_address;
            if (is_wanted && !loader_is_ours((const void *)return_address))
                state.current[depth++] = intern_native(return_address, may_add);
        }
    }
    return depth;
}

static uint32_t intern_frames(const struct stack *stack, size_t most_frames, bool may_add) {
    size_t depth = number_frames(stack, most_frames, may_add), shared = 0;
    while (shared < depth && shared < state.previous_depth && state.current[shared] == state.previous[shared])
        shared++;
    uint8_t *end = state.encoded;
    for (size_t index = shared; index < depth; index++) {
        if (!state.current[index])
            return 0;
        end = codec_put_number(end, state.current[index]);
    }
    size_t known = state.stacks.count;
    struct cudaspy_text frames = {(const char *)state.encoded, (size_t)(end - state.encoded)};
    uint32_t number = define(&state.stacks, hash_bytes(0, state.current, depth * sizeof state.current[0]), may_add,
                             &(struct cudaspy_record){CUDASPY_STACK, .stack = {shared, frames}});
    if (state.stacks.count > known) {
        memcpy(state.previous, state.current, depth * sizeof state.current[0]);
        state.previous_depth = depth;
    }
    return number;
}

static uint32_t intern_stack(const struct stack *stack) {
    uint64_t used_bytes = state.written_bytes + modules_written_bytes(), most_bytes = fold_stacks_most_bytes();
    uint32_t number = intern_frames(stack, CUDASPY_STACK_MAX, used_bytes < most_bytes);
    if (number || used_bytes < most_bytes)
        return number;
    if (!state.has_cut_stacks)
        log_write(&(struct cudaspy_record){
            CUDASPY_GAP, .gap = {text_of("there were so many different stacks that later ones are cut short or "
                                         "missing; raise CUDASPY_LOG_MAX to keep them")}});
    state.has_cut_stacks = true;
    return intern_frames(stack, CUT_STACK_FRAMES, used_bytes < most_bytes + most_bytes / 2);
}

uint32_t intern_origin(const struct origin *origin, const struct stack *stack) {
    struct cudaspy_origin fields = {
        stack ? intern_stack(stack) : 0, origin->kind,         origin->device,    origin->flags,
        text_of(origin->call),           text_of(origin->via), origin->allocator, origin->context};
    return define(&state.origins, origin_hash(origin, fields.stack), true,
                  &(struct cudaspy_record){CUDASPY_ORIGIN, .origin = fields});
}
