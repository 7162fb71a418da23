/* NVTX's ranges. Each library has its own copy of NVTX, which loads the one tool that NVTX_INJECTION64_PATH names.
 *
 * Only ranges and their names are taken, and every answer that a program can act on is the one it gets with no tool.
 * Above all there are no domains: XLA, given one, would format a name for each of its operations. The numbers and
 * layouts are those of nvtxDetail/nvtxTypes.h and nvToolsExt.h, which only ever grow. */
#include "common/units.h"
#include "record/options.h"
#include "record/ranges.h"
#include "system/loader.h"

enum { TABLE_OF_CALLBACKS = 1, NO_PUSH_POP_TRACKING = -2 };
enum module { MODULE_CORE = 1, MODULE_DOMAINS = 5 };
enum { MESSAGE_ASCII = 1, MESSAGE_REGISTERED = 3 };

typedef void (*any_function)(void);

struct callbacks {
    size_t bytes;
    int (*get_slots)(enum module module, any_function ***slots, unsigned *count);
};

struct attributes {
    uint16_t version, bytes;
    uint32_t category, color_type, color, payload_type, reserved;
    uint64_t payload;
    int32_t message_type;
    const char *message;
};

EXPORTED int InitializeInjectionNvtx2(const void *(*get_table)(uint32_t id));

/* A registered name's handle is the name itself. */
static const char *name_of(const struct attributes *attributes) {
    if (!attributes || attributes->bytes < sizeof *attributes)
        return NULL;
    bool is_text = attributes->message_type == MESSAGE_ASCII || attributes->message_type == MESSAGE_REGISTERED;
    return is_text ? attributes->message : NULL;
}

static int push(const char *name) {
    ranges_push(name);
    return NO_PUSH_POP_TRACKING;
}

static int push_unnamed(void) {
    return push(NULL);
}

static int push_described(const struct attributes *attributes) {
    return push(name_of(attributes));
}

static int push_in_domain(void *domain, const struct attributes *attributes) {
    (void)domain;
    return push_described(attributes);
}

static int pop(void) {
    ranges_pop();
    return NO_PUSH_POP_TRACKING;
}

static uint64_t start_described(const struct attributes *attributes) {
    return ranges_start(name_of(attributes));
}

static uint64_t start_in_domain(void *domain, const struct attributes *attributes) {
    (void)domain;
    return start_described(attributes);
}

static void end_in_domain(void *domain, uint64_t id) {
    (void)domain;
    ranges_end(id);
}

static const char *register_name(void *domain, const char *name) {
    (void)domain;
    return ranges_keep_name(name);
}

static const struct {
    enum module module;
    unsigned slot;
    any_function function;
} rows[] = {
    {MODULE_CORE, 4, (any_function)start_described},    /* nvtxRangeStartEx */
    {MODULE_CORE, 5, (any_function)ranges_start},       /* nvtxRangeStartA */
    {MODULE_CORE, 7, (any_function)ranges_end},         /* nvtxRangeEnd */
    {MODULE_CORE, 8, (any_function)push_described},     /* nvtxRangePushEx */
    {MODULE_CORE, 9, (any_function)push},               /* nvtxRangePushA */
    {MODULE_CORE, 10, (any_function)push_unnamed},      /* nvtxRangePushW */
    {MODULE_CORE, 11, (any_function)pop},               /* nvtxRangePop */
    {MODULE_DOMAINS, 2, (any_function)start_in_domain}, /* nvtxDomainRangeStartEx */
    {MODULE_DOMAINS, 3, (any_function)end_in_domain},   /* nvtxDomainRangeEnd */
    {MODULE_DOMAINS, 4, (any_function)push_in_domain},  /* nvtxDomainRangePushEx */
    {MODULE_DOMAINS, 5, (any_function)pop},             /* nvtxDomainRangePop */
    {MODULE_DOMAINS, 10, (any_function)register_name},  /* nvtxDomainRegisterStringA */
};

/* After 0, NVTX makes all its calls do nothing. */
int InitializeInjectionNvtx2(const void *(*get_table)(uint32_t id)) {
    const struct callbacks *callbacks = get_table(TABLE_OF_CALLBACKS);
    if (!callbacks || callbacks->bytes < sizeof *callbacks)
        return 0;
    if (loader_is_second_copy() || !options_peek(offsetof(struct options, adapters)))
        return 0;
    for (size_t index = 0; index < COUNT_OF(rows); index++) {
        any_function **slots = NULL;
        unsigned count = 0;
        if (callbacks->get_slots(rows[index].module, &slots, &count) && rows[index].slot < count &&
            slots[rows[index].slot])
            *slots[rows[index].slot] = rows[index].function;
    }
    return 1;
}
