/* The log's contract: the only thing that the recorder and the analyser have to agree on.
 *
 * A log is a header followed by records:
 *
 *     record = length  type  microseconds-since-previous  thread-id-delta  field...
 *
 * Readers skip record types that they do not know, ignore extra trailing fields and read missing ones as zero. So a
 * new type or a new last field needs no new version, as long as it is not an ADDRESS (those carry state).
 * docs/formats.md describes the encodings. */
#ifndef CUDASPY_FORMAT_H
#define CUDASPY_FORMAT_H

#include <stddef.h>
#include <stdint.h>

#define CUDASPY_MAGIC "\211CUDASPY"
#define CUDASPY_SUFFIX ".cudaspy"

enum {
    CUDASPY_FORMAT_VERSION = 1,
    CUDASPY_RECORD_MAX = 16383, /* bytes after the length, which therefore takes one or two */
    CUDASPY_TEXT_MAX = 4095,
    CUDASPY_STACK_MAX = 512, /* frames */
    CUDASPY_MARK_MAX = 63,
    CUDASPY_NAME_MAX = 255,
    CUDASPY_LAUNCH_BATCH = 16,
    CUDASPY_NO_DEVICE = 127, /* host memory, or a call made before any device was chosen; ordinals are below it */
};

enum cudaspy_feature {
    CUDASPY_APPENDED = 1, /* written with write(2): records run to the end of the file, past end_offset */
};

/* Little-endian. The writer updates it in place, so it stays true when the process is killed. */
struct cudaspy_header {
    char magic[8];
    uint32_t version;
    uint32_t header_bytes;
    uint64_t features;     /* a reader refuses bits that it does not know */
    uint64_t end_offset;   /* stored after each record: everything before it is complete */
    uint64_t lost_records; /* records that could not be written */
    uint64_t exit_us;      /* when the process called exit, on the records' clock; 0 if it has not */
    int32_t exit_status;
    uint32_t reserved[3];
};

/* What a block is. Kinds up to CUDASPY_KIND_LAST_DEVICE are device memory and make up a process's totals. */
enum cudaspy_kind {
    CUDASPY_KIND_NONE, /* the call handles no block */
    CUDASPY_KIND_LINEAR,
    CUDASPY_KIND_MANAGED, /* takes device memory only while resident there */
    CUDASPY_KIND_POOL,
    CUDASPY_KIND_GRAPH,
    CUDASPY_KIND_VMM,   /* the address is the allocation handle */
    CUDASPY_KIND_ARRAY, /* the address is the array handle */
    CUDASPY_KIND_LAST_DEVICE = CUDASPY_KIND_ARRAY,
    CUDASPY_KIND_PINNED,
    CUDASPY_KIND_REGISTERED,
    CUDASPY_KIND_HOST_VMM,
    CUDASPY_KIND_IMPORTED, /* another process's memory */
    CUDASPY_KIND_TENSOR,   /* a framework's block inside one of its own segments */
    CUDASPY_KIND_COUNT
};

/* Blocks of different kinds can share a number: a tensor starts where its segment does. Those in one space cannot. */
static inline uint8_t cudaspy_kind_space(uint64_t kind) {
    static const uint8_t spaces[CUDASPY_KIND_COUNT] = {[CUDASPY_KIND_VMM] = 1,
                                                       [CUDASPY_KIND_HOST_VMM] = 1,
                                                       [CUDASPY_KIND_ARRAY] = 2,
                                                       [CUDASPY_KIND_REGISTERED] = 3,
                                                       [CUDASPY_KIND_TENSOR] = 4};
    return (uint8_t)(spaces[kind] + 1);
}

static inline uint64_t cudaspy_space_key(uint8_t space, uint64_t address) {
    return address << 3 | space;
}

/* No two live blocks have the same key, and it is never zero. */
static inline uint64_t cudaspy_block_key(uint64_t kind, uint64_t address) {
    return cudaspy_space_key(cudaspy_kind_space(kind), address);
}

