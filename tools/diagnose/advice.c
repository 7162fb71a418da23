#include "diagnose/advice.h"

#include "diagnose/llama.h"

static bool setting_is(const struct process *process, const char *name, const char *words) {
    const char *value = process_setting(process, name);
    return value && word_among(value, strlen(value), words);
}

/* Of the card, rounded up. */
static const char *needed_share(const struct shortage *shortage) {
    double share = (double)need_bytes(shortage->need) / (double)max_of(shortage->moment->total_bytes, 1);
    return text_format("%.2f", share + 0.005);
}

/* PyTorch reads only this one where both are set, and older releases know no other. */
static const char *torch_settings_variable(const struct process *process) {
    static const char usual[] = "PYTORCH_CUDA_ALLOC_CONF", newer[] = "PYTORCH_ALLOC_CONF";
    return !process_setting(process, usual) && process_setting(process, newer) ? newer : usual;
}

static bool torch_option_is_on(const struct process *process, const char *option) {
    const char *settings = process_setting(process, torch_settings_variable(process));
    const char *at = settings ? strstr(settings, option) : NULL;
    if (!at)
        return false;
    at += strlen(option);
    at += strspn(at, ": ");
    return !word_among(at, strcspn(at, ", "), "false 0");
}

static bool has_expandable_segments(const struct process *process) {
    ARRAY_EACH (process->origins, origin)
        if (origin->kind == CUDASPY_KIND_VMM && process->sites.items[origin->site].allocator == CUDASPY_PYTORCH)
            return true;
    return torch_option_is_on(process, "expandable_segments");
}

/* The settings that the user has, with this one added or turned on, as one word for a shell. */
static const char *settings_with_expandable_segments(const char *settings) {
    const char *kept = "";
    char *rest = text_format("%s", settings ? settings : "");
    for (const char *option; (option = strsep(&rest, ",")) != NULL;)
        if (option[strspn(option, SPACES)] && !strstr(option, "expandable_segments"))
            kept = text_format("%s%s,", kept, option);
    return text_for_shell(text_format("%sexpandable_segments:True", kept));
}

static void torch_gaps(const struct shortage *shortage, struct finding *finding) {
    const char *variable = torch_settings_variable(shortage->process);
    if (!has_expandable_segments(shortage->process))
        finding_advise(finding, REMEDY_EXPANDABLE_SEGMENTS, .name = variable,
                       .value = settings_with_expandable_segments(process_setting(shortage->process, variable)),
                       .saves_bytes = shortage->moment->caches[CUDASPY_PYTORCH].gap_bytes);
}

static void torch_idle(const struct shortage *shortage, struct finding *finding) {
    finding_advise(finding, REMEDY_EMPTY_CACHE, shortage->site, .saves_bytes = finding->avoidable_bytes);
}

static void torch_cap(const struct shortage *shortage, struct finding *finding) {
    const char *cap = torch_option_is_on(shortage->process, "per_process_memory_fraction")
                          ? "per_process_memory_fraction in the allocator's settings"
                          : "torch.cuda.set_per_process_memory_fraction";
    finding_advise(finding, REMEDY_RAISE_FRACTION, .name = cap, .value = needed_share(shortage));
}

static void cupy_gaps(const struct shortage *shortage, struct finding *finding) {
    finding_advise(finding, REMEDY_KEEP_CUPY_WHOLE, finding->site,
                   .saves_bytes = shortage->moment->caches[CUDASPY_CUPY].gap_bytes);
}

static void cupy_idle(const struct shortage *shortage, struct finding *finding) {
    finding_advise(finding, REMEDY_FREE_CUPY_POOL, shortage->site,
                   .saves_bytes = shortage->moment->caches[CUDASPY_CUPY].idle_bytes);
}

static void cupy_cap(const struct shortage *shortage, struct finding *finding) {
    const char *cap =
        process_setting(shortage->process, "CUPY_GPU_MEMORY_LIMIT") ? "CUPY_GPU_MEMORY_LIMIT" : "the pool's set_limit";
    finding_advise(finding, REMEDY_RAISE_FRACTION, .name = cap, .value = needed_share(shortage));
}

