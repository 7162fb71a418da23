#include "fit/moves.h"

#include "common/hash.h"
#include "model/changes.h"
#include "model/stack.h"

struct reader {
    const struct process *process;
    ARRAY(struct move) allocations; /* by slot; the origin is 0 where no block that takes room is live */
    /* By device, the latest allocation. */
    struct move latest[DEVICES_MAX];
};

/* Managed memory is never refused for want of room on the card. */
static bool takes_room(const struct process *process, uint32_t number) {
    const struct origin *origin = &process->origins.items[number];
    return origin_is_shown(process, origin) && origin->kind != CUDASPY_KIND_MANAGED &&
           origin->device != CUDASPY_NO_DEVICE;
}

static bool read_request(struct reader *reader, uint32_t origin, uint64_t bytes, struct move *move) {
    if (!takes_room(reader->process, origin))
        return false;
    struct move *latest = &reader->latest[reader->process->origins.items[origin].device];
    move->origin = origin;
    move->bytes = min_of(bytes, ABSURD_BYTES);
    move->position = latest->origin == origin ? (uint8_t)min_of(latest->position + 1U, POSITIONS - 1) : 0;
    *latest = *move;
    return true;
}

static bool read_block(struct reader *reader, const struct change *change, struct move *move) {
    struct move *allocation = &reader->allocations.items[change->slot];
    if (change->type == CUDASPY_FREE) {
        *move = *allocation;
        move->kind = MOVE_FREE;
        move->time_us = change->time_us;
        allocation->origin = 0;
        return move->origin != 0;
    }
    move->kind = MOVE_ALLOCATION;
    move->block_key = change->key;
    if (!read_request(reader, change->origin, change->bytes, move))
        return false;
    *allocation = *move;
    return true;
}

void moves_visit(const struct process *process, const struct failure *refusal,
                 void (*visit)(const struct move *, void *), void *data) {
    struct reader reader = {process};
    changes_start(process);
    for (const struct batch *batch; (batch = changes_next()) != NULL;) {
        const struct cudaspy_record *record = batch->records;
        ARRAY_EXTEND(reader.allocations, batch->slot_count);
        for (const struct change *change = batch->changes; change < batch->changes + batch->count; change++) {
            struct move move = {.time_us = change->time_us, .kind = MOVE_LAUNCHES};
            bool is_move = change->type == CUDASPY_WORK && record->work.flags & CUDASPY_WORK_LAUNCHED;
            if (change_is_block(change)) {
                is_move = read_block(&reader, change, &move);
            } else if (refusal && refusal->ordinal == change_ordinal(batch, change)) {
                move.kind = MOVE_REFUSAL;
                is_move = read_request(&reader, refusal->origin, refusal->bytes, &move);
            }
            if (is_move)
                visit(&move, data);
            record += change->has_record;
        }
    }
    ARRAY_FREE(reader.allocations);
}

struct aftermath {
    bool is_refused;
    uint32_t next_origin;
    uint64_t frees; /* between the refusal and the next allocation */
};

static void follow_refusal(const struct move *move, void *data) {
    struct aftermath *aftermath = data;
    aftermath->is_refused |= move->kind == MOVE_REFUSAL;
    if (!aftermath->is_refused || aftermath->next_origin)
        return;
    aftermath->frees += move->kind == MOVE_FREE;
    if (move->kind == MOVE_ALLOCATION)
        aftermath->next_origin = move->origin;
}

/* An error that reaches the program frees the pass's tensors, where an operation that ends frees only its inputs. */
bool moves_show_workspace(const struct process *process, const struct failure *refusal) {
    enum { OPERATION_FREES_MOST = 6 };
    if (!(failure_origin(process, refusal)->traits & TRAIT_CONVOLUTION))
        return false;
    struct aftermath aftermath = {0};
    moves_visit(process, refusal, follow_refusal, &aftermath);
    const struct origin *next = &process->origins.items[aftermath.next_origin];
    bool starts_again = aftermath.next_origin < refusal->origin && next->activity == ACTIVITY_NONE;
    return aftermath.frees <= OPERATION_FREES_MOST && !starts_again;
}

/* Generated code is in a file with a new name for each shape, and an interpreter's own frames change as it warms up. */
uint64_t moves_origin_key(const struct process *process, const struct origin *origin) {
    uint64_t key = origin->kind;
    struct stack_walk walk = stack_walk_whole(process, origin->stack);
    for (const struct frame *frame; (frame = stack_next(&walk)) != NULL;)
        if (frame->is_python)
            key = hash_bytes(hash_mix(key, frame->line), frame->function, strlen(frame->function));
        else if (frame->role != ROLE_SYSTEM)
            key = hash_mix(key, frame->offset);
    return key | 1;
}
