/* Folded stacks, as flamegraph.pl and speedscope read them: "outermost;...;innermost bytes". */
#include "model/stack.h"
#include "model/stack_totals.h"
#include "render/exports/export.h"

struct labelled {
    uint64_t key;
    const char *label;
};

static const char *without_separators(const char *name) {
    char *copy = text_format("%s", name);
    for (char *separator = copy; (separator = strchr(separator, ';')) != NULL;)
        *separator = ':';
    return copy;
}

static const char *label_of(struct table *labels, const struct frame *frame) {
    struct labelled *known = TABLE_PUT(labels, struct labelled, (uintptr_t)frame);
    return known->label = known->label ? known->label : text_format(";%s", without_separators(frame_label(frame)));
}

static void print_total(FILE *out, const struct process *process, const struct stack_total *total,
                        struct table *labels) {
    ARRAY(const struct frame *) frames = {0};
    struct stack_walk walk = stack_walk(process, total->stack);
    for (const struct frame *frame; (frame = stack_next(&walk)) != NULL;)
        ARRAY_ADD(frames, frame);
    while (frames.count > 0)
        fputs(label_of(labels, frames.items[--frames.count]), out);
    if (total->label)
        fprintf(out, ";%s", without_separators(total->label->function));
    fprintf(out, " %" PRIu64 "\n", total->bytes);
    ARRAY_FREE(frames);
}

void export_folded(const struct export *export) {
    struct table labels = {0};
    ARRAY_EACH (export->model->processes, process)
        EACH_DEVICE (process, device) {
            const struct moment *moment = export_moment(export, process, device);
            stack_total_list totals = moment ? moment_stack_totals(process, moment) : (stack_total_list){0};
            const char *root = text_format("%s (pid %" PRIu64 ", GPU %u)", without_separators(process_name(process)),
                                           process->pid, device->number);
            ARRAY_EACH (totals, total) {
                fputs(root, export->out);
                print_total(export->out, process, total, &labels);
            }
        }
    TABLE_CLEAR(&labels, struct labelled);
}
