#include "diagnose/part_names.h"

#include <ctype.h>

#include "model/parts.h"
#include "model/sites.h"

static const char *name_of(const struct group *part) {
    return part->named ? part->named->name : "";
}

/* Whether the variable that keeps it says more than its role does. */
static bool goes_by_name(const struct group *part) {
    bool is_passing = part->role == CUDASPY_SAVED_FOR_BACKWARD || part->role == CUDASPY_TEMPORARY;
    return *name_of(part) && (part->role == CUDASPY_HELD || (is_passing && part->series.shape == SHAPE_GROWING));
}

static const char *purpose_label(const struct group *part, const char *role_label) {
    if (part->topic)
        return part->topic;
    return part->named ? text_format("%s (%s)", role_label, part->named->element) : role_label;
}

static const char *purpose_detail(const struct group *part) {
    const char *item_noun = part->site->purpose->item_noun;
    if (item_noun && part->named && part->blocks == 1)
        return text_count(part->named->items, item_noun);
    return text_count(part->blocks, site_noun(part->site));
}

const char *part_label(const struct group *part) {
    static const char *const roles[CUDASPY_ROLE_COUNT] = {[CUDASPY_WEIGHTS] = "weights",
                                                          [CUDASPY_GRADIENTS] = "gradients",
                                                          [CUDASPY_OPTIMIZER_STATE] = "optimizer state",
                                                          [CUDASPY_SAVED_FOR_BACKWARD] = "saved for backward",
                                                          [CUDASPY_KV_CACHE] = "KV cache",
                                                          [CUDASPY_TEMPORARY] = "temporaries",
                                                          [CUDASPY_GARBAGE] = "garbage"};
    const char *label = roles[part->role] ? roles[part->role] : part->site->label;
    if (part->site->purpose)
        return purpose_label(part, label);
    if (part->topic == topic_checkpoint || (part->topic == topic_loss && part->role == CUDASPY_TEMPORARY))
        return part->topic;
    if (goes_by_name(part))
        return part->role == CUDASPY_SAVED_FOR_BACKWARD ? text_format("graphs of %s", name_of(part)) : name_of(part);
    if (part->role == CUDASPY_WEIGHTS && part->named)
        return text_format("weights (%s%s)", part->named->element,
                           part->named->flags & CUDASPY_NAMED_FROZEN ? ", frozen" : "");
    if (part->role == CUDASPY_GARBAGE && *name_of(part))
        return text_format("garbage: %s", name_of(part));
    return part->topic ? text_format("%s: %s", label, part->topic) : label;
}

/* "model.layers.0-20", if the layers are numbered children of one container. */
static const char *layers_text(const struct moment *moment) {
    const char *first = NULL, *last = NULL;
    ARRAY_EACH (moment->layers, layer) {
        const char *dot = strrchr(layer->name, '.');
        size_t stem = dot ? (size_t)(dot + 1 - layer->name) : 0;
        if (!layer->saved_bytes || !isdigit((unsigned char)layer->name[stem]))
            continue;
        if (first && strncmp(first, layer->name, stem) != 0)
            return NULL;
        first = first ? first : layer->name;
        last = layer->name + stem;
    }
    bool says_something = first && strchr(first, '.') && strcmp(strrchr(first, '.') + 1, last) != 0;
    return says_something ? text_format("%s-%s", first, last) : NULL;
}

const char *part_detail(const struct moment *moment, const struct group *part) {
    const char *name = name_of(part);
    if (part->site->purpose)
        return purpose_detail(part);
    if (!part->role || (part->role == CUDASPY_HELD && !*name))
        return text_count(part->blocks, site_noun(part->site));
    if (part->role == CUDASPY_WEIGHTS && *name)
        return text_format("%.*s", (int)strcspn(name, ".["), name);
    bool is_layers = part->role == CUDASPY_SAVED_FOR_BACKWARD && !part->topic && !goes_by_name(part);
    if (is_layers && layers_text(moment))
        return layers_text(moment);
    if (part->role == CUDASPY_TEMPORARY && part->named && part->named->bytes > part->bytes / 2)
        return part->named->shape;
    return part->site->frame ? site_place(part->site) : text_count(part->blocks, site_noun(part->site));
}
