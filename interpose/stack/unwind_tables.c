/* Finds a function's entry in the unwind tables, in place of the search in the libgcc that is linked in. That one takes
 * the loader's lock unless it was itself built for glibc 2.35, which the released library is not. */
#include <string.h>

#include "system/code_file.h"

/* The one form of .eh_frame_hdr that linkers write: a version, then the encodings of a 4-byte pointer, of the count,
 * and of the rows, which are sorted and relative to the header. */
struct search_table {
    uint8_t version, pointer_encoding, count_encoding, row_encoding;
    int32_t pointer;
    uint32_t count;
    struct {
        int32_t function, entry;
    } rows[];
};

enum { SIZE_MASK = 7, FOUR_BYTES = 3, RELATIVE_SIGNED_FOUR_BYTES = 0x3b };

/* An entry starts with its length and its common part's offset. The function's address and size follow, both of 4
 * bytes or both of 8. */
enum { ENTRY_ADDRESS_OFFSET = 8 };

static const struct search_table *table_for(uintptr_t address) {
    struct code_file file;
    const struct search_table *table = code_file_of_frame(address, &file) ? file.unwind_table : NULL;
    if (!table || table->version != 1 || (table->pointer_encoding & SIZE_MASK) != FOUR_BYTES)
        return NULL;
    return table->count_encoding == FOUR_BYTES && table->row_encoding == RELATIVE_SIGNED_FOUR_BYTES ? table : NULL;
}

static uint64_t function_bytes(const char *entry) {
    /* The second word is the size, or else the high half of an address or an offset that fits in the low half. */
    uint32_t words[2];
    memcpy(words, entry + ENTRY_ADDRESS_OFFSET, sizeof words);
    if (words[1] != 0 && words[1] != UINT32_MAX)
        return words[1];
    uint64_t bytes;
    memcpy(&bytes, entry + ENTRY_ADDRESS_OFFSET + sizeof words, sizeof bytes);
    return bytes;
}

/* `bases` gets those of text, data and the function. */
const void *_Unwind_Find_FDE(void *address, void *bases[3]);

__attribute__((used)) const void *_Unwind_Find_FDE(void *address, void *bases[3]) {
    const struct search_table *table = table_for((uintptr_t)address);
    if (!table)
        return NULL;
    intptr_t offset = (intptr_t)address - (intptr_t)table;
    size_t low = 0, high = table->count;
    while (low < high) {
        size_t middle = (low + high) / 2;
        if (table->rows[middle].function <= offset)
            low = middle + 1;
        else
            high = middle;
    }
    if (low == 0)
        return NULL;
    const char *entry = (const char *)table + table->rows[low - 1].entry;
    if ((uint64_t)(offset - table->rows[low - 1].function) >= function_bytes(entry))
        return NULL;
    bases[0] = bases[1] = NULL;
    bases[2] = (char *)table + table->rows[low - 1].function;
    return entry;
}
