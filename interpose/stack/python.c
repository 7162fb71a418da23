#include "stack/python.h"

#include <dlfcn.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdlib.h>

#include "common/hash.h"
#include "common/units.h"
#include "system/hot.h"
#include "system/loader.h"
#include "system/note.h"

/* Offsets in the 64-bit builds with a GIL; they hold across a version's patch releases. 0 where a version has no such
 * member. Until 3.11 a chain of `cframe` records marks the interpreter's native frames; later, entry frames do. */
struct layout {
    unsigned minor;
    uint8_t thread_frame, thread_cframe, cframe_frame, cframe_previous;
    uint8_t frame_previous, frame_code, frame_instruction, frame_owner, frame_is_entry;
    uint8_t code_file, code_name, code_first_line, code_lines, code_version, code_first_traceable, code_instructions;
    uint8_t ascii_bytes, compact_bytes;
};

/* clang-format off */
static const struct layout layouts[] = {
    {.minor = 10, .thread_frame = 24, .thread_cframe = 48, .cframe_previous = 8,
     .frame_previous = 24, .frame_code = 32, .frame_instruction = 96,
     .code_file = 104, .code_name = 112, .code_first_line = 40, .code_lines = 120,
     .ascii_bytes = 48, .compact_bytes = 72},
    {.minor = 11, .thread_cframe = 56, .cframe_frame = 8, .cframe_previous = 16,
     .frame_previous = 48, .frame_code = 32, .frame_instruction = 56, .frame_owner = 69, .frame_is_entry = 68,
     .code_file = 112, .code_name = 120, .code_first_line = 72, .code_lines = 136,
     .code_first_traceable = 168, .code_instructions = 184, .ascii_bytes = 48, .compact_bytes = 72},
    {.minor = 12, .thread_cframe = 56,
     .frame_previous = 8, .frame_instruction = 56, .frame_owner = 70,
     .code_file = 112, .code_name = 120, .code_first_line = 68, .code_lines = 136,
     .code_version = 92, .code_first_traceable = 176, .code_instructions = 192, .ascii_bytes = 40, .compact_bytes = 56},
    {.minor = 13, .thread_frame = 72,
     .frame_previous = 8, .frame_instruction = 56, .frame_owner = 70,
     .code_file = 112, .code_name = 120, .code_first_line = 68, .code_lines = 136,
     .code_version = 92, .code_first_traceable = 184, .code_instructions = 200, .ascii_bytes = 40, .compact_bytes = 56},
    {.minor = 14, .thread_frame = 72,
     .frame_previous = 8, .frame_instruction = 56, .frame_owner = 74,
     .code_file = 112, .code_name = 120, .code_first_line = 68, .code_lines = 136,
     .code_version = 92, .code_first_traceable = 192, .code_instructions = 208, .ascii_bytes = 40, .compact_bytes = 56},
};
/* clang-format on */

enum { OBJECT_TYPE = 8, OBJECT_LENGTH = 16, STRING_STATE = 32, BYTES_DATA = 32 };
enum { STRING_KIND_SHIFT = 2, STRING_COMPACT = 0x20, STRING_ASCII = 0x40 };
enum { OWNED_BY_GENERATOR = 1, OWNED_BY_INTERPRETER_LEAST = 3, REFERENCE_TAG_MASK = 3, CODE_UNIT_BYTES = 2 };

static HOT_READ struct {
    const char *(*this_thread)(void);
    int (*is_finalizing)(void);
    int (*line_of)(const void *code, int offset);
    const void *code_type;
} python;

static HOT_READ const struct layout *_Atomic attached;

#define MEMBER(type, object, offset) (*(type const *)(const void *)((const char *)(object) + (offset)))
#define POINTER(object, offset) MEMBER(const char *, object, offset)

static void *find(const char *name) {
    return loader_symbol(RTLD_DEFAULT, name, NULL);
}

void python_attach(void) {
    static atomic_bool found;
    const char *(*get_version)(void) = found ? NULL : (const char *(*)(void))find("Py_GetVersion");
    if (!get_version)
        return;
    void *this_thread = find("PyGILState_GetThisThreadState"), *line_of = find("PyCode_Addr2Line");
    void *is_finalizing = find("Py_IsFinalizing"), *code_type = find("PyCode_Type");
    is_finalizing = is_finalizing ? is_finalizing : find("_Py_IsFinalizing");
    bool free_threaded = find("_Py_MergeZeroLocalRefcount") != NULL;
    if (atomic_exchange(&found, true))
        return;
    python.this_thread = (const char *(*)(void))this_thread;
    python.is_finalizing = (int (*)(void))is_finalizing;
    python.line_of = (int (*)(const void *, int))line_of;
    python.code_type = code_type;

    const char *version = get_version();
    unsigned long minor = strncmp(version, "3.", 2) == 0 ? strtoul(version + 2, NULL, 10) : 0;
    for (size_t index = 0; index < COUNT_OF(layouts); index++)
        if (layouts[index].minor == minor && !free_threaded && this_thread && is_finalizing && line_of && code_type)
            attached = &layouts[index];
    if (!attached)
        note("Python %.*s%s gets native stacks only; use CPython 3.10 to 3.14 to see the script's lines",
             (int)strcspn(version, " "), version, free_threaded ? " (free-threaded)" : "");
}

