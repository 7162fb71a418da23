/* Builds the data that the page's scripts read. tools/render/page/types.d.ts describes it, member by member. */
#ifndef RENDER_HTML_PAGE_H
#define RENDER_HTML_PAGE_H

#include "diagnose/verdict.h"
#include "render/json_build.h"

typedef ARRAY(int64_t) number_list;

/* What all the views share: texts and stack frames, each stored once and referred to by number. */
struct page {
    const struct model *model;
    const struct verdict *verdict;
    json_object *names;
    number_list frames;
    struct table name_numbers, frame_numbers;
};

/* One GPU of one process. A *trace* is one stack of one site. */
struct view {
    struct page *page;
    const struct process *process;
    const struct device *device;
    size_t limit_divisor;   /* how many views share the limits that keep the file small */
    unsigned *site_numbers; /* by the process's site; see view_site */
    number_list traces;
    struct table trace_numbers;
};

/* 0 for NULL. */
int64_t page_name(struct page *page, const char *text);

/* The number of the stack's innermost frame; 0 if it has none. */
int64_t page_stack(struct page *page, const struct process *process, unsigned stack);

/* Adds the numbers as one array, at a fraction of the cost of an object for each, and empties the list. */
void page_add_numbers(json_object *parent, const char *key, number_list *numbers);

void numbers_append(number_list *list, const int64_t *numbers, size_t count);
#define NUMBERS_ADD(list, ...) numbers_append(&(list), (int64_t[]){__VA_ARGS__}, COUNT_OF(((int64_t[]){__VA_ARGS__})))

/* The site's place in the view's list, or -1. Those that are too small to be listed share the last. */
static inline int64_t view_site(const struct view *view, const struct site *site) {
    return (int64_t)view->site_numbers[site - view->process->sites.items] - 1;
}

/* For a site that has a place. Once the view has reached its limit of stacks, a site's further ones share a trace. */
int64_t view_trace(struct view *view, const struct site *site, unsigned stack);

/* For a table that gave out such numbers. */
void numbering_release(struct table *numbers);

/* Sums bytes and blocks by trace. It starts zeroed. */
struct tally {
    struct table places;
    number_list numbers;
};

void tally_add(struct tally *tally, struct view *view, unsigned origin, uint64_t bytes, uint64_t blocks);
void tally_finish(struct tally *tally, json_object *parent, const char *key);

void page_add_findings(struct page *page, json_object *data);
void page_add_view(struct page *page, json_object *object, const struct process *process, const struct device *device,
                   size_t limit_divisor);
void view_add_moments(struct view *view, json_object *object);

#endif
