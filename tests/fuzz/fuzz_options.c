#include <stdlib.h>

#include "common/options.h"

int LLVMFuzzerTestOneInput(const uint8_t *bytes, size_t length);

int LLVMFuzzerTestOneInput(const uint8_t *bytes, size_t length) {
    char *text = strndup((const char *)bytes, length);
    uint64_t value = 0, again = 0;
    for (size_t index = 0; index < COUNT_OF(option_rows); index++)
        option_parse(&option_rows[index], text, &value);
    /* A size as we print it reads back to within its rounding. */
    if (size_parse(text, &value) && value < 1000 * TIB &&
        (!size_parse(SIZE_TEXT(value), &again) || max_of(value, again) - min_of(value, again) > value / 20))
        abort();
    free(text);
    return 0;
}
