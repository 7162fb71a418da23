/* The page is render/page/ with the run's data as JSON. Its scripts put all text into the page as text nodes. */
#include "render/html.h"

#include "render/html/page.h"

#define EMBED(name, path)                                                                                     \
    __asm__(".pushsection .rodata\n" #name ": .incbin \"tools/render/page/" path "\"\n.byte 0\n.popsection"); \
    extern const char name[] __attribute__((visibility("hidden")));

/* The scripts in render/page/. Each imports another as "#page/NAME". */
/* clang-format off */
#define MODULES(X) \
    X(axis) X(blocks) X(colours) X(controls) X(curve) X(data) X(details) X(dom) X(flame) X(format) X(frames) X(ledger) \
    X(main) X(map) X(markers) X(panel) X(pictures) X(selection) X(sites) X(stack) X(swap) X(theme) \
    X(timeline) X(verdict)
/* clang-format on */
#define EMBED_MODULE(name) EMBED(page_module_##name, #name ".js")

EMBED(page_markup, "page.html")
EMBED(page_style, "page.css")
EMBED(page_chart_licence, "uplot/LICENSE")
EMBED(page_chart_style, "uplot/uPlot.min.css")
EMBED(page_chart_script, "uplot/uPlot.iife.min.js")
MODULES(EMBED_MODULE)

static bool is_failing(const struct verdict *verdict, const struct device *device) {
    return verdict->failure && verdict->failure->moment.device == device;
}

/* How much a reader wants to see this one first: the culprit's memory, then the failure, then the fullest GPU. */
static uint64_t interest(const struct verdict *verdict, const struct process *process, const struct device *device) {
    const struct finding *lead = &verdict->lead;
    if (lead->site && lead->process == process && lead->site->device == device->number && lead->site->usage.peak_bytes)
        return UINT64_MAX;
    return is_failing(verdict, device) ? UINT64_MAX - 1 : device->usage[DEVICE_MEMORY].peak_bytes;
}

static void add_views(struct page *page, json_object *data) {
    const struct verdict *verdict = page->verdict;
    const struct device *first = NULL;
    uint64_t count = 0, most_interest = 0;
    ARRAY_EACH (page->model->processes, process)
        EACH_DEVICE (process, device) {
            count++;
            if (first && interest(verdict, process, device) <= most_interest)
                continue;
            first = device;
            most_interest = interest(verdict, process, device);
        }
    json_object *views = json_add_array(data, "views");
    ARRAY_EACH (page->model->processes, process)
        EACH_DEVICE (process, device) {
            if (device == first)
                json_add_number(data, "first_view", json_object_array_length(views));
            if (is_failing(verdict, device))
                json_add_number(data, "failing_view", json_object_array_length(views));
            size_t limit_divisor = device == first || is_failing(verdict, device) ? 1 : count;
            page_add_view(page, json_add_object(views, NULL), process, device, limit_divisor);
        }
}

static void print_data(FILE *out, const struct model *model, const struct verdict *verdict) {
    json_object *data = json_object_new_object();
    struct page page = {model, verdict, json_add_array(data, "names")};
    json_add_text(page.names, NULL, "");
    page_add_findings(&page, data);
    add_views(&page, data);
    page_add_numbers(data, "frames", &page.frames);
    numbering_release(&page.name_numbers);
    numbering_release(&page.frame_numbers);
    fputs("<script id=\"data\" type=\"application/json\">", out);
    /* With no '<' in it, no name can end the element. */
    for (const char *at = json_object_to_json_string_ext(data, JSON_C_TO_STRING_NOSLASHESCAPE); *at; at++)
        if (*at == '<')
            fputs("\\u003c", out);
        else
            putc_unlocked(*at, out);
    fputs("</script>\n", out);
    json_object_put(data);
}

/* As a member of an import map, which lets modules live in one file with no bundler. */
static void print_module(FILE *out, const char *name, const char *source, bool is_first) {
    fprintf(out, "%s\n\"#page/%s\": \"data:text/javascript;charset=utf-8,", is_first ? "" : ",", name);
    for (const unsigned char *at = (const unsigned char *)source; *at; at++)
        if (*at < ' ' || *at > '~' || strchr("\"#%<\\", *at))
            fprintf(out, "%%%02X", *at);
        else
            putc_unlocked(*at, out);
    fputc('"', out);
}

void html_report(FILE *out, const struct model *model, const struct verdict *verdict) {
#define MODULE_ROW(name) {#name, page_module_##name},
    static const char *const modules[][2] = {MODULES(MODULE_ROW)};
    fprintf(out, "%s<style>\n%s\n%s</style>\n", page_markup, page_chart_style, page_style);
    print_data(out, model, verdict);
    fprintf(out, "<script>\n/* uPlot\n%s */\n%s</script>\n", page_chart_licence, page_chart_script);
    fputs("<script type=\"importmap\">{\"imports\": {", out);
    for (size_t index = 0; index < COUNT_OF(modules); index++)
        print_module(out, modules[index][0], modules[index][1], index == 0);
    fputs("}}</script>\n<script type=\"module\">import '#page/main';</script>\n", out);
}
