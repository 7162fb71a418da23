#include "render/remedies.h"
#include "render/text.h"
#include "render/words.h"

enum { LABEL_INDENT = 9, LABEL_COLUMNS = 36, BAR_COLUMNS = 10, DETAIL_COLUMNS = 19, LEDGER_ROWS_LEAST = 4 };
enum { PLAIN_ROWS_MOST = 6 };

const char *text_headline(const struct verdict *verdict) {
    const struct finding *lead = &verdict->lead;
    if (strcmp(lead->name, "no-oom") == 0)
        return "No call ran out of memory";
    if (verdict->failure)
        return text_format("Out of memory: %s", lead->title);
    return text_format("%s: %s", strcmp(lead->name, "not-recorded") == 0 ? "Not recorded" : "Cannot tell", lead->title);
}

static void print_row(const struct screen *screen, const struct row *row, uint64_t total_bytes, bool blamed) {
    screen_print(screen, blamed ? RED : PLAIN, "%s %s %s %9s", blamed ? ">" : " ",
                 screen_fit(row->label, LABEL_COLUMNS),
                 screen_bar(row->bytes > 0 ? (uint64_t)row->bytes : 0, total_bytes, BAR_COLUMNS),
                 signed_size_text(row->bytes, false));
    if (row->detail)
        screen_print(screen, DIM, "  %s",
                     screen_width(row->detail) > DETAIL_COLUMNS ? screen_fit(row->detail, DETAIL_COLUMNS)
                                                                : row->detail);
    fputc('\n', screen->out);
}

static uint64_t importance(const struct row *row, const struct finding *culprit) {
    if (row->kind == ROW_FREE || row_is_blamed(row, culprit))
        return UINT64_MAX;
    return row->bytes < 0 ? -(uint64_t)row->bytes : (uint64_t)row->bytes;
}

static bool is_among_first(const struct ledger *ledger, const struct row *row, const struct finding *culprit,
                           size_t count) {
    size_t ahead = 0;
    ARRAY_EACH (ledger->rows, other)
        ahead += importance(other, culprit) > importance(row, culprit) ||
                 (importance(other, culprit) == importance(row, culprit) && other < row);
    return ahead < count;
}

/* Among many rows, the smallest are left out. If a job has little of the card, its rows are compared with its own
 * total. */
static bool is_clutter(const struct ledger *ledger, const struct row *row, const struct finding *culprit,
                       uint64_t total_bytes) {
    uint64_t whole_bytes = row->group ? min_of(total_bytes, 2 * ledger->own_bytes) : total_bytes;
    return ledger->rows.count > PLAIN_ROWS_MOST && importance(row, culprit) < whole_bytes / 80;
}

void text_ledger(const struct screen *screen, const struct ledger *ledger, uint64_t total_bytes, size_t most_rows,
                 const struct finding *culprit) {
    size_t own_rows = ledger->rows.count <= most_rows ? most_rows : most_rows - 1, merged = 0;
    uint64_t merged_bytes = 0;
    const struct row *free_row = NULL;
    ARRAY_EACH (ledger->rows, row) {
        if (row->kind == ROW_FREE) {
            free_row = row;
        } else if (is_among_first(ledger, row, culprit, own_rows) && !is_clutter(ledger, row, culprit, total_bytes)) {
            print_row(screen, row, total_bytes, row_is_blamed(row, culprit));
        } else {
            merged++;
            merged_bytes += (uint64_t)row->bytes;
        }
    }
    if (merged)
        print_row(screen, &(struct row){.label = text_count(merged, "smaller holder"), .bytes = (int64_t)merged_bytes},
                  total_bytes, false);
    if (free_row)
        print_row(screen, free_row, total_bytes, false);
}

static void print_heading(const struct screen *screen, const struct verdict *verdict) {
    const struct finding *lead = &verdict->lead;
    bool fatal = verdict->failure && !verdict->survived;
    const char *headline = text_headline(verdict),
               *tag = text_format("[%s, %s]", lead->name, lead->measured ? "measured" : "inferred");
    int gap = SCREEN_COLUMNS - screen_width(headline) - screen_width(tag);
    if (fatal)
        screen_print(screen, RED, "%s", headline);
    else
        screen_print(screen, strcmp(lead->name, "no-oom") == 0 ? GREEN : YELLOW, "%s", headline);
    screen_print(screen, DIM, "%s%*s%s", gap < 1 ? "\n" : "", gap < 1 ? 0 : gap, "", tag);
    fputc('\n', screen->out);
    screen_wrap(screen, "", 0, lead->summary);
}

static void print_failure(const struct screen *screen, const struct model *model, const struct verdict *verdict) {
    fputc('\n', screen->out);
    screen_wrap(screen, "Failed", LABEL_INDENT, words_failed_call(verdict));
    screen_wrap(screen, "", LABEL_INDENT, words_failed_when(model, verdict));
}

static void print_advice(const struct screen *screen, const struct verdict *verdict) {
    const remedy_list *remedies = &verdict->lead.remedies;
    if (remedies->count)
        fputc('\n', screen->out);
    ARRAY_EACH (*remedies, remedy) {
        const char *label = remedy->adds_to_previous ? "     and" : "      or";
        screen_wrap(screen, remedy == remedies->items ? "Do" : label, LABEL_INDENT, remedy_text(remedy));
    }
}

static void print_all(const struct screen *screen, const struct model *model, const struct verdict *verdict,
                      size_t ledger_rows) {
    print_heading(screen, verdict);
    if (verdict->failure)
        print_failure(screen, model, verdict);
    if (verdict->failure && verdict->ledger.rows.count) {
        const struct moment *moment = &verdict->failure->moment;
        const char *title = words_ledger_title(moment, &verdict->ledger);
        fputc('\n', screen->out);
        screen_print(screen, BOLD, "%s %9s\n", screen_fit(title, LABEL_COLUMNS + BAR_COLUMNS + 3),
                     SIZE_TEXT(moment->total_bytes));
        text_ledger(screen, &verdict->ledger, moment->total_bytes, ledger_rows, &verdict->lead);
    }
    print_advice(screen, verdict);
}

/* The ledger gets the lines that the text leaves over, less one for the prompt. */
void text_first_screen(const struct screen *screen, const struct model *model, const struct verdict *verdict) {
    struct draft draft;
    print_all(draft_open(&draft, screen), model, verdict, LEDGER_ROWS_LEAST);
    print_all(screen, model, verdict, LEDGER_ROWS_LEAST + excess(SCREEN_LINES - 1, draft_close(&draft, NULL, 0)));
}
