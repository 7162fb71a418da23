/* Chunks: equal stretches of address space whose frames can be changed.
 *
 * Changes are noted first and made by chunks_settle. No work may be submitted until that has succeeded, and a chunk
 * that has a frame may be given another only after idle_wait has. So every chunk is mapped, with all its bytes,
 * whenever a GPU runs, and no result depends on knowing which of them a kernel touches. Hold the lock for all of this.
 */
#ifndef MEMORY_CHUNKS_H
#define MEMORY_CHUNKS_H

#include "memory/stock.h"
#include "memory/vector.h"

/* The policy's notes on a chunk, in launches. Nothing in this layer reads them. */
struct chunk_notes {
    uint64_t next_use, last_use;
    uint64_t wanted_by, moved_by; /* the latest plans to do so */
    bool is_predicted;            /* `next_use` is more than a guess from its age */
    bool is_in_graph;             /* a graph may use it, though nothing lives in it */
};

struct chunk {
    uint64_t address, bytes;
    struct frame frame; /* it stays for good if it is dedicated */
    unsigned device;
    unsigned users; /* allocations that overlap it */
    bool is_mapped, is_unsettled;
    struct chunk_notes notes;
};

typedef VECTOR(struct chunk) chunk_list;
extern chunk_list chunks;

struct chunk_totals {
    uint64_t in_bytes, out_bytes, mapping_us;
    uint64_t changes; /* of any chunk's frame */
};

extern struct chunk_totals chunk_totals;

void chunks_lock(void);
void chunks_unlock(void);

/* Makes room in the list, so that so many calls of chunks_use cannot fail. */
bool chunks_reserve(size_t count);

/* One more allocation overlaps the chunk that starts here. It is made, with no frame, if it is new. */
void chunks_use(uint64_t address, unsigned device);

/* One fewer does, and no work is pending on it. True if that was the last: the chunk goes when it is settled. */
bool chunks_leave(struct chunk *chunk);

/* Gives the chunk this frame, or none, and drops its contents. */
void chunks_attach(struct chunk *chunk, struct frame frame);

/* The same with its contents, at most once between two settlings that succeed. If that cannot be done, the frame goes
 * back to the stock. */
bool chunks_move(struct chunk *chunk, struct frame frame);

/* False after a driver error. No byte is lost then, and it can be called again. Pointers to chunks do not outlast it.
 */
bool chunks_settle(void);

/* `peer` has been given access to `owner`'s memory. */
void chunks_share(unsigned owner, unsigned peer);

#endif