static inline uint64_t cudaspy_key_address(uint64_t key) {
    return key >> 3;
}

static inline int cudaspy_kind_on_device(uint64_t kind) {
    return kind != CUDASPY_KIND_NONE && kind <= CUDASPY_KIND_LAST_DEVICE;
}

/* Who hands the driver's blocks on, whole or carved into tensors. include/common/allocators.h has a row for each. */
enum cudaspy_allocator_id {
    CUDASPY_NO_ALLOCATOR, /* for a tensor, in a log from before there were others, this means PyTorch */
    CUDASPY_PYTORCH,
    CUDASPY_CUPY,
    CUDASPY_XLA,
    CUDASPY_TENSORFLOW,
    CUDASPY_GGML,
    CUDASPY_KOKKOS,
    CUDASPY_ALLOCATOR_COUNT
};

enum cudaspy_origin_flag {
    CUDASPY_IMPLIED = 1, /* the block ended without a call to free it: a reset, or a graph launched again */
};

enum cudaspy_failure_cause {
    CUDASPY_BY_DRIVER,
    CUDASPY_BY_RUNTIME,   /* `result` is a cudaError_t; the call never reached an allocation */
    CUDASPY_BY_FRAMEWORK, /* the framework gave up and raised its own error */
    CUDASPY_BY_LIMIT,     /* injected by CUDASPY_LIMIT */
    CUDASPY_BY_FAIL,      /* injected by CUDASPY_FAIL */
    CUDASPY_BY_RESERVE,   /* turned over to `shrink` so that CUDASPY_RESERVE stays free */
};

enum cudaspy_call_effect {
    CUDASPY_NO_EFFECT,
    CUDASPY_DRIVER_STARTED,
    CUDASPY_CONTEXT_OPENED,
    CUDASPY_CONTEXT_CLOSED,
    CUDASPY_MAPPED, /* `handle` now backs the range */
    CUDASPY_UNMAPPED,
};

enum cudaspy_work_flag {
    CUDASPY_WORK_LAUNCHED = 1,
    CUDASPY_WORK_FREED = 2, /* stands for frees that were folded away */
};

enum cudaspy_holder_flag {
    CUDASPY_HOLDER_SELF = 1,      /* has the pid of the recorded process */
    CUDASPY_HOLDER_SIBLING = 2,   /* its parent, its child, or started by the same parent */
    CUDASPY_HOLDER_ORPHAN = 4,    /* whatever launched it is gone */
    CUDASPY_HOLDER_UNSIZED = 8,   /* the driver withholds its bytes */
    CUDASPY_HOLDER_OWN_USER = 16, /* runs as the same user as the recorded process */
};

enum cudaspy_snapshot_flag {
    CUDASPY_SNAPSHOT_LISTED = 1,     /* NVML listed the card's processes: HOLDER records follow */
    CUDASPY_SNAPSHOT_SHADOW_GAP = 2, /* AddressSanitizer protects the range that the driver wants */
};

/* What a block is for. */
enum cudaspy_role {
    CUDASPY_NO_ROLE,
    CUDASPY_WEIGHTS,
    CUDASPY_GRADIENTS,
    CUDASPY_OPTIMIZER_STATE,
    CUDASPY_SAVED_FOR_BACKWARD,
    CUDASPY_KV_CACHE,
    CUDASPY_TEMPORARY, /* only the frames of the failing call hold it */
    CUDASPY_HELD,      /* any other variable does */
    CUDASPY_GARBAGE,   /* only a reference cycle does */
    CUDASPY_ROLE_COUNT
};

enum cudaspy_named_flag {
    CUDASPY_NAMED_FROZEN = 1,    /* weights that take no gradient */
    CUDASPY_NAMED_HAS_GRAPH = 2, /* the holder's tensor has an autograd graph, which may be what keeps this block */
    CUDASPY_NAMED_BY_ERROR = 4,  /* the path starts at an earlier exception that the program stored */
    CUDASPY_NAMED_IN_CYCLE = 8,  /* only a reference cycle keeps the holder, whatever the role */
};

