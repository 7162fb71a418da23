#include "model/changes.h"

#include <pthread.h>
#include <semaphore.h>

#include "log/quick.h"

enum { BATCHES = 4, THREAD_RECORDS_LEAST = 1 << 16 };

static struct batch batches[BATCHES];

static struct {
    const struct origin *origins;
    size_t origin_count;
    uint64_t records_left;
    struct stream stream;
} decoder;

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
    const struct origin *known = &decoder.origins[origin];
    *change = (struct change){cudaspy_block_key(known->kind, codec->address),
                              min_of(bytes, ABSURD_BYTES),
                              codec->time_us,
                              (uint32_t)origin,
                              codec->thread,
                              type,
                              .is_implied = known->flags & CUDASPY_IMPLIED};
}

static __attribute__((noinline)) struct change *decode_quickly(struct change *restrict change,
                                                               const struct change *end) {
    const uint8_t *cursor = decoder.stream.cursor, *limit = decoder.stream.limit;
    struct codec codec = decoder.stream.codec;
    for (struct quick_block block;
         change < end && quick_peek(cursor, limit, &block) && block.origin - 1 < decoder.origin_count - 1 &&
         quick_read_fields(&codec, cursor, &block);
         change++) {
        cursor = quick_pass(&codec, cursor, &block);
        set_block(change, &codec, quick_type(&block), block.origin, block.bytes);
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
    *change =
        (struct change){.time_us = record->time_us, .thread = record->thread, .type = record->type, .has_record = true};
    if (change_is_block(change)) {
        if (record->alloc.origin - 1 >= decoder.origin_count - 1)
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

/* Returns false, with an empty batch, at the end. */
static bool fill(struct batch *batch) {
    uint64_t offset = stream_offset(&decoder.stream);
    struct change *change = batch->changes, *end = change + min_of(BATCH_CHANGES, decoder.records_left);
    uint8_t *texts = batch->texts;
    for (size_t records = 0; records < BATCH_RECORDS && texts - batch->texts < CODEC_BUFFER_BYTES - 16;
         records += change++->has_record) {
        change = decode_quickly(change, end);
        if (change == end)
            break;
        if (!decode_any(change, &batch->records[records], &texts)) {
            decoder.records_left = 0;
            break;
        }
    }
    batch->count = (size_t)(change - batch->changes);
    batch->log_bytes = stream_offset(&decoder.stream) - offset;
    decoder.records_left = excess(decoder.records_left, batch->count);
    return batch->count > 0;
}

static void *decode_ahead(void *unused) {
    sched_setaffinity(0, sizeof queue.processors, &queue.processors);
    for (size_t index = 0, more = true; more; index++) {
        TEMP_FAILURE_RETRY(sem_wait(&queue.empty));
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
    decoder.records_left = process->record_count;
    log_rewind(process->log, &decoder.stream);
    queue.taken = 0;
    /* The last is the one that the caller gives back when it first asks. */
    sem_init(&queue.empty, 0, BATCHES - 1);
    sem_init(&queue.full, 0, 0);
    queue.threaded = process->record_count >= THREAD_RECORDS_LEAST && start_decoder();
}

const struct batch *changes_next(void) {
    if (!queue.threaded)
        return fill(batches) ? batches : NULL;
    sem_post(&queue.empty);
    TEMP_FAILURE_RETRY(sem_wait(&queue.full));
    const struct batch *batch = &batches[queue.taken++ % BATCHES];
    if (batch->count == 0)
        pthread_join(queue.thread, NULL);
    return batch->count ? batch : NULL;
}
