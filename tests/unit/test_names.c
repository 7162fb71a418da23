/* What is made of functions' names. */
#include "support/harness.h"
#include "symbols/names.h"

static const struct {
    const char *function;
    bool is_allocator, is_constructor;
} names[] = {
    {"checked_malloc", true},
    {"gpuAlloc", true},
    {"GPUAlloc", true},
    {"util::make_device_buffer<std::pair<int, int> >", true},
    {"gpu::device_allocator<float>::allocate", true},
    {"zeros", true},
    {"DeviceBuffer<ns::Cell>::DeviceBuffer", true, true},
    {"gpu::storage<float, gpu::heap<float> >::storage", true, true},
    {"(anonymous namespace)::GpuArray::resize", true},
    {"__init__", false, true},
    {"Block::Block", false, true},
    {"FrameBuffer::FrameBuffer", false, true},
    {"Mesh::resize"},
    {"DeviceBuffer::~DeviceBuffer"},
    {"DeviceBuffer<int>::sort"},
    {"alloc_particles"},
    {"make_plan"},
    {"operator<"},
    {"::"},
    {""},
};

TEST_EACH(allocators_and_constructors_are_known_by_name, SIMULATED, names) {
    ck_assert_msg(name_is_allocator(names[_i].function) == names[_i].is_allocator &&
                      name_is_constructor(names[_i].function) == names[_i].is_constructor,
                  "%s", names[_i].function);
}
