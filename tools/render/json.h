/* The report as JSON; docs/formats.md lists the members. */
#ifndef RENDER_JSON_H
#define RENDER_JSON_H

#include <json-c/json.h>

#include "diagnose/verdict.h"

json_object *json_report(const struct model *model, const struct verdict *verdict);

/* Prints it with a newline, and frees it. */
void json_print(FILE *out, json_object *value);

/* For building. Each adds to an object under `key`, or to an array if `key` is NULL. */
json_object *json_add(json_object *parent, const char *key, json_object *value);
json_object *json_add_object(json_object *parent, const char *key);
json_object *json_add_array(json_object *parent, const char *key);
/* NULL gives null. */
void json_add_text(json_object *parent, const char *key, const char *text);
void json_add_number(json_object *parent, const char *key, uint64_t number);

/* Parts of the report. */
json_object *json_verdict(const struct verdict *verdict);
json_object *json_notes(const struct model *model, const struct verdict *verdict);
json_object *json_ledger(const struct ledger *ledger);

#endif
