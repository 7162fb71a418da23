#include "model/changes.h"

#include <pthread.h>
#include <semaphore.h>

#include "common/proc.h"
#include "log/quick.h"
#include "model/slots.h"

enum { BATCHES = 4, THREAD_RECORDS_LEAST = 1 << 16 };

static struct batch batches[BATCHES];

/* What every event needs of its origin, small enough to stay in the cache. */
struct brief_origin {
    uint8_t space;
    bool is_implied;
};

static struct {
    const struct origin *origins;
    struct brief_origin *brief_origins;
    size_t origin_count;
    uint64_t ordinal, record_count;
    struct slots slots;
    struct stream stream;
} decoder;

/* A context whose blocks are being ended, which can take several batches. */
static struct {
    uint64_t context; /* 0 if there is none */
    struct change free;
    size_t position;
} release;

static struct {
    bool threaded;
    pthread_t thread;
    cpu_set_t processors;
    sem_t empty, full;
    size_t taken;
} queue;

/* The survey did not read the size, so it may be anything. */
static inline void set_block(struct change *change, const struct codec *codec, uint32_t type, uint64_t origin,
                             uint64_t bytes) {
    struct brief_origin brief = decoder.brief_origins[origin];
    *change = (struct change){cudaspy_space_key(brief.space, codec->address),
                              min_of(bytes, ABSURD_BYTES),
                              codec->time_us,
                              (uint32_t)origin,
                              codec->thread,
                              .type = (uint8_t)type,
                              .is_implied = brief.is_implied};
}

static __attribute__((noinline)) struct change *decode_quickly(struct change *restrict change,
                                                               const struct change *end) {
    const uint8_t *cursor = decoder.stream.cursor, *limit = decoder.stream.limit;
    struct codec codec = decoder.stream.codec;
    size_t origin_count = decoder.origin_count;
    for (struct quick_block block;
         change < end && quick_peek(cursor, limit, &block) && origin_exists(block.origin, origin_count) &&
         quick_read_fields(&codec, cursor, &block);
         change++) {
        cursor = quick_pass(&codec, cursor, &block);
        set_block(change, &codec, block.type, block.origin, block.bytes);
    }
    decoder.stream.cursor = cursor;
    decoder.stream.codec = codec;
    return change;
}

/* A record's texts point into the stream's buffer, which moves on. So it is decoded again, from a copy at *texts. */
static bool decode_any(struct change *change, struct cudaspy_record *record, uint8_t **texts) {
    struct stream *stream = &decoder.stream;
    struct codec before = stream->codec;
    uint64_t offset = stream_offset(stream);
    *record = (struct cudaspy_record){0};
    if (!stream_next(stream, record))
        return false;
    *change = (struct change){
        .time_us = record->time_us, .thread = record->thread, .type = (uint8_t)record->type, .has_record = true};
    if (change_is_block(change)) {
        if (!origin_exists(record->alloc.origin, decoder.origin_count))
            return false;
        set_block(change, &stream->codec, record->type, record->alloc.origin, record->alloc.bytes);
        change->has_record = record->alloc.absent_bytes != 0;
        return true;
    }
    size_t length = stream_offset(stream) - offset;
    const uint8_t *copy = memcpy(*texts, stream->cursor - length, length);
    *texts += length;
    return codec_decode(&before, &copy, *texts, record) == CODEC_DECODED;
}

static void start_release(const struct cudaspy_record *record) {
    release.context = record->released.context;
    release.position = 0;
    release.free = (struct change){.time_us = record->time_us,
                                   .origin = (uint32_t)record->released.origin,
                                   .thread = record->thread,
                                   .type = CUDASPY_FREE,
                                   .is_implied = true};
}

/* A context's end is the last record of its batch, so that its blocks can end before the next record. */
static size_t decode_records(struct batch *batch) {
    struct change *change = batch->changes;
    const struct change *end = change + min_of(BATCH_CHANGES, decoder.record_count - decoder.ordinal);
    struct cudaspy_record *record = batch->records;
    uint8_t *texts = batch->texts;
    while (record < batch->records + BATCH_RECORDS && texts - batch->texts < CODEC_BUFFER_BYTES - 16 &&
           !release.context) {
        change = decode_quickly(change, end);
        if (change == end)
            break;
        if (!decode_any(change, record, &texts)) {
            decoder.record_count = decoder.ordinal + (uint64_t)(change - batch->changes);
            break;
        }
        if (record->type == CUDASPY_LABEL)
            change->key = cudaspy_block_key(CUDASPY_KIND_LINEAR, record->label.address);
        if (record->type == CUDASPY_RELEASED)
            start_release(record);
        record += change->has_record;
        change++;
    }
    return (size_t)(change - batch->changes);
}

