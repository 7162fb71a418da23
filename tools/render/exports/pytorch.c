/* The snapshot that pytorch.org/memory_viz and torch.cuda._memory_viz open: a pickle of dictionaries, lists, strings
 * and integers, with no opcode that imports or calls anything. */
#include "common/hash.h"
#include "model/labels.h"
#include "model/layout.h"
#include "model/stack.h"
#include "render/exports/export.h"

/* Protocol 2. A dictionary or list is opened, filled and closed. */
#define OPEN_DICTIONARY "}("
#define CLOSE_DICTIONARY "u"
#define OPEN_LIST "]("
#define CLOSE_LIST "e"

struct remembered {
    uint64_t key;
    uint32_t number;
};

struct pickle {
    FILE *out;
    struct table stacks; /* each is written once, and referred to after that */
    size_t process_number;
};

static void put_text(FILE *out, const char *text) {
    uint32_t length = (uint32_t)strlen(text);
    fputc('X', out);
    fwrite(&length, sizeof length, 1, out);
    fputs(text, out);
}

static void put_text_item(FILE *out, const char *key, const char *text) {
    put_text(out, key);
    put_text(out, text);
}

/* The viewer reads integers of up to eight bytes. */
static void put_number_item(FILE *out, const char *key, uint64_t number) {
    bool small = number <= INT32_MAX;
    put_text(out, key);
    fputs(small ? "J" : "\x8a\x08", out);
    fwrite(&number, small ? 4 : 8, 1, out);
}

static void put_frame(FILE *out, const struct frame *frame) {
    const char *module = frame->module ? frame->module->name : "??";
    fputs(OPEN_DICTIONARY, out);
    put_text_item(out, "name", frame->function ? frame->function : frame_label(frame));
    put_text_item(out, "filename", frame->file ? frame->file : module);
    put_number_item(out, "line", frame->line);
    fputs(CLOSE_DICTIONARY, out);
}

/* None for free space, which has no block. */
static void put_frames(struct pickle *pickle, const struct process *process, const struct block *block) {
    FILE *out = pickle->out;
    unsigned stack = block ? process->origins.items[block->origin].stack : 0;
    uint64_t key = hash_mix(hash_mix(0, pickle->process_number << 32 | stack), block ? block->label : 0) | 1;
    struct remembered *known = TABLE_PUT(&pickle->stacks, struct remembered, key);
    put_text(out, "frames");
    if (known->number) {
        fputc('j', out);
        fwrite(&known->number, sizeof known->number, 1, out);
        return;
    }
    fputs(OPEN_LIST, out);
    const struct frame *label = block ? block_label_frame(process, block) : NULL;
    if (label)
        put_frame(out, label);
    struct stack_walk walk = stack_walk(process, stack);
    for (const struct frame *frame; (frame = stack_next(&walk)) != NULL;)
        put_frame(out, frame);
    known->number = (uint32_t)pickle->stacks.count;
    fputs(CLOSE_LIST "r", out);
    fwrite(&known->number, sizeof known->number, 1, out);
}

static void put_segment(struct pickle *pickle, const struct process *process, const struct span *span, size_t device) {
    FILE *out = pickle->out;
    fputs(OPEN_DICTIONARY, out);
    put_number_item(out, "device", device);
    put_number_item(out, "address", span->address);
    put_number_item(out, "total_size", span->bytes);
    put_number_item(out, "allocated_size", span->live_bytes);
    put_number_item(out, "active_size", span->live_bytes);
    put_number_item(out, "requested_size", span->live_bytes);
    put_number_item(out, "stream", 0);
    put_text_item(out, "segment_type", span->bytes <= GPU_PAGE_BYTES ? "small" : "large");
    put_frames(pickle, process, NULL);
    put_text(out, "blocks");
    fputs(OPEN_LIST, out);
    ARRAY_EACH (span->pieces, piece) {
        fputs(OPEN_DICTIONARY, out);
        put_number_item(out, "address", piece->address);
        put_number_item(out, "size", piece->bytes);
        put_number_item(out, "requested_size", piece->block ? piece->bytes : 0);
        put_text_item(out, "state", piece->block ? "active_allocated" : "inactive");
        put_frames(pickle, process, piece->block);
        fputs(CLOSE_DICTIONARY, out);
    }
    fputs(CLOSE_LIST CLOSE_DICTIONARY, out);
}

/* The format has one process, so each GPU of each process becomes a device of it. */
void export_pytorch(const struct export *export) {
    struct pickle pickle = {export->out};
    size_t devices = 0;
    fputs("\x80\x02" OPEN_DICTIONARY, pickle.out);
    put_text(pickle.out, "segments");
    fputs(OPEN_LIST, pickle.out);
    ARRAY_EACH (export->model->processes, process) {
        pickle.process_number++;
        EACH_DEVICE (process, device) {
            const struct moment *moment = export_moment(export, process, device);
            span_list spans = moment ? moment_layout(process, moment) : (span_list){0};
            ARRAY_EACH (spans, span)
                put_segment(&pickle, process, span, devices);
            devices += spans.count > 0;
        }
    }
    fputs(CLOSE_LIST, pickle.out);
    put_text(pickle.out, "device_traces");
    fputs(OPEN_LIST, pickle.out);
    for (size_t device = 0; device < max_of(devices, 1); device++)
        fputs("]", pickle.out);
    fputs(CLOSE_LIST CLOSE_DICTIONARY ".", pickle.out);
    TABLE_CLEAR(&pickle.stacks, struct remembered);
}
