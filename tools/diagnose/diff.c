#include "diagnose/diff.h"

struct entry {
    const char *function; /* all that identifies a site but its line */
    uint64_t position;
    int run;
    const struct site *site;
};

typedef ARRAY(struct entry) entry_list;

static struct entry entry_of(const struct site *site, int run) {
    const struct frame *frame = site->frame;
    if (!frame)
        return (struct entry){site->label, 0, run, site};
    const char *function =
        text_format("%s %s %s %u", site->owner ? site->owner_name : "", frame->function ? frame->function : "",
                    frame->file ? basename(frame->file) : "", (unsigned)site->is_backward);
    return (struct entry){function, frame->file ? frame->line : frame->offset, run, site};
}

static void list_sites(entry_list *entries, const struct model *model, int run, struct difference *whole) {
    ARRAY_EACH (model->processes, process) {
        whole->peak_bytes[run] = max_of(whole->peak_bytes[run], process->usage[DEVICE_MEMORY].peak_bytes);
        whole->live_bytes[run] = max_of(whole->live_bytes[run], process->usage[DEVICE_MEMORY].live_bytes);
        ARRAY_EACH (process->sites, site) {
            if (site->usage.peak_bytes && site_is_shown(site, process->devices[site->device]))
                ARRAY_ADD(*entries, entry_of(site, run));
        }
    }
}

static int by_function(const void *left, const void *right) {
    const struct entry *one = left, *other = right;
    int order = strcmp(one->function, other->function);
    return order ? order : ORDER(one->position, other->position);
}

static int by_growth(const void *left, const void *right) {
    const struct difference *one = left, *other = right;
    int order = ORDER((int64_t)(other->peak_bytes[1] - other->peak_bytes[0]),
                      (int64_t)(one->peak_bytes[1] - one->peak_bytes[0]));
    return order ? order : strcmp(one->label, other->label);
}

/* A function with as many sites in both runs has them paired in order; otherwise only equal lines pair. */
static void pair_function(struct diff *diff, const struct entry *entries, size_t count) {
    size_t *ranks = memory_new(count * sizeof *ranks), *places = memory_new(count * sizeof *places), counts[2] = {0},
           place = 0;
    const struct entry *last[2] = {NULL};
    for (size_t index = 0; index < count; index++) {
        const struct entry *entry = &entries[index];
        counts[entry->run] += !last[entry->run] || last[entry->run]->position != entry->position;
        last[entry->run] = entry;
        ranks[index] = counts[entry->run] - 1;
        places[index] = place += index > 0 && entry->position != entry[-1].position;
    }
    struct difference *changes = memory_new(count * sizeof *changes);
    for (size_t index = 0; index < count; index++) {
        const struct entry *entry = &entries[index];
        struct difference *change = &changes[counts[0] == counts[1] ? ranks[index] : places[index]];
        change->label = entry->run || !change->label ? entry->site->label : change->label;
        change->peak_bytes[entry->run] = max_of(change->peak_bytes[entry->run], entry->site->usage.peak_bytes);
        change->live_bytes[entry->run] = max_of(change->live_bytes[entry->run], entry->site->usage.live_bytes);
    }
    for (const struct difference *change = changes; change < changes + count; change++)
        if (change->peak_bytes[0] != change->peak_bytes[1] || change->live_bytes[0] != change->live_bytes[1])
            ARRAY_ADD(diff->sites, *change);
    memory_free(ranks);
    memory_free(places);
    memory_free(changes);
}

struct diff diff_make(const struct model *before, const struct model *after) {
    struct diff diff = {{"whole process"}};
    entry_list entries = {0};
    list_sites(&entries, before, 0, &diff.whole);
    list_sites(&entries, after, 1, &diff.whole);
    ARRAY_SORT(entries, by_function);
    for (size_t first = 0, end; first < entries.count; first = end) {
        for (end = first;
             end < entries.count && strcmp(entries.items[end].function, entries.items[first].function) == 0;)
            end++;
        pair_function(&diff, entries.items + first, end - first);
    }
    ARRAY_SORT(diff.sites, by_growth);
    return diff;
}
