#include "model/pages.h"

enum { BLOCK_UNIT_BYTES = 512 };

/* A block is a head and a tail in shared pages, either of which may be empty, with whole pages between. */
struct parts {
    struct {
        uint64_t key;
        uint32_t bytes;
    } ends[2];
    uint64_t whole_bytes;
};

static inline uint64_t page_key(uint64_t address) {
    return address / GPU_PAGE_BYTES + 1;
}

static inline struct parts parts_of(uint64_t address, uint64_t bytes) {
    bytes = round_up(bytes, BLOCK_UNIT_BYTES);
    uint64_t head_bytes = min_of(bytes, -address % GPU_PAGE_BYTES), tail_bytes = (bytes - head_bytes) % GPU_PAGE_BYTES;
    return (struct parts){
        {{page_key(address), (uint32_t)head_bytes}, {page_key(address + bytes), (uint32_t)tail_bytes}},
        bytes - head_bytes - tail_bytes};
}

static inline void fill(struct pages *pages, uint64_t key, uint32_t bytes) {
    struct page *page = TABLE_PUT(&pages->partial, struct page, key);
    pages->footprint_bytes += page->live_bytes ? 0 : GPU_PAGE_BYTES;
    pages->trapped_bytes -= min_of(page->most_bytes - page->live_bytes, bytes);
    page->live_bytes += bytes;
    page->most_bytes = (uint32_t)max_of(page->most_bytes, page->live_bytes);
}

static inline void drain(struct pages *pages, uint64_t key, uint32_t bytes) {
    struct page *page = TABLE_FIND(&pages->partial, struct page, key);
    if (!page)
        return;
    page->live_bytes -= bytes;
    pages->trapped_bytes += bytes;
    if (page->live_bytes == 0) {
        pages->trapped_bytes -= page->most_bytes;
        pages->footprint_bytes -= GPU_PAGE_BYTES;
        TABLE_REMOVE(&pages->partial, page);
    }
}

static inline void change_page(struct pages *pages, uint64_t key, uint32_t bytes, bool adds) {
    if (adds)
        fill(pages, key, bytes);
    else
        drain(pages, key, bytes);
}

static inline void change_block(struct pages *pages, uint64_t address, uint64_t bytes, bool adds) {
    bytes = round_up(bytes, BLOCK_UNIT_BYTES);
    if (bytes && address % GPU_PAGE_BYTES + bytes < GPU_PAGE_BYTES) {
        change_page(pages, page_key(address), (uint32_t)bytes, adds);
        return;
    }
    struct parts parts = parts_of(address, bytes);
    pages->footprint_bytes += adds ? parts.whole_bytes : -parts.whole_bytes;
    for (size_t end = 0; end < 2; end++)
        if (parts.ends[end].bytes)
            change_page(pages, parts.ends[end].key, parts.ends[end].bytes, adds);
}

__attribute__((flatten)) void pages_add(struct pages *pages, uint64_t address, uint64_t bytes) {
    change_block(pages, address, bytes, true);
}

__attribute__((flatten)) void pages_remove(struct pages *pages, uint64_t address, uint64_t bytes) {
    change_block(pages, address, bytes, false);
}

void pages_share(const struct pages *pages, uint64_t address, uint64_t bytes, uint64_t *rounding_bytes,
                 uint64_t *trapped_bytes) {
    struct parts parts = parts_of(address, bytes);
    *rounding_bytes += round_up(bytes, BLOCK_UNIT_BYTES) - bytes;
    for (size_t end = 0; end < 2; end++) {
        const struct page *page =
            parts.ends[end].bytes ? TABLE_FIND(&pages->partial, struct page, parts.ends[end].key) : NULL;
        if (!page || !page->live_bytes)
            continue;
        *rounding_bytes += excess(GPU_PAGE_BYTES, page->most_bytes) * parts.ends[end].bytes / page->live_bytes;
        *trapped_bytes += (uint64_t)(page->most_bytes - page->live_bytes) * parts.ends[end].bytes / page->live_bytes;
    }
}
