#include "model/sites.h"

#include "common/hash.h"
#include "model/stack.h"
#include "symbols/frameworks.h"

/* How a frame that calls CUDA directly is used. */
struct usage_of_frame {
    uint64_t key;
    const struct frame *first_caller;
    uint64_t first_bytes;
    bool has_several_callers, sizes_differ_by_caller;
    /* For code with no names: how many inner frames all its stacks share. */
    unsigned first_stack, shared_depth;
    bool diverges;
};

/* A function that is named like an allocator. If it allocates on several lines for one caller, it is really setting
 * up an object. */
struct allocator_use {
    uint64_t key, first_line, first_caller;
    bool has_several_lines, has_several_callers;
};

struct frame_uses {
    struct table frames, wrappers;
};

struct numbered_site {
    uint64_t key;
    unsigned number;
};

/* The innermost frame of the best role from here outwards; leaves the walk just past it. */
static const struct frame *best_frame(struct stack_walk *walk) {
    const struct frame *best = NULL;
    struct stack_walk scan = *walk;
    bool after_stub = false;
    for (const struct frame *frame; (!best || best->role != ROLE_USER) && (frame = stack_next(&scan)) != NULL;) {
        /* A framework's Python frames are more useful than its C++ ones. */
        bool better =
            !best || frame->role < best->role || (frame->role == best->role && frame->is_python && !best->is_python);
        if (better && !after_stub) {
            best = frame;
            *walk = scan;
        }
        after_stub = frame->traits & TRAIT_LAUNCH_STUB;
    }
    return best;
}

static uint64_t frame_key(const struct frame *frame) {
    if (!frame)
        return 1;
    if (!frame->file)
        return hash_mix((uintptr_t)frame->module, frame->offset) | 1;
    uint64_t hash = hash_bytes(frame->line, frame->file, strlen(frame->file));
    return (frame->function ? hash_bytes(hash, frame->function, strlen(frame->function)) : hash) | 1;
}

static void compare_unnamed(const struct process *process, struct usage_of_frame *usage, unsigned stack) {
    if (!usage->first_stack)
        usage->first_stack = stack;
    struct stack_walk one = stack_walk(process, usage->first_stack), other = stack_walk(process, stack);
    unsigned depth = 0;
    const struct frame *frame;
    while ((frame = stack_next(&one)) != NULL && frame == stack_next(&other))
        depth++;
    if (frame && (!usage->diverges || depth < usage->shared_depth))
        usage->shared_depth = depth;
    usage->diverges |= frame != NULL;
}

/* A constructor that only an allocator calls is a part of it. `walk` stands just past the frame. */
static bool is_named_wrapper(const struct frame *frame, struct stack_walk walk) {
    const struct frame *caller = frame->traits & TRAIT_CONSTRUCTOR ? best_frame(&walk) : frame;
    return frame->traits & TRAIT_ALLOCATOR_NAME || (caller && caller->traits & TRAIT_ALLOCATOR_NAME);
}

/* The size of a Python function is not known, but a constructor that calls the driver itself is a buffer's. */
static bool is_thin(const struct process *process, const struct origin *origin, const struct frame *frame) {
    if (!frame->is_python || !(frame->traits & TRAIT_CONSTRUCTOR) || origin->memory == TENSOR_MEMORY)
        return frame->traits & TRAIT_THIN;
    struct stack_walk walk = stack_walk(process, origin->stack);
    const struct frame *inner;
    while ((inner = stack_next(&walk)) != frame && inner->role == ROLE_SYSTEM)
        continue;
    return inner == frame;
}

static uint64_t function_key(const struct frame *frame) {
    return hash_bytes((uintptr_t)frame->module, frame->function, strlen(frame->function)) | 1;
}

static void study_allocator(const struct frame *frame, struct stack_walk walk, struct table *wrappers) {
    struct allocator_use *use = TABLE_PUT(wrappers, struct allocator_use, function_key(frame));
    uint64_t line = frame_key(frame), caller = frame_key(best_frame(&walk));
    if (!use->first_line)
        *use = (struct allocator_use){use->key, line, caller};
    use->has_several_lines |= line != use->first_line;
    use->has_several_callers |= caller != use->first_caller;
}

static bool sets_up_an_object(const struct frame *frame, const struct table *wrappers) {
    const struct allocator_use *use =
        frame->function ? TABLE_FIND(wrappers, struct allocator_use, function_key(frame)) : NULL;
    return use && use->has_several_lines && !use->has_several_callers;
}

