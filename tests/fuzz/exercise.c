#include "fuzz/exercise.h"

#include "diagnose/diff.h"
#include "model/events.h"
#include "render/exports/export.h"
#include "render/html.h"
#include "render/json.h"
#include "render/text.h"

#define RUN_EXPORT(name, writer, depth, binary) writer(&export);

static void count_event(const struct event *event, void *count) {
    *(size_t *)count += strlen(event->call);
}

/* Nothing that is printed for a terminal may hold a control character. */
static void print_text(const struct model *model, const struct verdict *verdict) {
    char *text;
    size_t length;
    struct screen screen = {open_memstream(&text, &length), false};
    text_report(&screen, model, verdict);
    fclose(screen.out);
    for (size_t at = 0; at < length; at++)
        if (((unsigned char)text[at] < ' ' && text[at] != '\n') || text[at] == 0x7f)
            abort();
    free(text);
}

bool exercise_log(const void *bytes, size_t length) {
    struct found_logs found = {0};
    struct log log = {"fuzz", memfd_create("log", 0)};
    if (write(log.descriptor, bytes, length) != (ssize_t)length || log_check(&log, length)) {
        close(log.descriptor);
        memory_free_all();
        return false;
    }
    ARRAY_ADD(found.logs, log);
    /* The detailed model costs many times more, so most inputs go without. */
    bool detailed = length % 4 == 0;
    struct model *model = model_build(&found, detailed ? MODEL_MOMENTS : MODEL_SUMMARY);
    struct verdict verdict = verdict_reach(model);
    struct export export = {fopen("/dev/null", "w"), model, (enum instant)(length % 3)};
    print_text(model, &verdict);
    json_print(export.out, json_report(model, &verdict));
    if (detailed) {
        html_report(export.out, model, &verdict);
        EXPORTS(RUN_EXPORT)
    }
    events_visit(model->processes.items, count_event, &(size_t){0});
    diff_make(model, model);
    fclose(export.out);
    model_release(model);
    memory_free_all();
    return true;
}