unsigned python_running_minor(void) {
    const struct layout *layout = attached;
    return layout && !python.is_finalizing() ? layout->minor : 0;
}

struct string {
    const char *data;
    size_t length, character_bytes;
};

static struct string string_of(const struct layout *layout, const char *object) {
    unsigned state = MEMBER(uint32_t, object, STRING_STATE);
    if (!(state & STRING_COMPACT))
        return (struct string){"?", 1, 1};
    return (struct string){object + (state & STRING_ASCII ? layout->ascii_bytes : layout->compact_bytes),
                           MEMBER(size_t, object, OBJECT_LENGTH), state >> STRING_KIND_SHIFT & 7};
}

/* A line table can be kilobytes long, and is read for each frame of each event. So unlike hash_bytes, this takes two
 * words at a step, and no step waits for the one before. The last step may overlap the one before it. */
static uint64_t hash_long_bytes(uint64_t hash, const char *data, size_t length) {
    uint64_t words[2], sum = length, place = 0;
    if (length < sizeof words)
        return hash_bytes(hash, data, length);
    for (size_t offset = 0; offset < length; offset += sizeof words) {
        memcpy(words, data + min_of(offset, length - sizeof words), sizeof words);
        place += 0x9e3779b97f4a7c15U;
        __uint128_t product = (__uint128_t)(words[0] ^ place) * (words[1] ^ 0x8bb84b93962eacc9U);
        sum += (uint64_t)product ^ (uint64_t)(product >> 64);
    }
    return hash_mix(hash, sum);
}

static NOINLINE uint64_t hash_contents(const struct layout *layout, const char *code) {
    struct string file = string_of(layout, POINTER(code, layout->code_file));
    struct string name = string_of(layout, POINTER(code, layout->code_name));
    const char *lines = POINTER(code, layout->code_lines);
    uint64_t hash = MEMBER(uint32_t, code, layout->code_first_line);
    hash = hash_long_bytes(hash, file.data, file.length * file.character_bytes);
    hash = hash_long_bytes(hash, name.data, name.length * name.character_bytes);
    return hash_long_bytes(hash, lines + BYTES_DATA, MEMBER(size_t, lines, OBJECT_LENGTH));
}

/* Code made at run time dies, and the next object often lands on the same addresses, strings and all. From 3.12 each
 * has a serial number; before that, only the contents tell two apart. */
static uint64_t code_identity(const struct layout *layout, const char *code) {
    uint32_t version = layout->code_version ? MEMBER(uint32_t, code, layout->code_version) : 0;
    return UNLIKELY(!version) ? hash_contents(layout, code) : (uintptr_t)code ^ (uint64_t)version << 32;
}

/* A signal's handler can run, and allocate, on top of the census. */
static COLD bool is_own_code(const struct layout *layout, const char *code) {
    struct string file = string_of(layout, POINTER(code, layout->code_file));
    size_t length = sizeof PYTHON_OWN_FILE - 1;
    return file.length >= length && memcmp(file.data, PYTHON_OWN_FILE, length) == 0;
}

/* The current instruction, or -1 for a frame that tracebacks leave out because it has not started. */
static int instruction_offset(const struct layout *layout, const char *frame, const char *code) {
    if (!layout->code_instructions)
        return MEMBER(int, frame, layout->frame_instruction) * CODE_UNIT_BYTES;
    int offset = (int)(POINTER(frame, layout->frame_instruction) - (code + layout->code_instructions));
    bool started = MEMBER(char, frame, layout->frame_owner) == OWNED_BY_GENERATOR ||
                   offset >= MEMBER(int, code, layout->code_first_traceable) * CODE_UNIT_BYTES;
    return started ? offset : -1;
}

#define READS_THE_FRAMES __attribute__((no_sanitize("address", "thread")))

/* Where a walk starts. */
struct top {
    const struct layout *layout;
    const char *frame, *cframe;
};