static void study(const struct process *process, const struct origin *origin, struct frame_uses *uses) {
    struct stack_walk walk = stack_walk(process, origin->stack);
    const struct frame *frame = best_frame(&walk);
    if (frame && origin->has_size && frame->traits & TRAIT_ALLOCATOR_NAME)
        study_allocator(frame, walk, &uses->wrappers);
    if (!frame || !origin->has_size || (frame->function && !is_thin(process, origin, frame)))
        return;
    struct usage_of_frame *usage = TABLE_PUT(&uses->frames, struct usage_of_frame, frame_key(frame));
    if (!frame->function)
        compare_unnamed(process, usage, origin->stack);
    const struct frame *caller = frame->function ? best_frame(&walk) : stack_next(&walk);
    if (!usage->first_caller) {
        usage->first_caller = caller;
        usage->first_bytes = origin->first_bytes;
    }
    bool is_another = frame_key(caller) != frame_key(usage->first_caller);
    usage->has_several_callers |= is_another;
    usage->sizes_differ_by_caller |= is_another && origin->first_bytes != usage->first_bytes;
}

/* Named like an allocator, or small and allocating on behalf of several callers. */
static bool is_wrapper(const struct frame *frame, struct stack_walk walk, const struct frame_uses *uses) {
    const struct usage_of_frame *usage = TABLE_FIND(&uses->frames, struct usage_of_frame, frame_key(frame));
    if (sets_up_an_object(frame, &uses->wrappers))
        return false;
    return is_named_wrapper(frame, walk) ||
           (usage && (frame->traits & TRAIT_CONSTRUCTOR ? usage->has_several_callers
                                                        : frame->traits & TRAIT_THIN && usage->sizes_differ_by_caller));
}

static const struct frame *naming_frame(const struct process *process, unsigned stack, const struct frame_uses *uses) {
    struct stack_walk walk = stack_walk(process, stack);
    const struct frame *frame = best_frame(&walk);
    const struct usage_of_frame *usage =
        frame && !frame->function ? TABLE_FIND(&uses->frames, struct usage_of_frame, frame_key(frame)) : NULL;
    if (usage && usage->diverges) {
        /* In a stripped program the runtime's frames look like the user's, but all stacks share them. */
        walk = stack_walk(process, stack);
        for (unsigned depth = 0; depth < usage->shared_depth; depth++)
            stack_next(&walk);
        const struct frame *first_own = stack_next(&walk);
        return first_own && first_own->role == frame->role ? first_own : frame;
    }
    for (const struct frame *caller;
         frame && is_wrapper(frame, walk, uses) && (caller = best_frame(&walk)) && caller->role <= frame->role;)
        frame = caller;
    return frame;
}

/* The operation's name in "torch::autograd::generated::MmBackward0::apply". */
static const char *backward_label(const struct process *process, unsigned stack) {
    struct stack_walk walk = stack_walk(process, stack);
    for (const struct frame *frame; (frame = stack_next(&walk)) != NULL;)
        if (frame->function && text_starts(frame->function, "torch::autograd::generated::") &&
            strstr(frame->function, "::apply")) {
            const char *name = frame->function + strlen("torch::autograd::generated::");
            return text_format("backward pass (%.*s)", (int)strcspn(name, ":"), name);
        }
    return "backward pass";
}

/* An allocator that an adapter has recorded overrides the one guessed from the stack. */
static void assign_allocator(struct site *site, const struct origin *origin) {
    if (origin->allocator)
        site->allocator = origin->allocator;
    if (origin->allocator && origin->memory != TENSOR_MEMORY) {
        site->owner = OWNER_ALLOCATOR;
        site->owner_name = allocators[origin->allocator].name;
    }
    if (site_is_unpooled(site)) {
        site->owner = OWNER_NONE;
        site->owner_name = NULL;
        return;
    }
    bool is_pools = origin->allocator || !allocator_is(site->allocator, ALLOCATOR_MARKS_SEGMENTS);
    site->is_segment = site->allocator && is_pools && origin->memory == DEVICE_MEMORY && !site->is_managed;
}

static const struct purpose *purpose_of(const struct process *process, unsigned stack) {
    struct stack_walk walk = stack_walk(process, stack);
    for (const struct frame *frame; (frame = stack_next(&walk)) != NULL;)
        if (frame->purpose)
            return frame->purpose;
    return NULL;
}

/* A graph runs on its framework's threads, where the operation is all that its user would know. */
static void name_by_operation(const struct process *process, struct site *site) {
    struct stack_walk walk = stack_walk(process, site->stack);
    for (const struct frame *frame; !site->label && (frame = stack_next(&walk)) != NULL;)
        site->label = frameworks_operation(frame);
    if (site->label)
        site->frame = NULL;
}

