/* Builds and prints JSON, with json-c. */
#ifndef RENDER_JSON_BUILD_H
#define RENDER_JSON_BUILD_H

#include <json-c/json.h>
#include <stdio.h>

/* Prints it with a newline, and frees it. */
void json_print(FILE *out, json_object *value);

/* Each adds to an object under `key`, or to an array if `key` is NULL. */
json_object *json_add(json_object *parent, const char *key, json_object *value);
json_object *json_add_object(json_object *parent, const char *key);
json_object *json_add_array(json_object *parent, const char *key);
/* NULL gives null. */
void json_add_text(json_object *parent, const char *key, const char *text);
void json_add_number(json_object *parent, const char *key, uint64_t number);

#endif