READS_THE_FRAMES static inline struct top find_top(void) {
    const struct layout *layout = atomic_load_explicit(&attached, memory_order_acquire);
    /* At shutdown the main thread frees the states of the others. */
    const char *thread = layout && !python.is_finalizing() ? python.this_thread() : NULL;
    struct top top = {layout};
    if (thread && layout->thread_cframe)
        top.cframe = POINTER(thread, layout->thread_cframe);
    if (thread && layout->thread_frame)
        top.frame = POINTER(thread, layout->thread_frame);
    else if (top.cframe)
        top.frame = POINTER(top.cframe, layout->cframe_frame);
    return top;
}

READS_THE_FRAMES static inline bool is_entry_frame(const struct layout *layout, const char *frame) {
    return !layout->cframe_previous && MEMBER(char, frame, layout->frame_owner) >= OWNED_BY_INTERPRETER_LEAST;
}

/* NULL if the frame runs something else. */
READS_THE_FRAMES static inline const char *code_of(const struct layout *layout, const char *frame) {
    const char *code = (const char *)(MEMBER(uintptr_t, frame, layout->frame_code) & ~(uintptr_t)REFERENCE_TAG_MASK);
    return code && POINTER(code, OBJECT_TYPE) == python.code_type ? code : NULL;
}

/* Frames that python_walk leaves out are hashed too, which is quicker than telling them apart. */
READS_THE_FRAMES bool python_hash(uint64_t *hash) {
    struct top top = find_top();
    if (!top.frame)
        return false;
    const struct layout *layout = top.layout;
    uint64_t sum = 0, depth = 0;
    for (const char *frame = top.frame; frame && depth < PYTHON_DEPTH_MAX;
         frame = POINTER(frame, layout->frame_previous)) {
        if (is_entry_frame(layout, frame))
            continue;
        const char *code = code_of(layout, frame);
        if (!code)
            break;
        /* An index, or the low half of a pointer into the code, which is then made relative. */
        uint32_t base = layout->code_instructions ? (uint32_t)(uintptr_t)code : 0;
        uint64_t instruction = MEMBER(uint32_t, frame, layout->frame_instruction) - base;
        /* A sum, so that no frame's work waits for the one before. */
        sum += hash_mix(instruction << 32 | depth++, code_identity(layout, code));
    }
    *hash = sum;
    return depth > 0;
}

READS_THE_FRAMES size_t python_walk(struct python_frame *frames, bool *is_running) {
    struct top top = find_top();
    const struct layout *layout = top.layout;
    const char *cframe = top.cframe;
    size_t depth = 0, placed = 0, seen = 0;
    for (const char *frame = top.frame; frame && seen < PYTHON_DEPTH_MAX;
         frame = POINTER(frame, layout->frame_previous)) {
        if (is_entry_frame(layout, frame)) {
            for (; placed < depth; placed++)
                frames[placed].stack_address = (uintptr_t)frame;
            continue;
        }
        const char *code = code_of(layout, frame);
        if (!code)
            break;
        seen++;
        int offset = instruction_offset(layout, frame, code);
        if (offset >= 0 && !is_own_code(layout, code))
            frames[depth++] =
                (struct python_frame){code, offset, hash_mix((uint64_t)offset, code_identity(layout, code)),
                                      layout->cframe_previous ? (uintptr_t)cframe : UINTPTR_MAX};
        if (layout->cframe_previous && cframe &&
            (!layout->frame_is_entry || MEMBER(char, frame, layout->frame_is_entry)))
            cframe = POINTER(cframe, layout->cframe_previous);
    }
    *is_running = seen > 0;
    return depth;
}

/* The C library's converters follow the program's locale, and Python's own would allocate. */
static void copy_as_utf8(struct string string, char *out, size_t size) {
    const char *end = out + size - 5;
    for (size_t index = 0; index < string.length && out < end; index++) {
        uint32_t point = 0;
        memcpy(&point, string.data + index * string.character_bytes, min_of(string.character_bytes, sizeof point));
        unsigned following = (unsigned)(point >= 0x80) + (point >= 0x800) + (point >= 0x10000);
        *out++ = (char)(following ? 0xff80U >> following | point >> 6 * following : point);
        while (following-- > 0)
            *out++ = (char)(0x80 | (point >> 6 * following & 0x3f));
    }
    *out = '\0';
}

void python_describe(const struct python_frame *frame, struct python_source *source) {
    const struct layout *layout = attached;
    copy_as_utf8(string_of(layout, POINTER(frame->code, layout->code_name)), source->function, sizeof source->function);
    copy_as_utf8(string_of(layout, POINTER(frame->code, layout->code_file)), source->file, sizeof source->file);
    int line = python.line_of(frame->code, frame->offset);
    source->line = line > 0 ? (unsigned)line : 0;
}
