#include "symbols/demangle.h"

#include "base/text.h"

char *__cxa_demangle(const char *mangled, char *buffer, size_t *length, int *status);

/* Cuts the last parenthesised group, and "const" after it. */
static void cut_parameters(char *name) {
    char *at = strrchr(name, ')');
    for (int depth = 0; at && at > name; at--)
        if ((depth += (*at == ')') - (*at == '(')) == 0) {
            *at = '\0';
            return;
        }
}

/* Only templates are mangled with a return type: it ends at the last space outside any brackets. */
static const char *past_return_type(const char *name) {
    const char *start = name, *operator_name = strstr(name, "operator");
    int depth = 0;
    for (const char *at = name; *at && at != operator_name; at++) {
        depth += (strchr("<({[", *at) != NULL) - (strchr(">)}]", *at) != NULL);
        if (*at == ' ' && depth == 0 && !text_starts(at, " const::"))
            start = at + 1;
    }
    return start;
}

const char *demangle(const char *symbol) {
    if (!symbol)
        return NULL;
    /* ".cold", ".constprop.0", "@@GLIBC_2.34". Go's names have dots of their own. */
    char *bare = CLEAN(symbol);
    for (char *dot = bare; (dot = strpbrk(dot, ".@")) != NULL; dot++)
        if (*dot == '@' || text_starts(bare, "_Z") ||
            text_starts_any(dot, ".cold .constprop .isra .part .lto_priv .llvm .localalias")) {
            *dot = '\0';
            break;
        }
    int status;
    char *full = text_starts(bare, "_Z") ? __cxa_demangle(bare, NULL, NULL, &status) : NULL;
    if (!full)
        return bare;
    cut_parameters(full);
    const char *name = CLEAN(past_return_type(full));
    free(full);
    memory_free(bare);
    return name;
}
