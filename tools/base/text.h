/* Strings. Whatever comes from a log or a binary passes through text_clean once, on its way into the model. */
#ifndef BASE_TEXT_H
#define BASE_TEXT_H

#include <stdarg.h>

#include "base/memory.h"
#include "common/codec.h"
#include "common/units.h"

typedef ARRAY(const char *) text_list;

/* Valid UTF-8 that a terminal only displays: anything else becomes '?'. See also homes_hide. */
char *text_clean(struct cudaspy_text text);
#define CLEAN(string) text_clean(text_of(string))

char *text_format(const char *format, ...) __attribute__((format(printf, 1, 2)));
char *text_vformat(const char *format, va_list arguments) __attribute__((format(printf, 1, 0)));

enum { TEXT_NUMBER_BYTES = 20 };

/* For the few places where printf would take most of a command's time. Writes the number in base 10 or 16, padded on
 * the left to `width`, and returns its end. It may overwrite TEXT_NUMBER_BYTES in all, and adds no NUL. */
static inline char *text_put_number(char *at, uint64_t number, unsigned base, size_t width, char padding) {
    char field[2 * TEXT_NUMBER_BYTES], *end = field + TEXT_NUMBER_BYTES, *start = end;
    memset(field, padding, sizeof field);
    do
        *--start = "0123456789abcdef"[number % base];
    while (number /= base);
    size_t length = max_of((size_t)(end - start), width);
    memcpy(at, end - length, TEXT_NUMBER_BYTES);
    return at + length;
}

/* "1 block", "3 blocks". */
char *text_count(uint64_t count, const char *noun);

/* Adds a formatted text, unless the list has it already. */
void text_add(text_list *list, const char *format, ...) __attribute__((format(printf, 2, 3)));

/* As one word for a shell, quoted only if it has to be. */
const char *text_for_shell(const char *text);

bool text_starts(const char *text, const char *prefix);

/* Whether the text starts with, or contains, any of the space-separated words. */
bool text_starts_any(const char *text, const char *words);
bool text_contains_any(const char *text, const char *words);

/* "cudaspy: ..." on stderr. Returns the exit status for bad usage or unreadable input. */
int complain(const char *format, ...) __attribute__((format(printf, 1, 2)));

#endif
