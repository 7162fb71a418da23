#include "model/moment.h"

const struct group *moment_site_group(const struct moment *moment, const struct site *site) {
    ARRAY_EACH (moment->by_site, group)
        if (group->site == site)
            return group;
    return NULL;
}

const struct group *moment_origin_group(const struct moment *moment, unsigned origin) {
    ARRAY_EACH (moment->by_origin, group)
        if (group->origin == origin)
            return group;
    return NULL;
}

uint64_t moment_role_bytes(const struct moment *moment, enum cudaspy_role role) {
    uint64_t bytes = 0;
    ARRAY_EACH (moment->parts, part)
        bytes += part->role == role ? part->bytes : 0;
    return bytes;
}