static struct site describe(const struct process *process, const struct origin *origin, const struct frame_uses *uses) {
    struct site site = {.frame = naming_frame(process, origin->stack, uses),
                        .memory = origin->memory,
                        .device = origin->device,
                        .stack = origin->stack,
                        .is_managed = origin->kind == CUDASPY_KIND_MANAGED,
                        .is_backward = origin->activity == ACTIVITY_BACKWARD};
    struct stack_walk walk = stack_walk(process, origin->stack);
    bool inside_site = true;
    for (const struct frame *frame; (frame = stack_next(&walk)) != NULL;) {
        inside_site &= frame != site.frame || frame->role != ROLE_USER;
        if (inside_site && !site.owner && origin->memory != TENSOR_MEMORY) {
            site.owner = frame->owner;
            site.owner_name = frame->owner_name;
            site.allocator = frame->allocator;
        }
        if (!inside_site || site.owner)
            break;
    }
    assign_allocator(&site, origin);
    if (site_is_unpooled(&site) && origin->memory == DEVICE_MEMORY)
        site.purpose = purpose_of(process, origin->stack);
    if (site.purpose)
        site.label = site.purpose->site_label;
    if (site.is_backward && site.frame && site.frame->role != ROLE_USER) {
        site.label = backward_label(process, origin->stack);
        site.frame = NULL;
    }
    if (site.memory == TENSOR_MEMORY && site.frame && site.frame->role == ROLE_FRAMEWORK && !site.frame->is_python)
        name_by_operation(process, &site);
    return site;
}

static const char *label_of(const struct site *site, const struct origin *origin) {
    const char *place = site->label;
    if (!place)
        place = site->frame ? frame_label(site->frame) : origin->call;
    if (site->frame && site->is_backward)
        place = text_format("%s, backward pass", place);
    return site->owner ? text_format("%s for %s", site->owner_name, place) : place;
}

static uint64_t site_key(const struct site *site) {
    uint64_t place = site->label ? hash_bytes(0, site->label, strlen(site->label)) : frame_key(site->frame);
    uint64_t kind =
        site->device << 16 | site->memory << 8 | (unsigned)site->is_managed << 7 | (unsigned)site->is_backward;
    kind |= (uint64_t)site->allocator << 32 | (uint64_t)site->is_segment << 1;
    return hash_mix(hash_mix(place, kind), (uintptr_t)site->owner_name) | 1;
}

static const struct frame *caller_of(const struct process *process, const struct site *site, unsigned stack) {
    struct stack_walk walk = stack_walk(process, stack);
    for (const struct frame *frame; (frame = best_frame(&walk)) != NULL;)
        if (frame_key(frame) == frame_key(site->frame))
            return best_frame(&walk);
    return NULL;
}

const struct frame *sites_distinct_caller(const struct process *process, const struct site *site, unsigned stack) {
    const struct frame *caller = site->purpose ? NULL : caller_of(process, site, stack);
    if (!caller || caller->role != ROLE_USER)
        return NULL;
    ARRAY_EACH (process->origins, origin)
        if (&process->sites.items[origin->site] == site && origin->has_size &&
            frame_key(caller_of(process, site, origin->stack)) != frame_key(caller))
            return caller;
    return NULL;
}

const struct frame *sites_helper(const struct process *process, const struct site *site, unsigned stack) {
    struct stack_walk walk = stack_walk(process, stack);
    const struct frame *frame = best_frame(&walk);
    bool is_unnamed_wrapper = frame && frame->function && frame->role == ROLE_USER && site->frame &&
                              frame_key(frame) != frame_key(site->frame) &&
                              !(frame->traits & (TRAIT_ALLOCATOR_NAME | TRAIT_CONSTRUCTOR));
    return is_unnamed_wrapper ? frame : NULL;
}

void sites_name(struct process *process) {
    struct frame_uses uses = {0};
    struct table numbers = {0};
    ARRAY_EACH (process->origins, origin)
        study(process, origin, &uses);
    ARRAY_ADD(process->sites, (struct site){.label = "unknown"});
    ARRAY_EACH (process->origins, origin) {
        /* A free has no stack, and is counted at its block's site. */
        if (!origin->stack && !origin->has_size)
            continue;
        const char *runtime_call =
            origin->call == origin->driver_call ? stack_runtime_call(process, origin->stack) : NULL;
        if (runtime_call)
            origin->call = text_format("%.*s", (int)strcspn(runtime_call, "<_"), runtime_call);
        struct site site = describe(process, origin, &uses);
        struct numbered_site *known = TABLE_PUT(&numbers, struct numbered_site, site_key(&site));
        if (!known->number) {
            known->number = (unsigned)process->sites.count;
            site.label = label_of(&site, origin);
            ARRAY_ADD(process->sites, site);
        }
        origin->site = known->number;
        process->sites.items[origin->site].uses_handles |= origin->kind == CUDASPY_KIND_VMM;
        process->sites.items[origin->site].uses_pool |=
            origin->kind == CUDASPY_KIND_POOL || origin->kind == CUDASPY_KIND_GRAPH;
    }
    TABLE_CLEAR(&uses.frames, struct usage_of_frame);
    TABLE_CLEAR(&uses.wrappers, struct allocator_use);
    TABLE_CLEAR(&numbers, struct numbered_site);
}

const char *site_phrase(const struct site *site) {
    return text_format("%s %s", site->purpose ? "for" : "at", site->label);
}

const char *site_place(const struct site *site) {
    if (site->purpose)
        return site->label;
    return site->frame && site->frame->file ? text_format("%s:%u", basename(site->frame->file), site->frame->line)
                                            : site->label;
}
