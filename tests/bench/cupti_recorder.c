/* The least that a CUPTI recorder of allocations can do: memory activity on, no stacks, and the records dropped. */
#include <cupti.h>
#include <stdlib.h>

enum { BUFFER_BYTES = 8 << 20 };

static void CUPTIAPI give_buffer(uint8_t **buffer, size_t *bytes, size_t *most_records) {
    *buffer = aligned_alloc(8, BUFFER_BYTES);
    *bytes = BUFFER_BYTES;
    *most_records = 0;
}

static void CUPTIAPI take_buffer(CUcontext context, uint32_t stream, uint8_t *buffer, size_t bytes, size_t used) {
    (void)context, (void)stream, (void)bytes, (void)used;
    free(buffer);
}

/* The driver calls this in the library that CUDA_INJECTION64_PATH names. */
int InitializeInjection(void);

int InitializeInjection(void) {
    if (cuptiActivityRegisterCallbacks(give_buffer, take_buffer) || cuptiActivityEnable(CUPTI_ACTIVITY_KIND_MEMORY2) ||
        cuptiActivityEnable(CUPTI_ACTIVITY_KIND_MEMORY_POOL))
        abort();
    return 1;
}
