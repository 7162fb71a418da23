/* The adapter for ggml, the library under llama.cpp. What a buffer is for shows in its stack, in any build. This adds
 * what remedies need: how many layers the weights have, and how many tokens a KV cache has room for.
 *
 * ggml's structures change between releases, so tensors are read only through its public functions. */
#include <errno.h>

#include "common/units.h"
#include "hooks/allocators/adapter.h"
#include "hooks/entry.h"
#include "hooks/runtime.h"
#include "record/options.h"
#include "record/snapshot.h"
#include "system/code_file.h"
#include "system/side_stack.h"

/* Makes one buffer for all the tensors of a context. Returns NULL if it is refused, or if they need none. */
EXPORTED void *ggml_backend_alloc_ctx_tensors_from_buft(void *context, void *buffer_type);

struct library {
    void *(*first_tensor)(const void *context);
    void *(*next_tensor)(const void *context, void *tensor);
    const char *(*name)(const void *tensor);
    void *(*data)(const void *tensor);
    size_t (*bytes)(const void *tensor);
    int64_t (*values)(const void *tensor);
    int64_t (*rows)(const void *tensor);
};

struct answer {
    const void *function, *context;
    bool is_refused;
};

/* A process can hold several copies, such as whisper.cpp's beside llama.cpp's. */
static bool find_library(const void *function, struct library *library) {
    struct code_file file;
    if (!code_file_find((uintptr_t)function, &file))
        return false;
#define FIND(member, symbol) (library->member = (__typeof__(library->member))loader_symbol_in(file.name, symbol, NULL))
    return FIND(first_tensor, "ggml_get_first_tensor") && FIND(next_tensor, "ggml_get_next_tensor") &&
           FIND(name, "ggml_get_name") && FIND(data, "ggml_get_data") && FIND(bytes, "ggml_nbytes") &&
           FIND(values, "ggml_nelements") && FIND(rows, "ggml_nrows");
}

/* llama.cpp names a layer's weights "blk.7.attn_q.weight", and its cache "cache_k_l7" and "cache_v_l7". A name with a
 * space, such as "cache_k_l7 (view)", is a part of another tensor. */
static struct cudaspy_label describe(const struct library *library, const void *context) {
    struct cudaspy_label label = {0};
    uint64_t first_layer = UINT64_MAX, end_layer = 0;
    for (void *tensor = library->first_tensor(context); tensor; tensor = library->next_tensor(context, tensor)) {
        const char *name = library->name(tensor);
        const char *layer = entry_name_after(name, "blk.");
        bool is_keys = entry_name_after(name, "cache_k_l") != NULL;
        if ((!layer && !is_keys && !entry_name_after(name, "cache_v_l")) || strchr(name, ' '))
            continue;
        label.item_bytes += library->bytes(tensor);
        label.item_values += (uint64_t)library->values(tensor);
        if (layer) {
            uint64_t number = strtoul(layer, NULL, 10);
            first_layer = min_of(first_layer, number);
            end_layer = max_of(end_layer, number + 1);
            label.items = end_layer - first_layer;
        } else if (is_keys) {
            label.items = (uint64_t)library->rows(tensor);
        }
    }
    return label;
}

static void label_aside(void *data) {
    const struct answer *answer = data;
    struct library library;
    if (!find_library(answer->function, &library))
        return;
    struct cudaspy_label label = describe(&library, answer->context);
    if (!label.items)
        return;
    if (!answer->is_refused)
        label.address = (uint64_t)library.data(library.first_tensor(answer->context));
    if (label.address || answer->is_refused)
        adapter_label(label);
}

void *ggml_backend_alloc_ctx_tensors_from_buft(void *context, void *buffer_type) {
    void *(*real)(void *, void *) =
        (void *(*)(void *, void *))runtime_route(__func__, NULL, __builtin_return_address(0));
    if (!real)
        return NULL;
    unsigned failures = snapshot_failures;
    void *buffer = real(context, buffer_type);
    int saved_errno = errno;
    struct answer answer = {(const void *)real, context, !buffer && snapshot_failures != failures};
    if ((buffer || answer.is_refused) && adapter_is_recording() && options.adapters)
        side_stack_call(label_aside, &answer);
    errno = saved_errno;
    return buffer;
}
