#include "symbols/frameworks.h"

const char topic_compute[] = "compute buffers";

/* A row matches a Python frame whose path has one of `paths` and whose function is one of `functions`, or any function
 * if that is NULL. Every matching row adds its traits; the first with an activity sets it. */
static const struct {
    const char *paths, *functions;
    enum activity activity;
    unsigned traits;
} rows[] = {
    {"/torch/nn/modules/module.py", "_call_impl _wrapped_call_impl", ACTIVITY_FORWARD},
    {"/torch/_dynamo/eval_frame.py /torch/_functorch/_aot_autograd/", NULL, ACTIVITY_FORWARD},
    {"/torch/autograd/function.py", "backward", ACTIVITY_BACKWARD},
    {"/torch/autograd/graph.py", "_engine_run_backward", ACTIVITY_BACKWARD},
    {"/torch/_functorch/_aot_autograd/", "backward _backward_impl", ACTIVITY_BACKWARD},
    {"/torch/utils/checkpoint.py", "backward unpack_hook", ACTIVITY_BACKWARD},
    {"/torch/optim/", NULL, ACTIVITY_OPTIMIZER},
    {"/lightning/ /pytorch_lightning/", "_wrap_closure closure", ACTIVITY_CALLBACK},
    {"/torch/nn/modules/", "__init__ _apply load_state_dict", ACTIVITY_LOADING},
    {"/torch/nn/parameter.py", "__deepcopy__", ACTIVITY_LOADING},
    {"/transformers/ /diffusers/", "from_pretrained from_config _from_config __init__", ACTIVITY_LOADING},
    {"/transformers/core_model_loading.py /timm/models/_builder.py", NULL, ACTIVITY_LOADING},
    {"/torch/serialization.py /safetensors/", "load load_file", ACTIVITY_LOADING, TRAIT_READS_CHECKPOINT},
    {"/torch/optim/", "_init_group", ACTIVITY_NONE, TRAIT_OPTIMIZER_STATE},
    {"/torch/optim/adam.py /torch/optim/adamw.py", NULL, ACTIVITY_NONE, TRAIT_ADAM},
    {"/torch/utils/checkpoint.py", NULL, ACTIVITY_NONE, TRAIT_CHECKPOINTED},
    {"/transformers/cache_utils.py", NULL, ACTIVITY_NONE, TRAIT_KV_CACHE},
    {"/transformers/generation/utils.py", "generate", ACTIVITY_NONE, TRAIT_GENERATES},
    {"/transformers/trainer_pt_utils.py", "nested_concat", ACTIVITY_NONE, TRAIT_GATHERS_PREDICTIONS},
    {"/transformers/ /torch/nn/", "eager_attention_forward", ACTIVITY_NONE, TRAIT_EAGER_ATTENTION},
    {"/transformers/", NULL, ACTIVITY_NONE, TRAIT_TRANSFORMERS},
    {"/transformers/loss/ /torch/nn/modules/loss.py", NULL, ACTIVITY_NONE, TRAIT_LOSS},
    {"/torch/nn/functional.py", "cross_entropy nll_loss log_softmax kl_div", ACTIVITY_NONE, TRAIT_LOSS},
    {"/torch/nn/modules/conv.py", NULL, ACTIVITY_NONE, TRAIT_CONVOLUTION},
    {"/torch/_inductor/compile_fx.py", "compile_fx", ACTIVITY_NONE, TRAIT_COMPILES},
    {"/torch/_inductor/runtime/benchmarking.py /triton/testing.py /jax/_src/compiler.py", NULL, ACTIVITY_NONE,
     TRAIT_COMPILES},
    {"/jax/_src/interpreters/batching.py", NULL, ACTIVITY_NONE, TRAIT_VECTORISED},
    {"/jax/_src/numpy/ /jax/_src/lax/ /jax/_src/dispatch.py", NULL, ACTIVITY_NONE, TRAIT_ONE_OPERATION},
};

enum { GGML_TRAITS = PURPOSE_HAS_FEW_BUFFERS | PURPOSE_SIZED_BY_MODEL | PURPOSE_SET_BY_FLAGS };

static const struct purpose purposes[] = {
    {"llama_model::load_tensors llama_model_base::load_tensors llm_load_tensors", CUDASPY_WEIGHTS, GGML_TRAITS,
     "llama.cpp's weights", .item_noun = "layer"},
    {"clip_model_loader::load_tensors", CUDASPY_WEIGHTS, GGML_TRAITS, "llama.cpp's projector", .item_noun = "layer"},
    {"llama_kv_cache llama_memory_recurrent", CUDASPY_KV_CACHE, GGML_TRAITS, "llama.cpp's KV cache",
     .item_noun = "token"},
    {"ggml_gallocr_", CUDASPY_TEMPORARY, GGML_TRAITS, "ggml's compute buffers", .topic = topic_compute},
    {"ggml_cuda_pool", CUDASPY_TEMPORARY, GGML_TRAITS, "ggml's scratch pool", .topic = "scratch pool"},
};

static bool is_one_of(const char *function, const char *functions) {
    for (size_t length = 0; (length = list_next(&functions, length)) > 0;)
        if (strncmp(function, functions, length) == 0 && function[length] == '\0')
            return true;
    return false;
}

static void describe_python(struct frame *frame) {
    for (size_t index = 0; index < COUNT_OF(rows); index++) {
        if (!text_contains_any(frame->file, rows[index].paths))
            continue;
        if (rows[index].functions && !is_one_of(frame->function, rows[index].functions))
            continue;
        frame->traits |= rows[index].traits;
        /* Compiled code has one wrapper for both passes. */
        if (!frame->activity || rows[index].activity == ACTIVITY_BACKWARD)
            frame->activity = (uint8_t)rows[index].activity;
    }
    if (strstr(frame->function, "attention") || strstr(basename(frame->file), "attention"))
        frame->traits |= TRAIT_ATTENTION;
}

void frameworks_describe(struct frame *frame) {
    if (frame->module && text_starts(frame->module->name, "libtorch_python"))
        frame->traits |= TRAIT_TORCH_BINDING;
    for (size_t index = 0; frame->function && !frame->is_python && index < COUNT_OF(purposes); index++)
        if (text_starts_any(frame->function, purposes[index].function_prefixes))
            frame->purpose = &purposes[index];
    if (frame->role == ROLE_USER || !frame->function)
        return;
    if (frame->is_python)
        describe_python(frame);
    else if (text_starts(frame->function, "torch::autograd::") &&
             text_contains_any(frame->function, "Engine:: Backward"))
        frame->activity = ACTIVITY_BACKWARD;
    if (!frame->is_python &&
        text_starts_any(frame->function, "at::native::cudnn_convolution at::native::convolution_backward"))
        frame->traits |= TRAIT_CONVOLUTION;
}

const char *frameworks_operation(const struct frame *frame) {
    static const char space[] = "tensorflow::", hidden[] = "(anonymous namespace)::";
    const char *name = frame->function ? frame->function : "";
    if (!text_starts(name, space) || !strstr(name, "::Compute") || strstr(name, "Device::Compute"))
        return NULL;
    name += strlen(space);
    name += text_starts(name, hidden) ? strlen(hidden) : 0;
    return text_format("%.*s in a tf.function", (int)strcspn(name, "<:"), name);
}