static __attribute__((noinline, flatten)) void assign_slots(struct change *restrict change, const struct change *end) {
    for (; change < end; change++) {
        slots_prefetch(&decoder.slots, change[CHANGES_LOOKAHEAD].key);
        if (change->type == CUDASPY_FREE)
            change->slot = slots_end(&decoder.slots, change->key);
        else if (change_is_block(change))
            change->slot = slots_start(&decoder.slots, change->key, change->origin);
        else if (change->type == CUDASPY_LABEL)
            change->slot = slots_find(&decoder.slots, change->key);
    }
}

static size_t release_blocks(struct batch *batch) {
    for (size_t count = 0; count < BATCH_CHANGES; count++) {
        release.free.key = slots_next_of_context(&decoder.slots, decoder.origins, release.context, &release.position);
        if (!release.free.key) {
            release.context = 0;
            return count;
        }
        release.free.slot = slots_end(&decoder.slots, release.free.key);
        batch->changes[count] = release.free;
    }
    return BATCH_CHANGES;
}

/* Returns false, with an empty batch, at the end. */
static bool fill(struct batch *batch) {
    uint64_t offset = stream_offset(&decoder.stream);
    batch->first_ordinal = decoder.ordinal;
    batch->count = release.context ? release_blocks(batch) : 0;
    if (batch->count == 0) {
        batch->count = decode_records(batch);
        assign_slots(batch->changes, batch->changes + batch->count);
        decoder.ordinal += batch->count;
    }
    batch->slot_count = (size_t)decoder.slots.highest + 1;
    batch->log_bytes = stream_offset(&decoder.stream) - offset;
    return batch->count > 0;
}

/* Waking a thread slows the other one, which is the busier, so a short wait is spent awake. */
static void await(sem_t *batches_ready) {
    enum { AWAKE_US = 40 };
    uint64_t until_us = clock_us(CLOCK_MONOTONIC) + AWAKE_US;
    while (clock_us(CLOCK_MONOTONIC) < until_us)
        if (sem_trywait(batches_ready) == 0)
            return;
    TEMP_FAILURE_RETRY(sem_wait(batches_ready));
}

static void *decode_ahead(void *unused) {
    sched_setaffinity(0, sizeof queue.processors, &queue.processors);
    for (size_t index = 0, more = true; more; index++) {
        await(&queue.empty);
        more = fill(&batches[index % BATCHES]);
        sem_post(&queue.full);
    }
    return unused;
}

/* Two threads that keep waking each other are often left on the processor where they began, so they begin apart. */
static bool start_decoder(void) {
    if (sched_getaffinity(0, sizeof queue.processors, &queue.processors) != 0)
        return false;
    cpu_set_t others = queue.processors;
    CPU_CLR((size_t)sched_getcpu(), &others);
    if (CPU_COUNT(&others) == 0)
        return false;
    pthread_attr_t attributes;
    pthread_attr_init(&attributes);
    pthread_attr_setaffinity_np(&attributes, sizeof others, &others);
    bool started = pthread_create(&queue.thread, &attributes, decode_ahead, NULL) == 0;
    pthread_attr_destroy(&attributes);
    return started;
}

void changes_start(const struct process *process) {
    decoder.origins = process->origins.items;
    decoder.origin_count = process->origins.count;
    decoder.brief_origins = memory_new(decoder.origin_count * sizeof *decoder.brief_origins);
    for (size_t number = 0; number < decoder.origin_count; number++) {
        const struct origin *origin = &decoder.origins[number];
        decoder.brief_origins[number] =
            (struct brief_origin){cudaspy_kind_space(origin->kind), origin->flags & CUDASPY_IMPLIED};
    }
    decoder.ordinal = 0;
    decoder.record_count = process->record_count;
    log_rewind(process->log, &decoder.stream);
    queue.taken = 0;
    /* The last is the one that the caller gives back when it first asks. */
    sem_init(&queue.empty, 0, BATCHES - 1);
    sem_init(&queue.full, 0, 0);
    queue.threaded = process->record_count >= THREAD_RECORDS_LEAST && start_decoder();
}

const struct batch *changes_next(void) {
    struct batch *batch = batches;
    if (queue.threaded) {
        sem_post(&queue.empty);
        await(&queue.full);
        batch = &batches[queue.taken++ % BATCHES];
    } else {
        fill(batch);
    }
    if (batch->count)
        return batch;
    if (queue.threaded)
        pthread_join(queue.thread, NULL);
    slots_clear(&decoder.slots);
    memory_free(decoder.brief_origins);
    return NULL;
}
