/* A framework's cache or pool holds it. */
#include "diagnose/rule.h"

static bool has_expandable_segments(const struct process *process) {
    ARRAY_EACH (process->origins, origin)
        if (origin->kind == CUDASPY_KIND_VMM && process->sites.items[origin->site].owner == OWNER_PYTORCH)
            return true;
    return torch_option_is_on(process, "expandable_segments");
}

bool rule_cache_fragmentation(const struct shortage *shortage, struct finding *finding) {
    const struct moment *moment = shortage->moment;
    const struct holding *pinning = HOLDING_WITH_MOST(moment, TENSOR_MEMORY, trapped_bytes);
    /* Every cache has some gaps. Closing a few would only move the failure to the next tensor. */
    if (!pinning || moment->pinned_idle_bytes < moment->cache_bytes / 16)
        return false;
    finding_blame(finding, pinning);
    finding->avoidable_bytes = moment->pinned_idle_bytes;
    finding->summary = text_format(
        "%s of PyTorch's cache is idle, but in segments that live tensors keep from being released. "
        "%s from %s, %s, pin%s %s of it.",
        SIZE_TEXT(moment->pinned_idle_bytes), text_count(pinning->blocks, "tensor"), pinning->site->label,
        SIZE_TEXT(pinning->bytes), pinning->blocks == 1 ? "s" : "",
        pinning->trapped_bytes >= moment->pinned_idle_bytes / 100 * 99 ? "all" : SIZE_TEXT(pinning->trapped_bytes));
    if (!has_expandable_segments(shortage->process))
        text_add(&finding->advice, "run with PYTORCH_CUDA_ALLOC_CONF=expandable_segments:True");
    text_add(&finding->advice, "%screate the long-lived tensors at %s before the large temporary ones",
             finding->advice.count ? "or " : "", site_place(pinning->site));
    return true;
}

bool rule_cache_starves_library(const struct shortage *shortage, struct finding *finding) {
    const struct moment *moment = shortage->moment;
    if (shortage->origin->memory == TENSOR_MEMORY || !moment->idle_segment_bytes)
        return false;
    finding->avoidable_bytes = moment->idle_segment_bytes;
    if (shortage->site->owner == OWNER_PYTORCH) {
        finding->summary = text_format(
            "PyTorch had %s idle in segments of other sizes. It releases them at such a failure and asks again, "
            "which costs only time.",
            SIZE_TEXT(moment->idle_segment_bytes));
        return true;
    }
    finding->summary = text_format("PyTorch keeps %s idle in its cache, and releases it only when its own requests "
                                   "fail. %s asked the driver directly.",
                                   SIZE_TEXT(moment->idle_segment_bytes), shortage->site->label);
    text_add(&finding->advice, "call torch.cuda.empty_cache() before %s", site_place(shortage->site));
    if (shortage->site->owner == OWNER_CUDA_LIBRARY)
        text_add(&finding->advice, "or set %s up first, before the cache has grown", shortage->site->owner_name);
    return true;
}

static void advise_on_pool(const struct process *process, const struct site *site, struct finding *finding) {
    const char *preallocate = process_setting(process, "XLA_PYTHON_CLIENT_PREALLOCATE");
    const char *growth = process_setting(process, "TF_FORCE_GPU_ALLOW_GROWTH");
    const char *fraction = process_setting(process, "XLA_PYTHON_CLIENT_MEM_FRACTION");
    fraction = fraction ? fraction : process_setting(process, "XLA_CLIENT_MEM_FRACTION");
    if (site->owner == OWNER_TENSORFLOW && !(growth && word_among(growth, strlen(growth), "true")))
        text_add(&finding->advice,
                 "run with TF_FORCE_GPU_ALLOW_GROWTH=true, or hide the GPU from TensorFlow if it only loads data");
    else if (site->owner == OWNER_TENSORFLOW)
        text_add(&finding->advice,
                 "TensorFlow already grows on demand and never shrinks: cap it with a logical device's memory_limit");
    else if (preallocate && word_among(preallocate, strlen(preallocate), "false 0"))
        text_add(&finding->advice,
                 "preallocation is off, but the pool never shrinks: set XLA_PYTHON_CLIENT_ALLOCATOR=platform");
    else
        text_add(&finding->advice,
                 "set XLA_PYTHON_CLIENT_PREALLOCATE=false before JAX starts, or lower XLA_PYTHON_CLIENT_MEM_FRACTION "
                 "(now %s)",
                 fraction ? fraction : "0.75");
}

static const struct holding *taken_in_advance(const struct moment *moment) {
    const struct holding *pool = opaque_pool(moment);
    return pool && pool->site->owner >= OWNER_XLA && pool->bytes >= moment->total_bytes / 4 ? pool : NULL;
}

bool rule_preallocation(const struct shortage *shortage, struct finding *finding) {
    const struct holding *pool = taken_in_advance(shortage->moment);
    const char *where = "";
    if (pool && pool->site->owner == shortage->site->owner)
        return false;
    ARRAY_EACH (shortage->ledger->rows, row) {
        const struct moment *witness =
            !pool && row->neighbour ? shortage_witness(shortage, row->neighbour->pid, &finding->process) : NULL;
        if (witness && (pool = taken_in_advance(witness)))
            where = text_format(" in %s", holder_label(row->neighbour));
    }
    if (!pool)
        return false;
    finding_blame(finding, pool);
    finding->avoidable_bytes = pool->bytes;
    finding->summary = text_format("%s%s took %s of the card's %s as its pool, which left too little for %s. How much "
                                   "of the pool is in use cannot be seen.",
                                   pool->site->label, where, SIZE_TEXT(pool->bytes),
                                   SIZE_TEXT(shortage->moment->total_bytes), shortage->site->label);
    advise_on_pool(finding->process, pool->site, finding);
    return true;
}
