#include "model/events.h"

#include "commands/command.h"
#include "render/text.h"

enum { KIND, PID, THREAD, DEVICE, MIN_SIZE, SITE, SINCE, UNTIL, STACKS };
#define ANY UINT64_MAX

struct filter {
    unsigned kinds;
    uint64_t pid, thread, device, least_bytes, since_us, until_us;
    const char *site;
    bool stacks;
    const struct process *process;
    struct screen screen;
};

static bool passes(const struct filter *filter, const struct event *event) {
    return filter->kinds >> event->kind & 1 && (filter->thread == ANY || filter->thread == event->thread) &&
           (filter->device == ANY || filter->device == event->device) && event->bytes >= filter->least_bytes &&
           event->time_us >= filter->since_us && event->time_us <= filter->until_us &&
           (!filter->site || (event->site && strcasestr(event->site->label, filter->site)));
}

static void print_event(const struct event *event, void *data) {
    const struct filter *filter = data;
    if (!passes(filter, event))
        return;
    printf("%5" PRIu64 ".%06" PRIu64 " %7u %3d %-7s %-16s %12" PRIu64 " 0x%012" PRIx64 " %6u  %s%s%s\n",
           event->time_us / 1000000, event->time_us % 1000000, event->thread,
           event->device == CUDASPY_NO_DEVICE ? -1 : (int)event->device, event_kind_names[event->kind], event->call,
           event->bytes, event->address, event->result, event->site ? event->site->label : "",
           event->site && event->detail ? ": " : "", event->detail ? event->detail : "");
    if (filter->stacks && event->stack)
        text_stack(&filter->screen, filter->process, event->stack, "        ", SIZE_MAX);
}

static bool parse_kinds(const char *list, unsigned *kinds) {
    const char *names[EVENT_KINDS + 1] = {NULL};
    memcpy(names, event_kind_names, sizeof event_kind_names);
    *kinds = list ? 0 : ~0U;
    for (size_t length = 0; list && (length = list_next(&list, length)) > 0;) {
        int kind = command_choice("kind", list, length, names);
        if (kind < 0)
            return false;
        *kinds |= 1U << kind;
    }
    return true;
}

static int run(const struct arguments *arguments) {
    const char *const *values = arguments->values;
    struct filter filter = {
        0, ANY, ANY, ANY, 0, 0, ANY, values[SITE], values[STACKS] != NULL, .screen = screen_on(stdout)};
    bool valid = parse_kinds(values[KIND], &filter.kinds) && command_count("pid", values[PID], &filter.pid) &&
                 command_count("thread", values[THREAD], &filter.thread) &&
                 command_count("device", values[DEVICE], &filter.device) &&
                 command_size("min-size", values[MIN_SIZE], &filter.least_bytes) &&
                 command_time("since", values[SINCE], &filter.since_us) &&
                 command_time("until", values[UNTIL], &filter.until_us);
    struct model *model = valid ? command_load(arguments->operands, arguments->operand_count, MODEL_NAMES) : NULL;
    if (!model)
        return EXIT_BAD_INPUT;
    ARRAY_EACH (model->processes, process) {
        if (filter.pid != ANY && filter.pid != process->pid)
            continue;
        filter.process = process;
        printf("# %s, pid %" PRIu64 " on %s\n#%11s %7s %3s %-7s %-16s %12s %-14s %6s  %s\n", process_name(process),
               process->pid, process->host, "seconds", "thread", "gpu", "event", "call", "bytes", "address", "result",
               "site");
        events_visit(process, print_event, &filter);
    }
    ARRAY_EACH (model->notes, note)
        printf("# %s\n", *note);
    model_release(model);
    return 0;
}

const struct command events_command = {
    "events",
    "[PATH...]",
    "Print a run's calls, one to a line",
    "Times count from each process's first CUDA call. A free shows the size and site of its block.",
    run,
    {[KIND] = {"kind", "LIST", "only these of: alloc, free, failure, reading, rescue, mark, call"},
     [PID] = {"pid", "N", "only this process"},
     [THREAD] = {"thread", "N", "only this thread"},
     [DEVICE] = {"device", "N", "only this GPU"},
     [MIN_SIZE] = {"min-size", "SIZE", "only events of at least this size"},
     [SITE] = {"site", "TEXT", "only sites whose function, file or line contains this"},
     [SINCE] = {"since", "TIME", "only from this time on"},
     [UNTIL] = {"until", "TIME", "only up to this time"},
     [STACKS] = {"stacks", NULL, "print each event's whole stack"}}};