enum cudaspy_cell_event { CUDASPY_CELL_COMPILED, CUDASPY_CELL_SUCCEEDED, CUDASPY_CELL_FAILED };

enum cudaspy_fallback { CUDASPY_NO_FALLBACK, CUDASPY_WAIT, CUDASPY_SHRINK, CUDASPY_TRUNCATE, CUDASPY_SWAP };

/* Fields: NUMBER is LEB128, SIZE drops the trailing zeros of a round number, ADDRESS is a SIZE relative to the
 * previous ADDRESS, TEXT is a length and bytes. Modules, frames, stacks and origins are numbered from 1 in order of
 * appearance, and appear before their first use. */
/* clang-format off */
#define CUDASPY_RECORDS(R, NUMBER, SIZE, ADDRESS, TEXT) \
    /* Always first. Logs with the same non-zero run or job belong together; so do overlapping ones of one kin. \
     * `run_name` is that of `cudaspy run`, after those of any runs around it. `home` is for a pack to leave out. */ \
    R(1, PROCESS, process, NUMBER(pid) NUMBER(parent_pid) NUMBER(start_unix_us) NUMBER(run) NUMBER(job) NUMBER(kin) \
      TEXT(program) TEXT(script) TEXT(host) TEXT(run_name) TEXT(home)) \
    /* An allow-listed environment variable, again whenever it has changed. */ \
    R(2, SETTING, setting, TEXT(name) TEXT(value)) \
    /* Size and time identify a file that has no build id. */ \
    R(3, MODULE, module, NUMBER(file_bytes) NUMBER(modified_ns) TEXT(build_id) TEXT(path)) \
    /* A return address, as an address in the module's file. Module 0 is code that belongs to no file. */ \
    R(4, FRAME, frame, NUMBER(module) NUMBER(offset)) \
    /* An interpreter's frame, numbered along with FRAME records. */ \
    R(5, SOURCE_FRAME, source_frame, NUMBER(line) TEXT(function) TEXT(file)) \
    /* Frame numbers, outermost first, after the `shared` outermost frames of the previous stack. */ \
    R(6, STACK, stack, NUMBER(shared) TEXT(frames)) \
    /* What many events have in common. `via` is the runtime call that the driver call was made for. \
     * `allocator` is the one whose tensor this is, or that made the driver call to meet a request for a tensor. \
     * `context` numbers the context whose end would free the block, or is 0. A number is used again after that. */ \
    R(7, ORIGIN, origin, NUMBER(stack) NUMBER(kind) NUMBER(device) NUMBER(flags) TEXT(call) TEXT(via) \
      NUMBER(allocator) NUMBER(context)) \
    R(8, DEVICE, device, NUMBER(device) SIZE(total_bytes) NUMBER(resident_threads) NUMBER(integrated) TEXT(uuid) \
      TEXT(bus_id) TEXT(name)) \
    /* `absent_bytes` is the part that a fallback did not put on the device. */ \
    R(9, ALLOC, alloc, NUMBER(origin) ADDRESS(address) SIZE(bytes) SIZE(absent_bytes)) \
    /* Written before the driver is called, because it may hand the address to another thread at once. */ \
    R(10, FREE, free, NUMBER(origin) ADDRESS(address)) \
    /* The driver refused that free: the block, with its first origin, is live again. */ \
    R(11, UNFREE, unfree, NUMBER(origin) ADDRESS(address) SIZE(bytes) SIZE(absent_bytes)) \
    /* Any other call worth showing. */ \
    R(12, CALL, call, NUMBER(origin) NUMBER(result) NUMBER(effect) SIZE(address) SIZE(bytes) NUMBER(handle)) \
    /* A failed allocation, or any call that ran out of memory. `stack_bytes` is per thread. If `folded` is not 0, \
     * this is the first of that many failures of one origin, whose surroundings are gone. `rescuable` has bit \
     * 1 << mode for each fallback that would take this request on at the caller's last try, given enough host \
     * memory, whether or not it was on. With `is_probe`, the caller told its allocator that it can do without. */ \
    R(13, FAILURE, failure, NUMBER(origin) NUMBER(result) NUMBER(cause) SIZE(bytes) SIZE(stack_bytes) TEXT(kernel) \
      NUMBER(folded) NUMBER(rescuable) NUMBER(is_probe)) \
    /* Free memory as the program read it, and as the recorder did. */ \
    R(14, READING, reading, NUMBER(origin) SIZE(free_bytes) SIZE(total_bytes)) \
    R(15, SAMPLE, sample, NUMBER(device) SIZE(free_bytes) SIZE(total_bytes)) \
    /* A pool's footprint changed. Pool 0 is the device's graph memory. */ \
    R(16, POOL, pool, NUMBER(device) NUMBER(pool) SIZE(reserved_bytes) SIZE(release_threshold)) \
    /* Loading code, a kernel's first launch or a new limit took `bytes` (signed) without an allocation call. */ \
    R(17, CODE, code, NUMBER(origin) SIZE(bytes) SIZE(stack_bytes) TEXT(kernel)) \
    /* What the program did that has no record of its own: `launch_batches` times CUDASPY_LAUNCH_BATCH launches, and \
     * allocations that a fold dropped here. */ \
    R(18, WORK, work, NUMBER(flags) NUMBER(launch_batches) NUMBER(dropped_allocations)) \
    /* The device's live bytes (or live tensors) are at a new high, and are about to fall. */ \
    R(19, PEAK, peak, NUMBER(device) NUMBER(of_tensors) SIZE(bytes)) \
    /* The surroundings of this thread's last FAILURE. Limits are 0 where there is none. `host_room_bytes` is the \
     * host memory that a fallback could still pin. */ \
    R(20, SNAPSHOT, snapshot, NUMBER(device) NUMBER(flags) SIZE(address_limit_bytes) SIZE(address_used_bytes) \
      NUMBER(mapping_limit) NUMBER(mappings) SIZE(host_available_bytes) SIZE(host_total_bytes) SIZE(host_room_bytes)) \
    R(21, HOLDER, holder, NUMBER(pid) SIZE(bytes) NUMBER(flags) NUMBER(age_s) NUMBER(other_cards) TEXT(user) \
      TEXT(name)) \
    /* Another GPU that the process was permitted to use, in the same snapshot. */ \
    R(22, CARD, card, NUMBER(device) SIZE(free_bytes) SIZE(total_bytes)) \
    /* What the fallbacks made of this thread's last FAILURE: `mode` succeeded, or `refusal` says why none did. */ \
    R(23, RESCUE, rescue, NUMBER(mode) SIZE(address) SIZE(device_bytes) SIZE(host_bytes) NUMBER(attempts) \
      NUMBER(elapsed_us) TEXT(refusal)) \
    /* Something that the log cannot show. */ \
    R(24, GAP, gap, TEXT(reason)) \
    /* cudaspy_mark: a phase starts. */ \
    R(25, MARK, mark, TEXT(name)) \
    /* A framework's own count of its cache changed. */ \
    R(26, CACHE, cache, NUMBER(device) SIZE(reserved_bytes)) \
    /* Blocks of up to 2^size_class bytes that came and went in detail that was folded away. */ \
    R(27, FOLDED, folded, NUMBER(origin) NUMBER(size_class) NUMBER(blocks) NUMBER(implied_frees) SIZE(bytes)) \
    /* The peaks of a phase whose marks were folded away. */ \
    R(28, PHASE, phase, NUMBER(visits) SIZE(peak_bytes) SIZE(peak_tensor_bytes) TEXT(name)) \
    /* Everything before this record has been folded. The live set is whole at each multiple of `step_us`. */ \
    R(29, FOLD, fold, NUMBER(step_us)) \
    /* A reading of the Python heap after a shortage. NAMED and FACT records follow; `problem` says why it is not whole. */ \
    R(30, CENSUS, census, NUMBER(objects) NUMBER(elapsed_us) TEXT(problem)) \
    /* What the block at `address` is. `holder` is the path that keeps it, such as "meter.history[]"; the last container \
     * on that path is a `container` of `items`. `layer` is a module's path. No text is over CUDASPY_NAME_MAX bytes. */ \
    R(31, NAMED, named, NUMBER(device) NUMBER(role) NUMBER(flags) SIZE(address) SIZE(bytes) NUMBER(items) TEXT(holder) \
      TEXT(container) TEXT(layer) TEXT(element) TEXT(shape)) \
    /* Something about the job at the failure; docs/formats.md lists the names. */ \
    R(32, FACT, fact, TEXT(name) NUMBER(number) TEXT(text)) \
    /* What `swap` has done so far. `lost_us` is the time for which its stops kept the GPU idle, and the program repeats \
     * itself every `period_launches`. Of `pinned_bytes`, `host_bytes` now stand behind the program's addresses. */ \
    R(33, SWAP_TOTALS, swap, NUMBER(launches) NUMBER(period_launches) SIZE(in_bytes) SIZE(out_bytes) NUMBER(stops) \
      NUMBER(lost_us) NUMBER(mapping_us) SIZE(host_bytes) SIZE(pinned_bytes)) \
    /* A notebook's cell was compiled from a file whose last name has that hash, or has just ended. */ \
    R(40, CELL, cell, NUMBER(event) NUMBER(number) NUMBER(file_hash)) \
    /* From here on this allocator's tensors on the device are logged, or `problem` says why none of them can be. */ \
    R(34, ALLOCATOR, allocator, NUMBER(device) NUMBER(id) TEXT(problem)) \
    /* What its library says of the live block at `address`, or with no address, of this thread's last FAILURE. It has \
     * `items` layers of a model or tokens of a cache, and those take `item_bytes` for `item_values` numbers. */ \
    R(35, LABEL, label, SIZE(address) TEXT(name) NUMBER(items) SIZE(item_bytes) SIZE(item_values)) \
    /* Every live block whose origin has this `context` ends, as by a FREE of this record's origin. */ \
    R(41, RELEASED, released, NUMBER(origin) NUMBER(context))