static void cupy_hidden(const struct shortage *shortage, struct finding *finding) {
    (void)shortage;
    const char *limit = process_setting(finding->process, "CUPY_GPU_MEMORY_LIMIT");
    if (limit)
        finding_advise(finding, REMEDY_RAISE_CUPY_LIMIT, .value = limit);
}

/* JAX refuses to start if both spellings are set. */
static const char *xla_fraction_variable(const struct process *process) {
    static const char usual[] = "XLA_PYTHON_CLIENT_MEM_FRACTION", newer[] = "XLA_CLIENT_MEM_FRACTION";
    return process_setting(process, newer) ? newer : usual;
}

static bool xla_grows(const struct process *process) {
    return setting_is(process, "XLA_PYTHON_CLIENT_PREALLOCATE", "false 0");
}

static void xla_gaps(const struct shortage *shortage, struct finding *finding) {
    if (xla_grows(shortage->process))
        finding_advise(finding, REMEDY_ONE_REGION, .name = "XLA_PYTHON_CLIENT_PREALLOCATE");
    finding_advise(finding, REMEDY_POOL_WITHOUT_GAPS, .value = "XLA_PYTHON_CLIENT_ALLOCATOR=platform",
                   .saves_bytes = shortage->moment->caches[CUDASPY_XLA].gap_bytes);
}

static void xla_idle(const struct shortage *shortage, struct finding *finding) {
    (void)shortage;
    const char *variable = xla_fraction_variable(finding->process);
    const char *fraction = process_setting(finding->process, variable);
    if (xla_grows(finding->process))
        finding_advise(finding, REMEDY_XLA_PLATFORM);
    else
        finding_advise(finding, REMEDY_XLA_NO_PREALLOCATION, .name = variable, .value = fraction ? fraction : "0.75");
}

static void xla_cap(const struct shortage *shortage, struct finding *finding) {
    finding_advise(finding, REMEDY_SET_FRACTION, .name = xla_fraction_variable(shortage->process),
                   .value = needed_share(shortage));
}

/* The bytes in arrays of the refused size, which a step's outputs may be about to replace. */
static uint64_t bytes_like_request(const struct shortage *shortage) {
    uint64_t bytes = 0;
    ARRAY_EACH (shortage->moment->by_origin, group)
        if (group->site->allocator == CUDASPY_XLA && group->site->memory == TENSOR_MEMORY &&
            group->origin != shortage->failure->origin &&
            (group->newest_bytes == shortage->failure->bytes || group->oldest_bytes == shortage->failure->bytes))
            bytes += group->bytes;
    return bytes;
}

/* A compiled function asks for each of its results, and then for all of its temporaries in one block. */
static void xla_size(const struct shortage *shortage, struct finding *finding) {
    if (shortage->origin->traits & TRAIT_VECTORISED)
        finding_advise(finding, REMEDY_LAX_MAP, shortage->site);
    else if (shortage->origin->traits & TRAIT_ONE_OPERATION)
        return;
    else if (bytes_like_request(shortage))
        finding_advise(finding, REMEDY_DONATE, shortage->site);
    else
        finding_advise(finding, REMEDY_REMAT, shortage->site);
}

static void xla_hidden(const struct shortage *shortage, struct finding *finding) {
    (void)shortage;
    finding_advise(finding, REMEDY_SEE_INSIDE_POOL, .value = "XLA_PYTHON_CLIENT_ALLOCATOR=platform");
}

static bool tensorflow_grows(const struct process *process) {
    return setting_is(process, "TF_FORCE_GPU_ALLOW_GROWTH", "true");
}

