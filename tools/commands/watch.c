#include "commands/command.h"
#include "common/proc.h"
#include "render/text.h"

enum { INTERVAL, ONCE };
enum { SITES_SHOWN = 5, PROCESSES_WITH_SITES = 4, IDLE_FACTOR = 4 };

static void print_device(const struct screen *screen, const struct process *process, const struct device *device,
                         size_t sites) {
    const struct usage *usage = &device->usage[DEVICE_MEMORY];
    const struct moment *now = &device->end;
    screen_print(screen, process->failure_count ? YELLOW : PLAIN, "%8" PRIu64 " %s %3u %s %9s %9s %9s %8" PRIu64 "\n",
                 process->pid, screen_fit(process_name(process), 16), device->number,
                 screen_bar(usage->live_bytes, device->total_bytes, 10), SIZE_TEXT(usage->live_bytes),
                 SIZE_TEXT(usage->peak_bytes), now->free_bytes == UNKNOWN_BYTES ? "?" : SIZE_TEXT(now->free_bytes),
                 process->failure_count);
    ARRAY_EACH (now->by_site, group)
        if (group_is_shown(now, group) && sites > 0 && sites--)
            screen_print(screen, DIM, "  %s %9s  %s%s\n", screen_fit(group->site->label, 37), SIZE_TEXT(group->bytes),
                         text_count(group->blocks, "block"), group->series.shape == SHAPE_GROWING ? ", growing" : "");
}

static void print_frame(const struct model *model, bool redraws) {
    struct screen screen = screen_on(stdout);
    if (redraws)
        fputs("\033[H\033[J", stdout);
    if (model->processes.count == 0) {
        puts("No recorded program is running. Start one with: cudaspy run -- ./app");
        return;
    }
    screen_print(&screen, BOLD, "%8s %-16s %3s %-10s %9s %9s %9s %8s\n", "pid", "program", "gpu", "", "live", "peak",
                 "free", "failures");
    ARRAY_EACH (model->processes, process)
        EACH_DEVICE (process, device)
            print_device(&screen, process, device, model->processes.count <= PROCESSES_WITH_SITES ? SITES_SHOWN : 0);
}

static void keep_running(log_list *logs) {
    size_t kept = 0;
    ARRAY_EACH (*logs, log)
        if (log->running)
            logs->items[kept++] = *log;
        else
            log_close(log);
    logs->count = kept;
}

static int run(const struct arguments *arguments) {
    uint64_t interval_us = 1000000;
    if (!command_time("interval", arguments->values[INTERVAL], &interval_us))
        return EXIT_BAD_INPUT;
    /* Everything else is made anew for each frame; names are the costly part, and do not change. */
    char *symbols = NULL;
    for (struct found_logs found; logs_find(&found, arguments->operands, arguments->operand_count, EVERY_RUN);) {
        uint64_t start_us = clock_us(CLOCK_MONOTONIC);
        keep_running(&found.logs);
        if (symbols)
            ARRAY_ADD(found.packed_symbols, symbols);
        struct model *model = model_build(&found, MODEL_SUMMARY);
        print_frame(model, !arguments->values[ONCE] && isatty(STDOUT_FILENO));
        free(symbols);
        symbols = arguments->values[ONCE] || fflush(stdout) != 0
                      ? NULL
                      : memory_required(strdup(symbols_export(&model->symbols)));
        model_release(model);
        if (!symbols)
            return 0;
        memory_free_all();
        /* Pause for longer if the log is slow to read, so that watching takes little of the processor. */
        uint64_t pause_us = max_of(max_of(interval_us, 50000), IDLE_FACTOR * (clock_us(CLOCK_MONOTONIC) - start_us));
        nanosleep(&(struct timespec){(time_t)(pause_us / 1000000), (long)(pause_us % 1000000 * 1000)}, NULL);
    }
    free(symbols);
    return EXIT_BAD_INPUT;
}

const struct command watch_command = {"watch",
                                      "[PATH...]",
                                      "Show running programs' GPU memory, as top does",
                                      "It reads their logs and does not touch the GPU. Ctrl-C ends it.",
                                      run,
                                      {[INTERVAL] = {"interval", "TIME", "between frames (default: 1s)"},
                                       [ONCE] = {"once", NULL, "print one frame and exit"}}};
