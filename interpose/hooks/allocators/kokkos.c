#include "hooks/allocators/kokkos.h"

#include <dlfcn.h>
#include <errno.h>
#include <sys/auxv.h>

#include "common/codec.h"
#include "hooks/allocators/adapter.h"
#include "hooks/allocators/symbol_table.h"
#include "stack/stack.h"
#include "system/code_file.h"

#define HAS_TOOL "_ZN6Kokkos5Tools20profileLibraryLoadedEv"
#define SET_CALLBACK \
    "_ZN6Kokkos5Tools12Experimental26set_allocate_data_callbackEPFv28Kokkos_Profiling_SpaceHandlePKcPKvmE"

/* Each copy of CUDA's runtime starts the driver once, but some libraries do so before every query. */
enum { SEARCHES_MOST = 16 };

struct space_handle {
    char name[64];
};

typedef void (*allocation_callback)(struct space_handle space, const char *label, const void *address, uint64_t bytes);

struct interface {
    bool (*has_tool)(void);
    void (*set_callback)(allocation_callback);
};

static const char taken[] = "another Kokkos tool is loaded, and Kokkos takes only one";
static atomic_bool is_found;

/* A View in host memory is no block of the driver's, and so gets no label. */
static void label_view(struct space_handle space, const char *label, const void *address, uint64_t bytes) {
    (void)space;
    (void)bytes;
    int saved_errno = errno;
    if (address && label && adapter_is_recording())
        adapter_label((struct cudaspy_label){(uint64_t)address, {label, strnlen(label, CUDASPY_NAME_MAX)}});
    errno = saved_errno;
}

/* In that file and its dependencies, or with no path, among all that is global. */
static struct interface find_exported(const char *path) {
    void *has_tool = path ? loader_symbol_in(path, HAS_TOOL, NULL) : loader_symbol(RTLD_DEFAULT, HAS_TOOL, NULL);
    void *set_callback =
        path ? loader_symbol_in(path, SET_CALLBACK, NULL) : loader_symbol(RTLD_DEFAULT, SET_CALLBACK, NULL);
    return (struct interface){(bool (*)(void))has_tool, (void (*)(allocation_callback))set_callback};
}

/* For a copy that was loaded with RTLD_LOCAL. To list all the files instead would wait for any thread that is doing so.
 */
static struct interface find_among_callers(const void *base) {
    struct interface interface = {0};
    struct stack *stack = stack_capture(base, false);
    if (!stack)
        return interface;
    struct code_file file = {0};
    for (size_t depth = 0; depth < stack->native_depth && !interface.has_tool; depth++) {
        uintptr_t address = stack->native[depth].return_address;
        if ((address < file.start || address >= file.end) && code_file_of_frame(address, &file))
            interface = find_exported(file.name);
    }
    stack_release(stack);
    return interface;
}

/* Kokkos is most often linked statically. */
static struct interface find_in_program(void) {
    struct interface interface = {0};
    struct code_file program;
    struct symbol_table symbols;
    if (!code_file_of_frame(getauxval(AT_ENTRY), &program) || !symbol_table_open(&symbols, "/proc/self/exe"))
        return interface;
    uintptr_t has_tool = symbol_table_function(&symbols, HAS_TOOL);
    uintptr_t set_callback = has_tool ? symbol_table_function(&symbols, SET_CALLBACK) : 0;
    symbol_table_close(&symbols);
    if (has_tool)
        interface.has_tool = (bool (*)(void))(program.bias + has_tool);
    if (set_callback)
        interface.set_callback = (void (*)(allocation_callback))(program.bias + set_callback);
    return interface;
}

void kokkos_attach(void *base, const char *symbol) {
    (void)symbol;
    static atomic_uint searches;
    if (is_found || searches >= SEARCHES_MOST)
        return;
    bool is_first = searches++ == 0;
    struct interface interface = find_exported(NULL);
    if (!interface.has_tool && is_first)
        interface = find_in_program();
    if (!interface.has_tool)
        interface = find_among_callers(base);
    if (!interface.has_tool || atomic_exchange(&is_found, true))
        return;
    if (!interface.set_callback)
        adapter_decline(CUDASPY_KOKKOS, "the linker left out the function that sets Kokkos's callback");
    else if (interface.has_tool())
        adapter_decline(CUDASPY_KOKKOS, taken);
    else
        interface.set_callback(label_view);
}

void kokkos_give_way(void *handle, const char *symbol) {
    (void)handle;
    (void)symbol;
    if (record_started())
        adapter_decline(CUDASPY_KOKKOS, taken);
}
