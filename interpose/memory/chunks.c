#include "memory/chunks.h"

#include "common/proc.h"
#include "memory/copier.h"
#include "memory/frames.h"
#include "record/record.h"
#include "system/lock.h"

UNDER_LOCK chunk_list chunks;
UNDER_LOCK struct chunk_totals chunk_totals;
static UNDER_LOCK struct lock lock;
static UNDER_LOCK bool any_unsettled;

void chunks_lock(void) {
    lock_take(&lock);
}

void chunks_unlock(void) {
    lock_release(&lock);
}

bool chunks_reserve(size_t count) {
    return VECTOR_RESERVE(chunks, chunks.count + count);
}

void chunks_use(uint64_t address, unsigned device) {
    struct chunk *chunk = EXTENT_HOLDING(chunks, address);
    if (!chunk)
        chunk = EXTENT_ADD(chunks, &((struct chunk){address, CHUNK_BYTES, .device = device}));
    chunk->users++;
}

bool chunks_leave(struct chunk *chunk) {
    if (--chunk->users > 0)
        return false;
    chunks_attach(chunk, (struct frame){0});
    chunk->notes = (struct chunk_notes){0};
    return true;
}

void chunks_attach(struct chunk *chunk, struct frame frame) {
    stock_give(chunk->device, chunk->frame);
    chunk->frame = frame;
    chunk->is_unsettled = true;
    any_unsettled = true;
    chunk_totals.changes++;
}

bool chunks_move(struct chunk *chunk, struct frame frame) {
    if (!copier_copy(chunk->device, &frame, &chunk->frame)) {
        stock_give(chunk->device, frame);
        return false;
    }
    if (frame.place == ON_HOST)
        chunk_totals.out_bytes += CHUNK_BYTES;
    else if (chunk->frame.place == ON_HOST)
        chunk_totals.in_bytes += CHUNK_BYTES;
    chunks_attach(chunk, frame);
    return true;
}

static bool remap(struct chunk *chunk) {
    if (chunk->is_mapped && driver.unmap(chunk->address, CHUNK_BYTES) != CUDA_SUCCESS)
        return false;
    chunk->is_mapped = false;
    if (chunk->frame.place == NOWHERE)
        return true;
    chunk->is_mapped = driver.map(chunk->address, CHUNK_BYTES, 0, chunk->frame.handle, 0) == CUDA_SUCCESS;
    return chunk->is_mapped && frames_grant_with_peers(chunk->address, CHUNK_BYTES, chunk->device);
}

/* The copies use the frames' own addresses, so they run on meanwhile. */
static void remap_all(void) {
    uint64_t start_us = clock_us(CLOCK_MONOTONIC);
    size_t kept = 0;
    any_unsettled = false;
    VECTOR_EACH (chunks, chunk) {
        chunk->is_unsettled = chunk->is_unsettled && !remap(chunk);
        any_unsettled |= chunk->is_unsettled;
        if (chunk->users == 0 && !chunk->is_unsettled)
            continue;
        if (chunk != &chunks.items[kept])
            chunks.items[kept] = *chunk;
        kept++;
    }
    chunks.count = kept;
    chunk_totals.mapping_us += clock_us(CLOCK_MONOTONIC) - start_us;
}

bool chunks_settle(void) {
    if (any_unsettled)
        remap_all();
    return copier_finish() && !any_unsettled;
}

void chunks_share(unsigned owner, unsigned peer) {
    frames_add_peer(owner, peer);
    VECTOR_EACH (chunks, chunk)
        if (chunk->device == owner && chunk->is_mapped)
            frames_grant(chunk->address, CHUNK_BYTES, peer);
}
