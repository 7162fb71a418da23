/* The size of a CUDA array, from its descriptor. */
#include "common/units.h"
#include "hooks/families.h"

/* CUarray_format values, which later headers keep adding to. Formats that fix their own channel count are given in
 * bits an element, the others in bits a channel. */
static const struct {
    unsigned first, last, bits;
    bool per_channel;
} formats[] = {
    {0x01, 0x01, 8, true},   {0x02, 0x02, 16, true}, {0x03, 0x03, 32, true}, {0x08, 0x08, 8, true},
    {0x09, 0x09, 16, true},  {0x0a, 0x0a, 32, true}, {0x10, 0x10, 16, true}, {0x20, 0x20, 32, true},
    {0x91, 0x92, 4, false},  {0x93, 0x96, 8, false}, {0x97, 0x98, 4, false}, {0x99, 0x9e, 8, false}, /* BC1 to BC7 */
    {0xb0, 0xb0, 12, false},                                                                         /* NV12 */
    {0xc0, 0xc2, 8, true},   {0xc3, 0xc5, 16, true}, {0xc6, 0xc8, 8, true},  {0xc9, 0xcb, 16, true}, /* normalised */
};

enum { UNKNOWN_ELEMENT_BITS = 32, SPARSE = 0x40, DEFERRED_MAPPING = 0x80 };

static uint64_t element_bits(CUarray_format format, unsigned channels) {
    for (size_t index = 0; index < COUNT_OF(formats); index++)
        if ((unsigned)format >= formats[index].first && (unsigned)format <= formats[index].last)
            return (uint64_t)formats[index].bits * (formats[index].per_channel ? channels : 1);
    return UNKNOWN_ELEMENT_BITS;
}

uint64_t array_levels_bytes(const CUDA_ARRAY3D_DESCRIPTOR *shape, unsigned levels) {
    /* Those two get their memory from cuMemCreate. */
    if (!shape || shape->Flags & (SPARSE | DEFERRED_MAPPING))
        return 0;
    bool depth_is_layers = shape->Flags & (CUDA_ARRAY3D_LAYERED | CUDA_ARRAY3D_CUBEMAP);
    uint64_t elements = 0;
    for (unsigned level = 0; level < min_of(max_of(levels, 1), 64); level++) {
        uint64_t width = shape->Width >> level, height = shape->Height >> level;
        uint64_t depth = depth_is_layers ? shape->Depth : shape->Depth >> level;
        if (width == 0 && height == 0 && (depth_is_layers || depth == 0))
            break;
        elements += max_of(width, 1) * max_of(height, 1) * max_of(depth, 1);
    }
    return elements * element_bits(shape->Format, shape->NumChannels) / 8;
}

uint64_t array_bytes(const CUDA_ARRAY_DESCRIPTOR *shape) {
    if (!shape)
        return 0;
    return array_levels_bytes(
        &(CUDA_ARRAY3D_DESCRIPTOR){shape->Width, shape->Height, 0, shape->Format, shape->NumChannels, 0}, 1);
}
