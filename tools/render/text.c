#include "render/text.h"

#include "model/stack.h"
#include "render/remedies.h"
#include "render/words.h"

enum { INDENT = 9, REPORT_LINES = 40, INNER_PACKAGE_FRAMES = 2 };

/* Prints the user's own frames, and the innermost frames of a package, which show where in it the call was. Runs of
 * other frames are only counted, unless the stack has nothing else. */
void text_stack(const struct screen *screen, const struct process *process, unsigned stack, const char *indent,
                size_t most_frames) {
    enum role best = ROLE_SYSTEM;
    struct stack_walk walk = stack_walk(process, stack);
    for (const struct frame *frame; (frame = stack_next(&walk)) != NULL;)
        best = frame->role < best ? frame->role : best;
    size_t shown = 0, passed = 0;
    walk = stack_walk(process, stack);
    for (const struct frame *frame; (frame = stack_next(&walk)) != NULL;) {
        enum role worst = shown < INNER_PACKAGE_FRAMES && best == ROLE_USER ? ROLE_PACKAGE : best;
        bool wanted = most_frames == SIZE_MAX || frame->role <= worst;
        if (wanted && shown++ == most_frames) {
            screen_print(screen, DIM, "%s…\n", indent);
            return;
        }
        if (wanted && passed)
            screen_print(screen, DIM, "%s(%s)\n", indent, text_count(passed, "library frame"));
        passed = wanted ? 0 : passed + (frame->role != ROLE_SYSTEM);
        const char *label = wanted ? frame_label(frame) : NULL;
        int room = SCREEN_COLUMNS - (int)strlen(indent);
        if (wanted)
            fprintf(screen->out, "%s%s\n", indent,
                    most_frames != SIZE_MAX && screen_width(label) > room ? screen_fit(label, room) : label);
    }
}

/* Prints each paragraph that still fits. */
struct pager {
    const struct screen *screen;
    size_t lines_left, left_out;
    struct draft draft;
};

static const struct screen *begin_paragraph(struct pager *pager) {
    return draft_open(&pager->draft, pager->screen);
}

static void end_paragraph(struct pager *pager) {
    size_t lines = draft_close(&pager->draft, pager->screen, pager->lines_left);
    pager->left_out += lines > pager->lines_left;
    pager->lines_left -= lines > pager->lines_left ? 0 : lines;
}

static void print_culprit(struct pager *pager, const struct verdict *verdict) {
    const struct finding *lead = &verdict->lead;
    if (!lead->stack)
        return;
    const struct screen *screen = begin_paragraph(pager);
    screen_heading(screen, "The culprit's stack");
    text_stack(screen, lead->process, lead->stack, "    ", FRAMES_SHOWN);
    end_paragraph(pager);
}

static void print_finding(struct pager *pager, const struct verdict *verdict, const struct finding *finding) {
    const struct screen *screen = begin_paragraph(pager);
    fputc('\n', screen->out);
    screen_wrap(screen, words_finding_label(verdict, finding), INDENT, words_finding(finding));
    if (finding->remedies.count && finding->remedies.items != verdict->lead.remedies.items)
        screen_wrap(screen, "       -", INDENT, remedy_text(finding->remedies.items));
    end_paragraph(pager);
}

static void print_lines(struct pager *pager, const char *label, const text_list *texts, bool *is_first) {
    ARRAY_EACH (*texts, text) {
        const struct screen *screen = begin_paragraph(pager);
        fputs(*is_first ? "\n" : "", screen->out);
        screen_wrap(screen, label, INDENT, *text);
        end_paragraph(pager);
        *is_first = false;
    }
}

static void print_report(struct pager *pager, const struct model *model, const struct verdict *verdict) {
    text_first_screen(begin_paragraph(pager), model, verdict);
    pager->lines_left = excess(pager->lines_left, draft_close(&pager->draft, pager->screen, SIZE_MAX));
    /* For a run that survived, why it ran short matters more than where. */
    if (!verdict->survived)
        print_culprit(pager, verdict);
    ARRAY_EACH (verdict->also, finding)
        print_finding(pager, verdict, finding);
    if (verdict->survived)
        print_culprit(pager, verdict);
    bool is_first = true;
    print_lines(pager, "Note", &model->notes, &is_first);
    print_lines(pager, "Note", &verdict->notes, &is_first);
    print_lines(pager, "Seen", &verdict->lead.evidence, &is_first);
}

void text_report(const struct screen *screen, const struct model *model, const struct verdict *verdict) {
    struct pager pager = {screen, REPORT_LINES - 1};
    print_report(&pager, model, verdict);
    if (pager.left_out)
        screen_print(screen, DIM, "(%s left out; `cudaspy report --full` has everything)\n",
                     text_count(pager.left_out, "paragraph"));
}

void text_full_report(const struct screen *screen, const struct model *model, const struct verdict *verdict) {
    print_report(&(struct pager){screen, SIZE_MAX}, model, verdict);
    text_details(screen, model, verdict);
}
