#include "render/remedies.h"

#include "model/sites.h"

/* {place} is the site's line; the other names in braces are members of struct remedy. */
static const struct {
    const char *id, *words;
} kinds[REMEDY_KINDS] = {
    [REMEDY_SMALLER_BATCH] = {"smaller-batch", "use a batch of {count} instead of {former_count}"},
    [REMEDY_SMALLER_TRAINING_BATCH] = {"smaller-batch",
                                       "use a batch of {count} instead of {former_count}, with gradient accumulation"},
    [REMEDY_BATCH_SHARE] = {"smaller-batch", "cut the batch at {place} to {count}% of its size"},
    [REMEDY_BATCH_UNSIZED] = {"smaller-batch", "use a smaller batch at {place}; `cudaspy fit` finds the largest"},
    [REMEDY_CHECKPOINTING] = {"checkpointing", "wrap each layer in torch.utils.checkpoint"},
    [REMEDY_CHECKPOINTING_TRANSFORMERS] = {"checkpointing", "call model.gradient_checkpointing_enable()"},
    [REMEDY_NO_GRAD] = {"no-grad", "run {place} under torch.no_grad()"},
    [REMEDY_NO_GRAD_IF_INFERENCE] = {"no-grad", "if no backward pass follows, run {place} under torch.no_grad()"},
    [REMEDY_FUSED_OPTIMIZER] = {"fused-optimizer", "pass fused=True to {name}"},
    [REMEDY_LIGHTER_OPTIMIZER] = {"lighter-optimizer", "replace {name} with an 8-bit optimizer"},
    [REMEDY_STATELESS_OPTIMIZER] = {"stateless-optimizer", "replace {name} with Adafactor or plain SGD"},
    [REMEDY_FEWER_TRAINABLE] = {"fewer-trainable", "train few of the weights, as LoRA does, and freeze the rest"},
    [REMEDY_CHUNKED_LOSS] = {"chunked-loss", "compute the logits and the loss in chunks of the sequence"},
    [REMEDY_MIXED_PRECISION] = {"mixed-precision",
                                "run the forward pass under torch.autocast(\"cuda\", torch.bfloat16)"},
    [REMEDY_HALF_WEIGHTS] = {"half-precision", "keep the model in bfloat16 instead of float32"},
    [REMEDY_SMALLER_MODEL] = {"smaller-model", "quantize the model, offload or shard it, or use a smaller one"},
    [REMEDY_EFFICIENT_ATTENTION] = {"efficient-attention", "load the model with attn_implementation=\"sdpa\""},
    [REMEDY_SHORTER_SEQUENCES] = {"fewer-tokens", "use sequences of {count} tokens instead of {former_count}"},
    [REMEDY_FEWER_TOKENS] = {"fewer-tokens", "generate at most {count} tokens with this batch"},
    [REMEDY_OFFLOADED_CACHE] = {"offloaded-cache", "pass cache_implementation=\"offloaded\" to generate"},
    [REMEDY_MAP_LOCATION] = {"map-location", "load the checkpoint at {place} onto the host, with map_location=\"cpu\""},
    [REMEDY_CAP_INPUT] = {"cap-input", "truncate, split or skip inputs at {place} that are far larger than the rest"},
    [REMEDY_SHARE_GRAPH_POOL] = {"share-graph-pool",
                                 "give the CUDA graphs one pool, with torch.cuda.graph(graph, pool=...)"},
    [REMEDY_USE_LESS] =
        {"use-less",
         "hold less at once (smaller batches or tiles, a narrower type), starting with the {bytes} from {place}"},
    [REMEDY_FREE_PREVIOUS] = {"free-previous", "if the new one replaces the {bytes} from {place}, free that first"},
    [REMEDY_DROP_VARIABLE] = {"drop-variable",
                              "if {name} is no longer needed by then, delete it or move it to the host"},
    [REMEDY_SMALLER_REQUEST] = {"smaller-request",
                                "make the request at {place} at least {bytes} smaller, or do that work in pieces"},
    [REMEDY_LEAVE_ROOM] = {"leave-room", "leave at least {bytes} more free before {place}"},
    [REMEDY_LARGER_MARGIN] = {"larger-margin",
                              "leave at least {bytes} more free where {place} takes its size from the card"},
    [REMEDY_USE_IDLE_CARD] = {"use-idle-card", "put this request on GPU {count}, which stood idle with {bytes} free"},
    [REMEDY_LLAMA_CONTEXT] = {"shorter-context",
                              "use a context of {count} tokens instead of {former_count}: -c {count}"},
    [REMEDY_LLAMA_CONTEXT_SHARE] = {"shorter-context", "cut the context (-c) to {count}% of its length"},
    [REMEDY_LLAMA_CACHE_TYPE] = {"quantized-cache",
                                 "with flash attention (-fa), quantize the KV cache: -ctk q8_0 -ctv q8_0"},
    [REMEDY_LLAMA_CACHE_ON_HOST] = {"offloaded-cache",
                                    "keep the KV cache on the host, which is slower: --no-kv-offload"},
    [REMEDY_LLAMA_MICRO_BATCH] =
        {"smaller-micro-batch",
         "turn flash attention on if it is off (-fa), or divide -ub (512 by default) by {count}"},
    [REMEDY_LLAMA_LAYERS] = {"fewer-gpu-layers",
                             "put {count} of these {former_count} layers on the GPU, which is slower: -ngl {count}"},
    [REMEDY_LLAMA_LAYERS_UNSIZED] = {"fewer-gpu-layers", "lower -ngl until {bytes} of the layers stay on the host"},

    [REMEDY_DROP_VIEWS] = {"drop-views",
                           "find what keeps a copy of each View from {place}: its memory is freed with the last copy"},
    [REMEDY_FREE_LLAMA] = {"free-context",
                           "free each model and context after use (llama_model_free, llama_free), or reuse one"},
    [REMEDY_DETACH] = {"detach", "find what keeps the results of {place} across steps. A stored loss or output keeps "
                                 "its whole graph: store .item() or .detach() instead"},
    [REMEDY_DETACH_NAMED] = {"detach", "store .item() or .detach() in {name}, which then keeps no graph"},
    [REMEDY_DROP_ARRAYS] =
        {"drop-arrays",
         "find what keeps the arrays from {place} across iterations, and drop them or move them to the host"},
    [REMEDY_CLEAR_CONTAINER] = {"clear-container", "clear {name} as you go, or move what it keeps to the host"},
    [REMEDY_DROP_MODELS] = {"drop-models", "drop each model from {place}, with its optimizer, before making the next"},
    [REMEDY_GATHER_ON_HOST] = {"gather-on-host",
                               "move each piece to the host before joining it to the rest at {place}"},
    [REMEDY_EVAL_ACCUMULATION] = {"eval-accumulation-steps",
                                  "set eval_accumulation_steps=1, which moves predictions to the host, or shrink them "
                                  "with preprocess_logits_for_metrics"},
    [REMEDY_BREAK_CYCLE] = {"break-cycle",
                            "break the reference cycle that keeps {name}, or call gc.collect() in the loop"},
    [REMEDY_DROP_EXCEPTION] = {"drop-exception",
                               "delete the stored exception ({name}), or retry outside the except block"},
    [REMEDY_LIMIT_PLAN_CACHE] = {"limit-plan-cache",
                                 "call cupy.fft.config.get_plan_cache().set_size(1), or pad to one length"},
    [REMEDY_FREE_BUFFER] =
        {"free-buffer", "free the buffer from {place} at the end of each iteration, or allocate it once and reuse it"},
    [REMEDY_FREE_IN_HELPER] = {"free-buffer", "free it in {name}, which allocates it for that line"},
    [REMEDY_BOUND_QUEUE] = {"bound-queue", "if {place} feeds a queue or a cache, put a bound on it"},
    [REMEDY_REUSE_HANDLE] = {"reuse-handle",
                             "make the {name} handle or plan at {place} once and reuse it, or destroy it after use"},
    [REMEDY_UNMAP_AND_RELEASE] =
        {"unmap-and-release", "the memory from {place} is freed only by both cuMemUnmap and cuMemRelease: call both"},
    [REMEDY_DESTROY_CONTEXTS] = {"destroy-contexts",
                                 "destroy each context from {place} after use, or share the primary context"},
    [REMEDY_FREE_BEFORE_GROWING] = {"free-before-growing", "at {place}, free the old buffer first (via the host, if "
                                                           "its contents matter), or allocate the final size once"},

    [REMEDY_EXPANDABLE_SEGMENTS] = {"expandable-segments", "run with {name}={value}"},
    [REMEDY_LONG_LIVED_FIRST] =
        {"long-lived-first",
         "make the long-lived blocks at {place} before the temporary ones, or out of one large buffer"},
    [REMEDY_EMPTY_CACHE] = {"empty-cache", "call torch.cuda.empty_cache() before {place}"},
    [REMEDY_LIBRARY_FIRST] = {"library-first", "set {name} up first, before the cache has grown"},
    [REMEDY_FREE_CUPY_POOL] = {"free-cupy-pool",
                               "call cupy.get_default_memory_pool().free_all_blocks() before {place}"},
    [REMEDY_TENSORFLOW_GROWTH] =
        {"no-preallocation",
         "run with TF_FORCE_GPU_ALLOW_GROWTH=true, or hide the GPU from TensorFlow if it only loads data"},
    [REMEDY_TENSORFLOW_LIMIT] =
        {"cap-pool",
         "TensorFlow already grows on demand and never shrinks: cap it with a logical device's memory_limit"},
    [REMEDY_XLA_PLATFORM] =
        {"no-pool", "preallocation is off, but the pool never shrinks: set XLA_PYTHON_CLIENT_ALLOCATOR=platform"},
    [REMEDY_XLA_NO_PREALLOCATION] =
        {"no-preallocation",
         "set XLA_PYTHON_CLIENT_PREALLOCATE=false before JAX starts, or lower {name} (now {value})"},
    [REMEDY_CARVE_BLOCKS] =
        {"carve-blocks", "carve the blocks at {place} out of one large buffer, or size them to divide or fill 2 MiB"},
    [REMEDY_TRIM_GRAPHS] = {"trim-pool", "call cudaDeviceGraphMemTrim once the graphs have run"},
    [REMEDY_SEPARATE_POOL] =
        {"separate-pool",
         "its live blocks keep the pool from shrinking: give the long-lived ones at {place} a pool of their own"},
    [REMEDY_TRIM_POOL] =
        {"trim-pool",
         "call cudaMemPoolTrimTo after that phase, or lower cudaMemPoolAttrReleaseThreshold (now {value})"},
    [REMEDY_SYNCHRONISE_POOL] = {"synchronise-pool",
                                 "synchronise the stream after cudaFreeAsync: a pool gives memory back only then"},
    [REMEDY_SHRINK_KERNEL_ARRAYS] =
        {"shrink-kernel-arrays",
         "shrink the per-thread arrays in {name}, or pass it a buffer sized for the threads that it launches"},
    [REMEDY_LOWER_STACK_LIMIT] = {"lower-stack-limit",
                                  "set cudaLimitStackSize at {place} no higher than the kernels need"},
    [REMEDY_RESET_STACK_LIMIT] = {"lower-stack-limit",
                                  "call cudaDeviceSetLimit(cudaLimitStackSize, 1024) once the kernel has run"},

    [REMEDY_CHECK_INJECTED] = {"unset-injection",
                               "check how the program handled the error; unset CUDASPY_FAIL for a normal run"},
    [REMEDY_CHECK_SIZE] = {"check-size",
                           "check the size at {place}; multiply in size_t, as in (size_t)rows * columns * sizeof(T)"},
    [REMEDY_REDUCE_SIZE] = {"smaller-request", "reduce what sets the size at {place} (batch, sequence or grid length) "
                                               "at least {value} times, or work in pieces"},
    [REMEDY_LEAVE_MARGIN] = {"larger-margin",
                             "leave a margin at {place} (256 MiB, for later launches and modules), and ask for less if "
                             "refused; `cudaspy probe` measures the largest block"},
    [REMEDY_SPLIT_REQUEST] = {"split-request",
                              "split the request at {place} into smaller blocks; `cudaspy probe` measures the largest"},
    [REMEDY_REUSE_PINNED] = {"reuse-pinned", "free or reuse the {bytes} that {place} already pins"},
    [REMEDY_SMALLER_PINNED] = {"smaller-pinned",
                               "copy through a smaller pinned buffer that is reused, or from ordinary memory"},
    [REMEDY_LIFT_ADDRESS_LIMIT] = {"lift-address-limit", "run with `ulimit -v unlimited` (it is {bytes}); under a "
                                                         "scheduler, limit resident memory, not virtual memory"},
    [REMEDY_RESERVE_LESS] = {"reserve-less",
                             "reserve smaller ranges at {place}, or give unused ones back with cuMemAddressFree"},
    [REMEDY_RAISE_MAPPINGS] = {"raise-mapping-limit",
                               "raise vm.max_map_count with sysctl, or make fewer and larger mappings"},
    [REMEDY_UNPROTECT_GAP] = {"unprotect-shadow-gap", "run with ASAN_OPTIONS=protect_shadow_gap=0"},
    [REMEDY_RAISE_FRACTION] = {"raise-memory-fraction",
                               "raise or remove {name}: the job needs {value} of the card or more"},
    [REMEDY_RAISE_CUPY_LIMIT] = {"raise-memory-fraction",
                                 "if its error was OutOfMemoryError, raise CUPY_GPU_MEMORY_LIMIT (now {value})"},
    [REMEDY_SET_FRACTION] = {"raise-memory-fraction", "set {name} to {value} or more before JAX starts"},
    [REMEDY_KEEP_CUPY_WHOLE] = {"free-cupy-pool", "call cupy.get_default_memory_pool().free_all_blocks() before "
                                                  "{place}, so that it does not split a large idle block"},
    [REMEDY_ONE_REGION] = {"one-region", "unset {name}: a pool that grows cannot join its regions"},
    [REMEDY_POOL_WITHOUT_GAPS] = {"no-pool",
                                  "run with {value}, which leaves allocation to the driver and may be slower"},
    [REMEDY_DONATE] = {"donate", "if the call at {place} replaces its arguments, jit it with donate_argnums"},
    [REMEDY_REMAT] = {"remat",
                      "pass a smaller batch at {place}, or if it takes gradients, wrap its layers in jax.remat"},
    [REMEDY_KERAS_BATCH] = {"smaller-batch",
                            "use a smaller batch, or keras.mixed_precision.set_global_policy(\"mixed_float16\")"},
    [REMEDY_LAX_MAP] = {"lax-map", "replace the jax.vmap around {place} with jax.lax.map(f, xs, batch_size=...)"},

    [REMEDY_STOP_ORPHAN] = {"stop-orphan", "if it is left over from a job that has ended, stop it: kill {count}"},
    [REMEDY_FEWER_SIBLINGS] =
        {"fewer-processes",
         "it was started along with this process: run fewer at once on this GPU, or give each its own"},
    [REMEDY_WAIT_FOR_TENANT] = {"wait-for-process",
                                "wait for it to end, ask its owner, or use another GPU (`cudaspy gpus` lists them)"},
    [REMEDY_LIST_TENANTS] =
        {"list-processes", "run `cudaspy gpus` or nvidia-smi on the host, outside any container, to see who they are"},
    [REMEDY_SET_DEVICE_FIRST] =
        {"set-device-first",
         "give each rank its own CUDA_VISIBLE_DEVICES, or set its device before any other CUDA call"},
    [REMEDY_SET_TORCH_DEVICE] = {"set-device-first",
                                 "call torch.cuda.set_device(local_rank) first, and pass map_location to torch.load"},
    [REMEDY_MOVE_TO_CARD] =
        {"use-idle-card",
         "use that GPU: cudaSetDevice({count}) or CUDA_VISIBLE_DEVICES; with several ranks, pick it by local rank"},

    [REMEDY_WAIT] = {"wait", "run with CUDASPY_FALLBACK=wait: other threads freed enough soon after"},
    [REMEDY_SWAP] = {"swap", "CUDASPY_FALLBACK=swap: {bytes} on the host, about {value} more a step"},
    [REMEDY_SWAP_UNSIZED] = {"swap", "CUDASPY_FALLBACK=swap: at least {bytes} on the host, {value} more a step"},
    [REMEDY_SHRINK] = {"shrink", "CUDASPY_FALLBACK=shrink: about {bytes} of host memory, far slower"},
    [REMEDY_SHRINK_UNSIZED] = {"shrink", "CUDASPY_FALLBACK=shrink: far slower; the host memory needed is unknown"},
    [REMEDY_SHRINK_PIECES] = {"shrink",
                              "run with CUDASPY_FALLBACK=shrink, which builds the buffer from smaller blocks"},

    [REMEDY_CHECK_RESULT] =
        {"check-result",
         "check the result of the call at {place}: it went unchecked, and a kernel then crashed (error {count})"},
    [REMEDY_CLEAR_LAST_ERROR] = {"clear-last-error",
                                 "call cudaGetLastError() after the refusal at {place}: the runtime keeps that error, "
                                 "and the next check of a launch reports it"},
    [REMEDY_RAISE_DEVICE_HEAP] = {"raise-device-heap",
                                  "if a kernel calls malloc or new, check for NULL and raise cudaLimitMallocHeapSize, "
                                  "which is 8 MiB by default; otherwise run it under compute-sanitizer"},
    [REMEDY_CHECK_CARD_AND_HOST] =
        {"look-further", "see whether the card is full (`cudaspy gpus`) and whether the host is (`free -h`)"},
    [REMEDY_CHECK_OUTER_LIMIT] = {"look-further", "look for a limit outside the process (MPS, a vGPU profile, a pool's "
                                                  "maximum size), or for a neighbour that had just freed memory"},
    [REMEDY_CHECK_OTHER_INTERFACES] = {"look-further", "look for memory that CUDA's allocation calls do not make: "
                                                       "OpenGL, Vulkan or video buffers, or another tool's"},
    [REMEDY_SEE_INSIDE_POOL] =
        {"look-further",
         "if its error was RESOURCE_EXHAUSTED, rerun with {value}, which makes every array visible here"},
    [REMEDY_FIND_LOGS] =
        {"find-logs",
         "put every process's whole log in one directory; if recording stopped, the run's stderr says why"},
    [REMEDY_CHECK_DRIVER] = {"check-driver",
                             "check that nvidia-smi works here; a container needs the GPU passed in (--gpus all)"},
    [REMEDY_CHECK_LOADING] = {"check-loading",
                              "if the program does use CUDA, see that it is not loaded with RTLD_DEEPBIND or dlmopen"},
};

