#include "symbols/symbols.h"

#include <json-c/json.h>

#include "symbols/elf.h"
#include "symbols/roles.h"

static struct module *module_named(struct symbols *symbols, const char *identity) {
    struct module *module;
    HASH_FIND_STR(symbols->modules, identity, module);
    if (!module) {
        module = NEW(struct module);
        module->identity = identity;
        HASH_ADD_KEYPTR(hh, symbols->modules, identity, (unsigned)strlen(identity), module);
    }
    return module;
}

static void set_path(struct module *module, const char *path) {
    module->path = path;
    module->name = basename(path);
}

struct module *symbols_module(struct symbols *symbols, const struct cudaspy_module *record) {
    const char *path = text_clean(record->path), *build_id = text_clean(record->build_id);
    struct module *module = module_named(symbols, *build_id ? text_format("%s %s", build_id, path)
                                                            : text_format("%" PRIu64 " %s", record->modified_ns, path));
    if (!module->raw_path) {
        set_path(module, path);
        module->raw_path = text_format("%.*s", (int)record->path.length, record->path.data);
        module->build_id = build_id;
        module->file_bytes = record->file_bytes;
        module->modified_ns = record->modified_ns;
    }
    return module;
}

/* Gives a location that has no name one frame, and each frame its place and role. */
static void finish(const struct module *module, struct location *location) {
    if (location->frames.count == 0)
        ARRAY_ADD(location->frames, (struct frame){0});
    ARRAY_EACH (location->frames, frame) {
        frame->module = module;
        frame->offset = location->offset;
        roles_assign(frame, location->function_bytes, frame != ARRAY_LAST(location->frames));
    }
}

struct location *symbols_location(struct module *module, uint64_t offset) {
    struct location *location = NULL;
    if (module)
        HASH_FIND(hh, module->locations, &offset, sizeof offset, location);
    if (location)
        return location;
    location = NEW(struct location);
    location->offset = offset;
    if (!module) {
        finish(NULL, location);
        return location;
    }
    HASH_ADD(hh, module->locations, offset, sizeof offset, location);
    ARRAY_ADD(module->unresolved, location);
    return location;
}

struct location *symbols_source_location(const struct cudaspy_source_frame *record) {
    struct location *location = NEW(struct location);
    ARRAY_ADD(location->frames, (struct frame){text_clean(record->function), text_clean(record->file),
                                               (unsigned)record->line, .is_python = true});
    finish(NULL, location);
    return location;
}

void symbols_resolve(struct symbols *symbols) {
    for (struct module *module = symbols->modules; module; module = module->hh.next) {
        if (module->unresolved.count > 0 && !module->problem)
            module->problem = elf_resolve(module);
        ARRAY_EACH (module->unresolved, location)
            finish(module, *location);
        module->unresolved.count = 0;
    }
}

static json_object *string_or_null(const char *text) {
    return text ? json_object_new_string(text) : NULL;
}

/* [[identity, path, problem, [[offset, function bytes, function, file, line, function, file, line, ...], ...]], ...] */
const char *symbols_export(const struct symbols *symbols) {
    json_object *modules = json_object_new_array();
    for (const struct module *module = symbols->modules; module; module = module->hh.next) {
        json_object *entry = json_object_new_array(), *locations = json_object_new_array();
        json_object_array_add(entry, string_or_null(module->identity));
        json_object_array_add(entry, string_or_null(module->path));
        json_object_array_add(entry, string_or_null(module->problem));
        json_object_array_add(entry, locations);
        json_object_array_add(modules, entry);
        for (const struct location *location = module->locations; location; location = location->hh.next) {
            json_object *fields = json_object_new_array();
            json_object_array_add(fields, json_object_new_uint64(location->offset));
            json_object_array_add(fields, json_object_new_uint64(location->function_bytes));
            ARRAY_EACH (location->frames, frame) {
                json_object_array_add(fields, string_or_null(frame->function));
                json_object_array_add(fields, string_or_null(frame->file));
                json_object_array_add(fields, json_object_new_uint64(frame->line));
            }
            json_object_array_add(locations, fields);
        }
    }
    const char *text = text_format("%s", json_object_to_json_string_ext(modules, JSON_C_TO_STRING_PLAIN));
    json_object_put(modules);
    return text;
}

static size_t length_of(json_object *array) {
    return json_object_is_type(array, json_type_array) ? json_object_array_length(array) : 0;
}

static json_object *item(json_object *array, size_t index) {
    return index < length_of(array) ? json_object_array_get_idx(array, index) : NULL;
}

static const char *text_item(json_object *array, size_t index) {
    return item(array, index) ? CLEAN(json_object_get_string(item(array, index))) : NULL;
}

static void import_location(struct module *module, json_object *fields) {
    struct location *location = symbols_location(module, json_object_get_uint64(item(fields, 0)));
    if (location->frames.count > 0)
        return;
    location->function_bytes = json_object_get_uint64(item(fields, 1));
    for (size_t at = 2; at + 2 < length_of(fields) && location->frames.count < INLINE_DEPTH_MAX; at += 3)
        ARRAY_ADD(location->frames, (struct frame){text_item(fields, at), text_item(fields, at + 1),
                                                   (unsigned)json_object_get_uint64(item(fields, at + 2))});
    finish(module, location);
}

void symbols_import(struct symbols *symbols, const char *text) {
    json_object *modules = json_tokener_parse(text);
    for (size_t index = 0; index < length_of(modules); index++) {
        json_object *entry = item(modules, index);
        if (!item(entry, 0) || !item(entry, 1))
            continue;
        struct module *module = module_named(symbols, text_item(entry, 0));
        set_path(module, text_item(entry, 1));
        module->problem = text_item(entry, 2);
        for (size_t at = 0; at < length_of(item(entry, 3)); at++)
            import_location(module, item(item(entry, 3), at));
        module->unresolved.count = 0;
    }
    json_object_put(modules);
}

void symbols_release(struct symbols *symbols) {
    for (struct module *module = symbols->modules; module; module = module->hh.next)
        HASH_CLEAR(hh, module->locations);
    HASH_CLEAR(hh, symbols->modules);
}

/* A long name loses its template arguments. */
static char *short_name(const char *function) {
    enum { LONG_NAME_BYTES = 48 };
    char *name = text_format("%s", function), *out = name;
    if (strlen(name) <= LONG_NAME_BYTES || strstr(name, "operator<") || strstr(name, "operator>") || strstr(name, "->"))
        return name;
    int depth = 0;
    for (const char *at = function; *at; at++) {
        depth -= *at == '>' && depth > 0;
        if (depth == 0)
            *out++ = *at;
        depth += *at == '<';
    }
    *out = '\0';
    return name;
}

static char *place_text(const struct frame *frame) {
    if (frame->file)
        return text_format("%s:%u", basename(frame->file), frame->line);
    if (frame->module)
        return text_format("%s+0x%" PRIx64, frame->module->name, frame->offset);
    return text_format("0x%" PRIx64, frame->offset);
}

const char *frame_label(const struct frame *frame) {
    char *place = place_text(frame);
    if (!frame->function)
        return place;
    char *name = short_name(frame->function);
    const char *label = text_format("%s (%s)", name, place);
    memory_free(name);
    memory_free(place);
    return label;
}
