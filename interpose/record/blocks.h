/* The live set. The hooks settle here what each driver call means (a reset frees this, that handle outlives its
 * release), so the log holds only blocks that start and end. */
#ifndef RECORD_BLOCKS_H
#define RECORD_BLOCKS_H

#include "record/record.h"

struct block {
    uint64_t key, bytes;
    uint32_t origin;
    uint8_t kind, device;
    uint16_t context;    /* whose end frees it; 0 if it outlives them all */
    uint64_t generation; /* which of the contexts that have had that number */
};

/* After the driver call. Returns the time of the event. */
uint64_t blocks_add(const struct origin *origin, uint64_t address, uint64_t bytes, uint64_t absent_bytes);

/* The same for an origin that was numbered earlier. */
void blocks_add_numbered(const struct block *block);

/* Before the driver call, which may hand the address to another thread at once. `origin->kind` need only be in the
 * right family, and no stack is taken. Returns false if no such block is live; `removed` may be NULL. */
bool blocks_remove(const struct origin *origin, uint64_t address, struct block *removed);

/* PyTorch gives a tensor's size at both ends, so its tensors need no place in the live set. */
void blocks_add_tensor(const struct origin *origin, uint64_t address, uint64_t bytes);
void blocks_remove_tensor(const struct origin *origin, uint64_t address, uint64_t bytes);

/* Whether a block of that family starts at the address. */
bool blocks_find(enum cudaspy_kind kind, uint64_t address, struct block *found);

/* The driver refused the free. */
void blocks_restore(const struct block *removed);

/* Takes the same time however many blocks the context has. */
void blocks_remove_context(const struct origin *origin, const void *context);

/* A kernel was launched: the next allocation starts a new cycle. Lock-free, except twice after a failure, and
 * each time that the launches since the last allocation double. */
void blocks_note_launch(void);

/* At exit, with the lock held: a load that was followed by work is no leak. */
void blocks_log_launches(void);

/* Call before logging a failure. The next launch, and a sustained run of them, are then logged at once, as the program
 * may allocate no more. */
void blocks_watch_launches(void);

/* Changes whenever a block of the driver's starts or ends. */
uint64_t blocks_revision(void);

void blocks_forget(void);

#endif