const char *remedy_id(const struct remedy *remedy) {
    return kinds[remedy->kind].id;
}

static const char *member_text(const struct remedy *remedy, const char *name) {
    if (text_starts(name, "{place}"))
        return site_place(remedy->site);
    if (text_starts(name, "{name}"))
        return remedy->name;
    if (text_starts(name, "{value}"))
        return remedy->value;
    if (text_starts(name, "{bytes}"))
        return text_format("%s", SIZE_TEXT(remedy->bytes));
    return text_format("%" PRIu64, text_starts(name, "{count}") ? remedy->count : remedy->former_count);
}

const char *remedy_text(const struct remedy *remedy) {
    const char *text = "", *words = kinds[remedy->kind].words;
    for (const char *brace; (brace = strchr(words, '{')) != NULL; words = strchr(brace, '}') + 1)
        text = text_format("%s%.*s%s", text, (int)(brace - words), words, member_text(remedy, brace));
    if (remedy->needs_bytes)
        return text_format("%s%s (%s %s)", text, words, remedy->adds_to_previous ? "together they need" : "needs",
                           SIZE_TEXT(remedy->needs_bytes));
    return remedy->saves_bytes ? text_format("%s%s (saves %s)", text, words, SIZE_TEXT(remedy->saves_bytes))
                               : text_format("%s%s", text, words);
}
