/* Folded stacks, as flamegraph.pl and speedscope read them: "outermost;...;innermost bytes". */
#include "model/shares.h"
#include "model/stack.h"
#include "render/exports/export.h"

static void print_name(FILE *out, const char *name) {
    for (; *name; name++)
        fputc(*name == ';' ? ':' : *name, out);
}

static void print_share(FILE *out, const struct process *process, const struct device *device,
                        const struct share *share) {
    ARRAY(const struct frame *) frames = {0};
    struct stack_walk walk = stack_walk(process, share->stack);
    for (const struct frame *frame; (frame = stack_next(&walk)) != NULL;)
        ARRAY_ADD(frames, frame);
    print_name(out, process_name(process));
    fprintf(out, " (pid %" PRIu64 ", GPU %u)", process->pid, device->number);
    while (frames.count > 0) {
        const char *label = frame_label(frames.items[--frames.count]);
        fputc(';', out);
        print_name(out, label);
        memory_free((void *)label);
    }
    fprintf(out, " %" PRIu64 "\n", share->bytes);
    ARRAY_FREE(frames);
}

void export_folded(const struct export *export) {
    ARRAY_EACH (export->model->processes, process)
        EACH_DEVICE(process, device) {
            const struct moment *moment = export_moment(export, process, device);
            share_list shares = moment ? moment_shares(process, moment) : (share_list){0};
            ARRAY_EACH (shares, share)
                print_share(export->out, process, device, share);
        }
}
