#include "render/json_build.h"

#include "base/memory.h"

json_object *json_add(json_object *parent, const char *key, json_object *value) {
    if (key)
        json_object_object_add_ex(parent, key, value, JSON_C_OBJECT_ADD_KEY_IS_NEW | JSON_C_OBJECT_KEY_IS_CONSTANT);
    else
        json_object_array_add(parent, value);
    return value;
}

json_object *json_add_object(json_object *parent, const char *key) {
    return json_add(parent, key, memory_required(json_object_new_object()));
}

json_object *json_add_array(json_object *parent, const char *key) {
    return json_add(parent, key, memory_required(json_object_new_array_ext(4)));
}

void json_add_text(json_object *parent, const char *key, const char *text) {
    json_add(parent, key, text ? json_object_new_string(text) : NULL);
}

void json_add_number(json_object *parent, const char *key, uint64_t number) {
    json_add(parent, key, json_object_new_uint64(number));
}

void json_print(FILE *out, json_object *value) {
    fprintf(out, "%s\n", json_object_to_json_string_ext(value, JSON_C_TO_STRING_NOSLASHESCAPE));
    json_object_put(value);
}
