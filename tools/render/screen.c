#include "render/screen.h"

#include <unistd.h>
#include <wchar.h>

struct screen screen_on(FILE *out) {
    const char *no_colour = getenv("NO_COLOR"), *terminal = getenv("TERM");
    return (struct screen){out, isatty(fileno(out)) && !(no_colour && *no_colour) &&
                                    !(terminal && strcmp(terminal, "dumb") == 0)};
}

const struct screen *draft_open(struct draft *draft, const struct screen *like) {
    draft->screen = (struct screen){memory_required(open_memstream(&draft->text, &draft->length)), like->colour};
    return &draft->screen;
}

size_t draft_close(struct draft *draft, const struct screen *screen, size_t most_lines) {
    fclose(draft->screen.out);
    size_t lines = 0;
    for (size_t at = 0; at < draft->length; at++)
        lines += draft->text[at] == '\n';
    if (screen && lines <= most_lines)
        fputs(draft->text, screen->out);
    free(draft->text);
    return lines;
}

void screen_print(const struct screen *screen, enum style style, const char *format, ...) {
    static const char *const codes[] = {[BOLD] = "1", [DIM] = "2", [RED] = "1;31", [GREEN] = "1;32", [YELLOW] = "1;33"};
    bool styled = screen->colour && style != PLAIN;
    if (styled)
        fprintf(screen->out, "\033[%sm", codes[style]);
    va_list arguments;
    va_start(arguments, format);
    vfprintf(screen->out, format, arguments);
    va_end(arguments);
    if (styled)
        fputs("\033[0m", screen->out);
}

void screen_heading(const struct screen *screen, const char *text) {
    fputc('\n', screen->out);
    screen_print(screen, BOLD, "%s\n", text);
}

/* Moves past one character and returns its columns. */
static int step(const char **text) {
    wchar_t character = L'?';
    size_t length = mbrtowc(&character, *text, MB_CUR_MAX, &(mbstate_t){0});
    *text += length >= 1 && length <= 4 ? length : 1;
    int columns = wcwidth(character);
    return columns < 0 ? 1 : columns;
}

int screen_width(const char *text) {
    int columns = 0;
    while (*text)
        columns += step(&text);
    return columns;
}

/* Where the line ends. A number stays with its unit, and a word longer than the line is broken. */
static const char *line_end(const char *text, int columns) {
    const char *end = NULL;
    for (const char *at = text, *next; *at; at = next) {
        if (*at == ' ' && !text_starts_any(at + 1, "KiB MiB GiB TiB"))
            end = at;
        next = at;
        if ((columns -= step(&next)) < 0)
            return end ? end : at;
    }
    return text + strlen(text);
}

void screen_wrap(const struct screen *screen, const char *label, int indent, const char *text) {
    do {
        const char *end = line_end(text, SCREEN_COLUMNS - indent);
        screen_print(screen, *label ? BOLD : PLAIN, "%-*s", indent, label);
        fprintf(screen->out, "%.*s\n", (int)(end - text), text);
        text = end + strspn(end, " ");
        label = "";
    } while (*text);
}

const char *screen_fit(const char *text, int columns) {
    int width = screen_width(text);
    if (width <= columns)
        return text_format("%s%*s", text, columns - width, "");
    const char *head_end = text;
    for (int head = 0; head < columns / 4;)
        head += step(&head_end);
    const char *tail = head_end;
    while (width > columns - 1)
        width -= step(&tail);
    return text_format("%.*s…%s%*s", (int)(head_end - text), text, tail, columns - width - 1, "");
}

const char *screen_bar(uint64_t part, uint64_t whole, int columns) {
    static const char *const eighths[] = {" ", "▏", "▎", "▍", "▌", "▋", "▊", "▉", "█"};
    uint64_t left =
        whole ? max_of((uint64_t)((__uint128_t)min_of(part, whole) * 8 * (unsigned)columns / whole), part > 0) : 0;
    char *bar = memory_new((size_t)columns * 3 + 1), *out = bar;
    for (int column = 0; column < columns; column++, left = excess(left, 8))
        out = stpcpy(out, eighths[min_of(left, 8)]);
    return bar;
}

const char *screen_spark(uint64_t value, uint64_t most) {
    static const char *const heights[] = {" ", "▁", "▂", "▃", "▄", "▅", "▆", "▇", "█"};
    return heights[value && most ? min_of((uint64_t)((__uint128_t)value * 8 / most) + (value < most), 8) : 0];
}

const char *signed_size_text(int64_t bytes, bool with_plus) {
    if (bytes < 0)
        return text_format("-%s", SIZE_TEXT(-(uint64_t)bytes));
    return text_format("%s%s", with_plus ? "+" : "", SIZE_TEXT((uint64_t)bytes));
}

const char *card_name_text(const char *name) {
    return text_starts(name, "NVIDIA ") ? name + strlen("NVIDIA ") : name;
}
