#include "fallback/release.h"

#include "swap/swap.h"
#include "system/hot.h"

static CUresult wait_for_context(CUcontext context) {
    CUresult result = driver.context_push(context);
    if (result != CUDA_SUCCESS)
        return result;
    result = driver.context_synchronize();
    driver.context_pop(&context);
    return result;
}

COLD CUresult release_buffer(const struct buffer *buffer) {
    if (buffer->is_swapped)
        return swap_free_when_done(buffer->address, buffer->context);
    CUresult result = wait_for_context(buffer->context);
    /* During a capture nothing was waited for, and cuMemFree would refuse as well. */
    if (result == CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED)
        buffers_add(buffer);
    else
        buffers_dismantle(buffer);
    return result;
}

void release_context(CUcontext context, bool context_is_alive) {
    struct buffer buffer;
    bool has_waited = !context_is_alive;
    while (buffers_take_in_context(context, &buffer)) {
        if (!has_waited)
            wait_for_context(context);
        has_waited = true;
        if (buffer.is_swapped)
            swap_free(buffer.address);
        else
            buffers_dismantle(&buffer);
    }
}
