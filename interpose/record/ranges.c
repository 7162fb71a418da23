#include "record/ranges.h"

#include <string.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "record/record.h"
#include "system/hot.h"
#include "system/loader.h"

enum { LEVELS = 3, PATHS_MOST = 1024, SLOTS = 2 * PATHS_MOST };

/* Paths are numbered from 1, and never change once a slot has their number. */
struct path {
    uint64_t hash;
    char name[CUDASPY_MARK_MAX + 1];
};

static struct path paths[PATHS_MOST + 1];
static _Atomic uint16_t slots[SLOTS], path_count;

/* In order of precedence. A worker's ranges, such as those of PyTorch's backward pass, lie within the main thread's. */
enum source { FROM_MAIN_THREAD, FROM_OTHER_THREAD, FROM_NO_THREAD, SOURCES };
static _Atomic uint16_t current[SOURCES];

HOT_WRITTEN atomic_bool ranges_have_changed;
static UNDER_LOCK uint16_t taken;

static THREAD_LOCAL struct {
    uint32_t depth;
    uint16_t open[LEVELS + 1]; /* the path at each depth */
    bool knows_source;
    uint8_t source;
} thread;

static bool is_digit(char letter) {
    return letter >= '0' && letter <= '9';
}

static bool is_letter(char letter) {
    return (letter | 0x20) >= 'a' && (letter | 0x20) <= 'z';
}

/* Ends the name at a comma, where PyTorch adds "seq = 7", and turns each number that ends a word into "#". */
static size_t simplify(const char *name, char *simple) {
    size_t length = 0;
    while (*name && *name != ',' && length < CUDASPY_MARK_MAX) {
        const char *end = name;
        while (is_digit(*end))
            end++;
        bool is_counter = end > name && !is_letter(*end);
        simple[length++] = (char)(is_counter ? '#' : *name);
        name = is_counter ? end : name + 1;
    }
    return length;
}

/* The slot that has the path, or the empty one that would. */
static _Atomic uint16_t *slot_of(uint64_t hash) {
    size_t index = hash % SLOTS;
    for (uint16_t number;
         (number = atomic_load_explicit(&slots[index], memory_order_acquire)) && paths[number].hash != hash;)
        index = (index + 1) % SLOTS;
    return &slots[index];
}

static COLD uint16_t add_path(uint64_t hash, uint16_t parent, const char *name, size_t length) {
    record_lock();
    _Atomic uint16_t *slot = slot_of(hash);
    if (!*slot && path_count < PATHS_MOST) {
        struct path *path = &paths[++path_count];
        char *end = stpcpy(path->name, paths[parent].name);
        size_t room = CUDASPY_MARK_MAX - (size_t)(end - path->name);
        if (parent && room) {
            *end++ = '/';
            room--;
        }
        memcpy(end, name, length < room ? length : room);
        path->hash = hash;
        *slot = path_count;
    }
    uint16_t number = *slot;
    record_unlock();
    return number;
}

/* The parent itself for a range with no name, and for a new one when there is no more room. */
static uint16_t path_of(uint16_t parent, const char *name) {
    char simple[CUDASPY_MARK_MAX];
    size_t length = name ? simplify(name, simple) : 0;
    if (!length)
        return parent;
    uint64_t hash = hash_bytes(parent, simple, length);
    uint16_t number = atomic_load_explicit(slot_of(hash), memory_order_acquire);
    /* Another thread may have just filled the slot with another path. */
    if (number && paths[number].hash == hash)
        return number;
    if (path_count < PATHS_MOST && !record_is_interrupted())
        number = add_path(hash, parent, simple, length);
    else
        number = 0;
    return number ? number : parent;
}

static void set_current(enum source source, uint16_t path) {
    atomic_store_explicit(&current[source], path, memory_order_release);
    atomic_store_explicit(&ranges_have_changed, true, memory_order_release);
}

static void show_thread(void) {
    if (!thread.knows_source) {
        thread.source = syscall(SYS_gettid) == getpid() ? FROM_MAIN_THREAD : FROM_OTHER_THREAD;
        thread.knows_source = true;
    }
    set_current(thread.source, thread.open[thread.depth]);
}

void ranges_push(const char *name) {
    if (++thread.depth > LEVELS)
        return;
    thread.open[thread.depth] = path_of(thread.open[thread.depth - 1], name);
    show_thread();
}

void ranges_pop(void) {
    if (thread.depth && --thread.depth < LEVELS)
        show_thread();
}

uint64_t ranges_start(const char *name) {
    uint16_t path = path_of(0, name);
    if (path)
        set_current(FROM_NO_THREAD, path);
    return path;
}

void ranges_end(uint64_t id) {
    if (id && id == atomic_load_explicit(&current[FROM_NO_THREAD], memory_order_relaxed))
        set_current(FROM_NO_THREAD, 0);
}

const char *ranges_keep_name(const char *name) {
    uint16_t path = path_of(0, name);
    return path ? paths[path].name : NULL;
}

const char *ranges_take_change(void) {
    ranges_have_changed = false;
    uint16_t path = 0;
    for (enum source source = 0; source < SOURCES && !path; source++)
        path = current[source];
    if (path == taken)
        return NULL;
    taken = path;
    return paths[path].name;
}