/* clang-format on */

/* Not NUL-terminated. */
struct cudaspy_text {
    const char *data;
    size_t length;
};

#define CUDASPY_INTEGER_FIELD(name) uint64_t name;
#define CUDASPY_TEXT_FIELD(name) struct cudaspy_text name;
#define CUDASPY_RECORD_TYPE(number, NAME, name, fields) CUDASPY_##NAME = (number),
#define CUDASPY_RECORD_STRUCT(number, NAME, name, fields) \
    struct cudaspy_##name {                               \
        fields                                            \
    };
#define CUDASPY_RECORD_MEMBER(number, NAME, name, fields) struct cudaspy_##name name;
#define CUDASPY_EACH_RECORD(R) \
    CUDASPY_RECORDS(R, CUDASPY_INTEGER_FIELD, CUDASPY_INTEGER_FIELD, CUDASPY_INTEGER_FIELD, CUDASPY_TEXT_FIELD)

enum cudaspy_record_type { CUDASPY_EACH_RECORD(CUDASPY_RECORD_TYPE) };

CUDASPY_EACH_RECORD(CUDASPY_RECORD_STRUCT)

struct cudaspy_record {
    uint32_t type;
    uint32_t thread;
    uint64_t time_us; /* since the log was opened */
    union {
        CUDASPY_EACH_RECORD(CUDASPY_RECORD_MEMBER)
    };
};

/* Whether a CALL's result says that a kernel crashed: an illegal address, a timeout, an assertion, or a fault. */
static inline int cudaspy_is_kernel_crash(uint64_t result) {
    return result == 700 || result == 702 || result == 710 || (result >= 714 && result <= 719);
}

/* The smallest n with bytes <= 2^n. */
static inline unsigned cudaspy_size_class(uint64_t bytes) {
    return bytes <= 1 ? 0 : 64U - (unsigned)__builtin_clzll(bytes - 1);
}

#endif
