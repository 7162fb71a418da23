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

static inline char *put_number(char *at, uint64_t number, unsigned base, size_t width, char padding, char after) {
    at = text_put_number(at, number, base, width, padding);
    *at = after;
    return at + 1;
}

static inline char *put_word(char *at, const char *word, size_t width) {
    memset(at, ' ', width + 1);
    size_t length = strnlen(word, CUDASPY_TEXT_MAX);
    *(char *)mempcpy(at, word, length) = ' ';
    return at + max_of(length, width) + 1;
}

static void print_event(const struct event *event, void *data) {
    const struct filter *filter = data;
    if (!passes(filter, event))
        return;
    char line[CUDASPY_TEXT_MAX + 256], *at = put_number(line, event->time_us / 1000000, 10, 5, ' ', '.');
    at = put_number(at, event->time_us % 1000000, 10, 6, '0', ' ');
    at = put_number(at, event->thread, 10, 7, ' ', ' ');
    at = event->device == CUDASPY_NO_DEVICE ? stpcpy(at, " -1 ") : put_number(at, event->device, 10, 3, ' ', ' ');
    at = put_word(put_word(at, event_kind_names[event->kind], 7), event->call, 16);
    at = put_number(at, event->bytes, 10, 12, ' ', ' ');
    at = put_number(stpcpy(at, "0x"), event->address, 16, 12, '0', ' ');
    at = stpcpy(put_number(at, event->result, 10, 6, ' ', ' '), " ");
    fwrite_unlocked(line, 1, (size_t)(at - line), stdout);
    if (event->site)
        fputs_unlocked(event->site->label, stdout);
    if (event->detail)
        printf("%s%s", event->site ? ": " : "", event->detail);
    putchar_unlocked('\n');
    if (filter->stacks && event->stack)
        text_stack(&filter->screen, filter->process, event->stack, "        ", SIZE_MAX);
}

static const char *const *kind_names(void) {
    return event_kind_names;
}

static bool parse_kinds(const char *list, unsigned *kinds) {
    *kinds = list ? 0 : ~0U;
    for (size_t length = 0; list && (length = list_next(&list, length)) > 0;) {
        int kind = command_choice("kind", list, length, event_kind_names);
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
    {[KIND] = {"kind", "LIST", "only these of: alloc, free, failure, reading, rescue, mark, call, census",
               .choices = kind_names},
     [PID] = {"pid", "N", "only this process"},
     [THREAD] = {"thread", "N", "only this thread"},
     [DEVICE] = {"device", "N", "only this GPU"},
     [MIN_SIZE] = {"min-size", "SIZE", "only events of at least this size"},
     [SITE] = {"site", "TEXT", "only sites whose function, file or line contains this"},
     [SINCE] = {"since", "TIME", "only from this time on"},
     [UNTIL] = {"until", "TIME", "only up to this time"},
     [STACKS] = {"stacks", NULL, "print each event's whole stack"}}};
