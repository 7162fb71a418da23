/* Addresses. Requests round up to 512 B; those up to 1 MiB share 2 MiB pages, and larger ones take whole pages. */
#include <search.h>
#include <sys/mman.h>
#include <utlist.h>

#include "sim.h"

enum { UNIT_BYTES = 512, PAGE_UNITS = 4096, ROOM_CLASSES = 13, SEARCH_MOST = 8 };

struct page {
    uint64_t address, used[PAGE_UNITS / 64];
    unsigned used_units;
    unsigned room; /* no free run is longer */
    struct heap *heap;
    struct page *prev, *next;
};

/* Pages by the power of two of their room. */
struct heap {
    struct page *pages[ROOM_CLASSES];
};

static struct heap heaps[CARDS_MAX][MAPPING];
static void *tree;
static struct range *all_ranges;
static uint64_t spare_page; /* so that a loop of small allocations makes no system call */

uint64_t space_take(uint64_t bytes, int protection) {
    char *start = mmap(NULL, bytes + GPU_PAGE_BYTES, protection, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    if (start == MAP_FAILED)
        return 0;
    /* The highest aligned part, which adjoins the previous mapping and merges with it. */
    uint64_t below = GPU_PAGE_BYTES - (uintptr_t)start % GPU_PAGE_BYTES;
    munmap(start, below);
    if (below < GPU_PAGE_BYTES)
        munmap(start + below + bytes, GPU_PAGE_BYTES - below);
    return (uintptr_t)start + below;
}

void space_give(uint64_t address, uint64_t bytes) {
    munmap((void *)address, bytes);
}

static uint64_t take_pages(const struct range *range, uint64_t bytes) {
    bool charged = range->kind == LINEAR;
    if (charged && !device_take_reclaiming(range->device, bytes))
        return 0;
    uint64_t address = bytes == GPU_PAGE_BYTES && spare_page ? spare_page : space_take(bytes, PROT_READ | PROT_WRITE);
    spare_page = address == spare_page ? 0 : spare_page;
    if (!address && charged)
        device_give(range->device, bytes);
    return address;
}

static void give_pages(const struct range *range, uint64_t address, uint64_t bytes) {
    if (range->kind == LINEAR)
        device_give(range->device, bytes);
    if (bytes == GPU_PAGE_BYTES && !spare_page)
        spare_page = address;
    else
        space_give(address, bytes);
}

static unsigned room_class(unsigned units) {
    return 31U - (unsigned)__builtin_clz(units);
}

static void set_room(struct page *page, unsigned room) {
    if (page->room)
        DL_DELETE(page->heap->pages[room_class(page->room)], page);
    page->room = room;
    if (room)
        DL_PREPEND(page->heap->pages[room_class(room)], page);
}

/* The first unit at or after `unit` that is used (or is not). */
static unsigned next_unit(const struct page *page, unsigned unit, bool used) {
    for (; unit < PAGE_UNITS; unit = (unit | 63) + 1) {
        uint64_t word = (used ? page->used[unit / 64] : ~page->used[unit / 64]) >> unit % 64;
        if (word)
            return unit + (unsigned)__builtin_ctzll(word);
    }
    return PAGE_UNITS;
}

static void flip(struct page *page, unsigned first, unsigned count) {
    for (unsigned step; count > 0; first += step, count -= step) {
        step = (unsigned)min_of(count, 64 - first % 64);
        page->used[first / 64] ^= (UINT64_MAX >> (64 - step)) << first % 64;
    }
}

static bool place_in(struct page *page, struct range *range, unsigned units) {
    unsigned longest = 0;
    for (unsigned start = next_unit(page, 0, false), end; start < PAGE_UNITS; start = next_unit(page, end, false)) {
        end = next_unit(page, start, true);
        if (end - start >= units) {
            flip(page, start, units);
            page->used_units += units;
            set_room(page, (unsigned)min_of(page->room, PAGE_UNITS - page->used_units));
            range->page = page;
            range->address = page->address + (uint64_t)start * UNIT_BYTES;
            return true;
        }
        longest = (unsigned)max_of(longest, end - start);
    }
    set_room(page, longest);
    return false;
}

static unsigned units_of(const struct range *range) {
    return (unsigned)(round_up(range->bytes, UNIT_BYTES) / UNIT_BYTES);
}

static bool place_small(struct range *range) {
    struct heap *heap = &heaps[range->device][range->kind];
    unsigned units = units_of(range);
    for (unsigned size = room_class(units); size < ROOM_CLASSES; size++) {
        unsigned too_small = 0;
        for (struct page *page = heap->pages[size], *next; page && too_small < SEARCH_MOST; page = next) {
            next = page->next;
            too_small += page->room < units;
            if (page->room >= units && place_in(page, range, units))
                return true;
        }
    }
    uint64_t address = take_pages(range, GPU_PAGE_BYTES);
    if (!address)
        return false;
    struct page *page = malloc(sizeof *page);
    *page = (struct page){.address = address, .heap = heap};
    set_room(page, PAGE_UNITS);
    return place_in(page, range, units);
}

static int compare(const void *left, const void *right) {
    const struct range *one = left, *other = right;
    return one->address + one->bytes <= other->address ? -1 : other->address + other->bytes <= one->address;
}

static bool is_device_block(const struct range *range) {
    return range->kind != PINNED && range->kind != MAPPING;
}

struct range *range_list(struct range range) {
    struct range *listed = malloc(sizeof *listed);
    *listed = range;
    tsearch(listed, &tree, compare);
    DL_APPEND2(all_ranges, listed, previous, next);
    census.device_blocks += is_device_block(listed);
    census.device_bytes += is_device_block(listed) ? range.bytes : 0;
    return listed;
}

struct range *range_make(struct range wanted) {
    if (wanted.bytes >= ABSURD_BYTES)
        return NULL;
    bool placed = wanted.bytes <= MIB
                      ? place_small(&wanted)
                      : (wanted.address = take_pages(&wanted, round_up(wanted.bytes, GPU_PAGE_BYTES))) != 0;
    return placed ? range_list(wanted) : NULL;
}

struct range *range_holding(uint64_t address) {
    struct range **found = tfind(&(struct range){address, 1}, &tree, compare);
    return found ? *found : NULL;
}

void range_unlist(struct range *range) {
    census.device_blocks -= is_device_block(range);
    census.device_bytes -= is_device_block(range) ? range->bytes : 0;
    tdelete(range, &tree, compare);
    DL_DELETE2(all_ranges, range, previous, next);
    free(range);
}

void range_free(struct range *range) {
    struct page *page = range->page;
    if (range->kind == POOLED)
        pool_returned(range);
    if (range->kind == GRAPHED) {
        graph_returned(range);
    } else if (!page) {
        give_pages(range, range->address, round_up(range->bytes, GPU_PAGE_BYTES));
    } else {
        flip(page, (unsigned)((range->address - page->address) / UNIT_BYTES), units_of(range));
        page->used_units -= units_of(range);
        set_room(page, page->used_units ? PAGE_UNITS - page->used_units : 0);
        if (page->used_units == 0) {
            give_pages(range, page->address, GPU_PAGE_BYTES);
            free(page);
        }
    }
    range_unlist(range);
}

void ranges_free_context(CUcontext context) {
    for (struct range *range = all_ranges, *next; range; range = next) {
        next = range->next;
        if (range->context == context)
            range_free(range);
    }
}