static void tensorflow_gaps(const struct shortage *shortage, struct finding *finding) {
    if (tensorflow_grows(shortage->process))
        finding_advise(finding, REMEDY_ONE_REGION, .name = "TF_FORCE_GPU_ALLOW_GROWTH");
    finding_advise(finding, REMEDY_POOL_WITHOUT_GAPS, .value = "TF_GPU_ALLOCATOR=cuda_malloc_async",
                   .saves_bytes = shortage->moment->caches[CUDASPY_TENSORFLOW].gap_bytes);
}

static void tensorflow_idle(const struct shortage *shortage, struct finding *finding) {
    (void)shortage;
    finding_advise(finding, tensorflow_grows(finding->process) ? REMEDY_TENSORFLOW_LIMIT : REMEDY_TENSORFLOW_GROWTH);
}

static void tensorflow_cap(const struct shortage *shortage, struct finding *finding) {
    finding_advise(finding, REMEDY_RAISE_FRACTION, .name = "the logical device's memory_limit",
                   .value = needed_share(shortage));
}

/* An operation in a graph has no line to point to. */
static void tensorflow_size(const struct shortage *shortage, struct finding *finding) {
    if (!shortage->site->frame)
        finding_advise(finding, REMEDY_KERAS_BATCH);
}

static void tensorflow_hidden(const struct shortage *shortage, struct finding *finding) {
    (void)shortage;
    finding_advise(finding, REMEDY_SEE_INSIDE_POOL, .value = "TF_GPU_ALLOCATOR=cuda_malloc_async");
}

static void kokkos_pile(const struct shortage *shortage, struct finding *finding) {
    (void)shortage;
    finding_advise(finding, REMEDY_DROP_VIEWS, finding->site, .saves_bytes = finding->avoidable_bytes);
}

static void (*const advisers[CUDASPY_ALLOCATOR_COUNT][TROUBLE_COUNT])(const struct shortage *, struct finding *) = {
    [CUDASPY_PYTORCH] = {[TROUBLE_GAPS] = torch_gaps, [TROUBLE_IDLE] = torch_idle, [TROUBLE_CAP] = torch_cap},
    [CUDASPY_CUPY] = {[TROUBLE_GAPS] = cupy_gaps,
                      [TROUBLE_IDLE] = cupy_idle,
                      [TROUBLE_CAP] = cupy_cap,
                      [TROUBLE_HIDDEN] = cupy_hidden},
    [CUDASPY_XLA] = {[TROUBLE_GAPS] = xla_gaps,
                     [TROUBLE_IDLE] = xla_idle,
                     [TROUBLE_CAP] = xla_cap,
                     [TROUBLE_SIZE] = xla_size,
                     [TROUBLE_HIDDEN] = xla_hidden},
    [CUDASPY_TENSORFLOW] = {[TROUBLE_GAPS] = tensorflow_gaps,
                            [TROUBLE_IDLE] = tensorflow_idle,
                            [TROUBLE_CAP] = tensorflow_cap,
                            [TROUBLE_SIZE] = tensorflow_size,
                            [TROUBLE_HIDDEN] = tensorflow_hidden},
    [CUDASPY_GGML] = {[TROUBLE_SIZE] = llama_advise_on_size, [TROUBLE_PILE] = llama_advise_on_pile},
    [CUDASPY_KOKKOS] = {[TROUBLE_PILE] = kokkos_pile},
};

void advise_in_terms_of(enum cudaspy_allocator_id id, enum trouble trouble, const struct shortage *shortage,
                        struct finding *finding) {
    if (advisers[id][trouble])
        advisers[id][trouble](shortage, finding);
}

void advise_on_size(const struct shortage *shortage, struct finding *finding) {
    enum cudaspy_allocator_id id = shortage->failure->refused_by;
    if (!id && site_is_unpooled(shortage->site))
        id = shortage->site->allocator;
    /* The call that fails may be cuBLAS's, or a launch, once such an allocator has filled the card. */
    ARRAY_EACH (shortage->moment->parts, part)
        if (!id && site_is_unpooled(part->site) && part->bytes >= shortage->over_bytes)
            id = part->site->allocator;
    advise_in_terms_of(id, TROUBLE_SIZE, shortage, finding);
}
