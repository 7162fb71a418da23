#include "base/text.h"

#include <wchar.h>
#include <wctype.h>

#include "base/homes.h"

/* These are "printable", but reorder or break the text around them. */
static bool steers_layout(wchar_t character) {
    return (character >= 0x2028 && character <= 0x202e) || (character >= 0x2066 && character <= 0x2069);
}

char *text_clean(struct cudaspy_text text) {
    char *clean = memory_new(text.length + 1), *out = clean;
    for (size_t at = 0, length; at < text.length; at += length) {
        wchar_t character = (unsigned char)text.data[at];
        length = character < 0x80 ? 1 : mbrtowc(&character, text.data + at, text.length - at, &(mbstate_t){0});
        bool valid = length > 0 && length <= 4;
        length = valid ? length : 1;
        if (valid && iswprint((wint_t)character) && !steers_layout(character))
            out = mempcpy(out, text.data + at, length);
        else
            *out++ = '?';
    }
    homes_hide_in(clean);
    return clean;
}

char *text_vformat(const char *format, va_list arguments) {
    char *printed;
    int length = vasprintf(&printed, format, arguments);
    char *text = memory_new((size_t)length + 1);
    memcpy(text, memory_required(length < 0 ? NULL : printed), (size_t)length);
    free(printed);
    return text;
}

char *text_format(const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    char *text = text_vformat(format, arguments);
    va_end(arguments);
    return text;
}

char *text_count(uint64_t count, const char *noun) {
    const char *plural_ending = noun[strlen(noun) - 1] == 's' ? "es" : "s";
    return text_format("%" PRIu64 " %s%s", count, noun, count == 1 ? "" : plural_ending);
}

void text_add(text_list *list, const char *format, ...) {
    enum { LIST_MAX = 100 };
    if (list->count >= LIST_MAX)
        return;
    va_list arguments;
    va_start(arguments, format);
    const char *text = text_vformat(format, arguments);
    va_end(arguments);
    ARRAY_EACH (*list, known)
        if (strcmp(*known, text) == 0)
            return;
    ARRAY_ADD(*list, text);
}

const char *text_for_shell(const char *text) {
    if (!strpbrk(text, " !\"#$&'()*;<>?[\\]^`{|}~"))
        return text;
    const char *quoted = "'";
    for (size_t length; text[length = strcspn(text, "'")]; text += length + 1)
        quoted = text_format("%s%.*s'\\''", quoted, (int)length, text);
    return text_format("%s%s'", quoted, text);
}

bool text_starts(const char *text, const char *prefix) {
    return strncmp(text, prefix, strlen(prefix)) == 0;
}

bool text_starts_any(const char *text, const char *words) {
    for (size_t length = 0; (length = list_next(&words, length)) > 0;)
        if (strncmp(text, words, length) == 0)
            return true;
    return false;
}

bool text_contains_any(const char *text, const char *words) {
    for (size_t length = 0, text_length = strlen(text); (length = list_next(&words, length)) > 0;)
        if (memmem(text, text_length, words, length))
            return true;
    return false;
}

int complain(const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    fprintf(stderr, "cudaspy: %s\n", CLEAN(text_vformat(format, arguments)));
    va_end(arguments);
    return 2;
}
