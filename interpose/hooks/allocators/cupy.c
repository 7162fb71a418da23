#include "hooks/allocators/cupy.h"

#include <errno.h>

#include "census/interpreter.h"
#include "hooks/allocators/adapter.h"
#include "stack/python.h"
#include "system/code_file.h"

/* The starts of CPython's structures, which are the same in every version that is supported. */
struct type_object {
    ssize_t references;
    const struct type_object *type;
    ssize_t length;
    const char *name;
    ssize_t basic_bytes, item_bytes;
    void (*deallocate)(struct object *);
};

struct function_object {
    ssize_t references;
    const struct type_object *type;
    struct python_method *method;
};

struct descriptor_object {
    ssize_t references;
    const struct type_object *type;
    const void *owner, *name, *qualified_name;
    void *definition; /* a python_method or a property */
};

/* CuPy's BaseMemory. Its properties would make a Python number for each field, which costs as much as the record. */
struct memory_object {
    ssize_t references;
    const struct type_object *type;
    uint64_t address, bytes;
    int device;
};

typedef struct object *(*getter)(struct object *self, void *closure);

struct property {
    const char *name;
    getter get;
    const void *set, *documentation;
    void *closure;
};

enum { SLOT_DEALLOCATE = 52, SLOT_FINALIZE = 80 };
enum { TAKES_VECTOR_AND_KEYWORDS = 0x82 };

typedef struct object *(*vector_function)(struct object *self, struct object *const *arguments, ssize_t count,
                                          struct object *keywords);

static struct {
    struct code_file file;
    vector_function malloc;
    void (*deallocate)(struct object *);
    struct object *pooled_type, *out_of_memory;
    const struct property *memory, *identity;
    struct object *plain_identity; /* the last that was found to be plain device memory's */
} cupy;

static const struct type_object *type_of(const struct object *object) {
    return ((const struct function_object *)(const void *)object)->type;
}

static struct object *read_property(const struct property *property, struct object *object) {
    return property->get(object, property->closure);
}

static const struct memory_object *fields_of(const struct object *memory) {
    return (const void *)memory;
}

/* A pool can also be made over managed memory, or over another framework's tensors. */
static bool is_plain_device_memory(struct object *memory) {
    /* CuPy 13 does not say. */
    if (!cupy.identity) {
        driver_attach();
        struct driver_place place = driver_place_of(fields_of(memory)->address, 0);
        return !place.is_managed && !place.is_on_host;
    }
    struct object *identity = read_property(cupy.identity, memory);
    bool is_plain = identity && identity == cupy.plain_identity;
    if (!is_plain && identity && identity != cpython.none) {
        const char *text = cpython.PyUnicode_AsUTF8(identity);
        is_plain = text && (strcmp(text, "Memory") == 0 || strcmp(text, "MemoryAsync") == 0);
    }
    cpython.Py_DecRef(is_plain ? cupy.plain_identity : identity);
    cupy.plain_identity = is_plain ? identity : cupy.plain_identity;
    return is_plain;
}

static HOT void note_array(const void *base, struct object *pointer) {
    struct object *memory = read_property(cupy.memory, pointer);
    /* An empty array has no place in the pool. */
    if (memory && (const void *)type_of(memory) == cupy.pooled_type && is_plain_device_memory(memory)) {
        unsigned device = driver_device_number(fields_of(memory)->device);
        struct origin origin = adapter_origin(CUDASPY_CUPY, base, device);
        adapter_granted(&origin, fields_of(memory)->address, fields_of(memory)->bytes);
    }
    cpython.Py_DecRef(memory);
}

static COLD void note_refusal(const void *base, struct object *size) {
    struct object *type, *error, *traceback;
    cpython.PyErr_Fetch(&type, &error, &traceback);
    size_t bytes = cpython.PyLong_AsSize_t(size);
    cpython.PyErr_Restore(type, error, traceback);
    struct origin origin = adapter_origin(CUDASPY_CUPY, base, adapter_likely_device());
    adapter_refused(&origin, bytes == SIZE_MAX ? 0 : bytes, false);
}

static struct object *malloc_from_pool(struct object *pool, struct object *const *arguments, ssize_t count,
                                       struct object *keywords) {
    enum cudaspy_allocator_id before = adapter_mark_calls(CUDASPY_CUPY);
    struct object *pointer = cupy.malloc(pool, arguments, count, keywords);
    adapter_mark_calls(before);
    int saved_errno = errno;
    if (pointer && adapter_is_recording())
        note_array(__builtin_frame_address(0), pointer);
    else if (!pointer && !record_is_interrupted() && cpython.PyErr_ExceptionMatches(cupy.out_of_memory))
        note_refusal(__builtin_frame_address(0), arguments[0]);
    errno = saved_errno;
    return pointer;
}

static HOT void deallocate_pooled(struct object *memory) {
    int saved_errno = errno;
    /* In a pool over another's arrays, one of those can have the same address. */
    if (adapter_is_recording() && (!cupy.identity || is_plain_device_memory(memory)))
        adapter_releasing(CUDASPY_CUPY, fields_of(memory)->address);
    errno = saved_errno;
    cupy.deallocate(memory);
}

/* Borrowed from its owner, which keeps it. NULL if either is missing. */
static struct object *member(struct object *owner, const char *name) {
    struct object *found = owner ? cpython.PyObject_GetAttrString(owner, name) : NULL;
    cpython.PyErr_Clear();
    cpython.Py_DecRef(found);
    return found;
}

static bool is_a(const struct object *object, const char *type_name) {
    if (!object)
        return false;
    /* Cython puts its own version before a dot. */
    const char *name = type_of(object)->name, *dot = strrchr(name, '.');
    return strcmp(dot ? dot + 1 : name, type_name) == 0;
}

static bool is_cupys(const void *address) {
    return (uintptr_t)address >= cupy.file.start && (uintptr_t)address < cupy.file.end;
}

static const struct property *find_property(struct object *type, const char *name) {
    struct object *found = member(type, name);
    if (!is_a(found, "getset_descriptor"))
        return NULL;
    const struct property *property = ((struct descriptor_object *)(void *)found)->definition;
    return is_cupys(property) && is_cupys((void *)property->get) ? property : NULL;
}

static struct python_method *find_method(struct object *type, const char *name) {
    struct object *found = member(type, name);
    struct python_method *method = NULL;
    if (is_a(found, "method_descriptor"))
        method = ((struct descriptor_object *)(void *)found)->definition;
    else if (is_a(found, "cython_function_or_method"))
        method = ((struct function_object *)(void *)found)->method;
    if (!method || !is_cupys(method) || !is_cupys(method->name) || strcmp(method->name, name) != 0)
        return NULL;
    return is_cupys((void *)method->function) ? method : NULL;
}

/* Cython's destructor looks for itself in the type only if there is a finalizer. */
static bool has_plain_destructor(struct object *type) {
    if (!is_a(type, "type"))
        return false;
    void *deallocate = (void *)((struct type_object *)(void *)type)->deallocate;
    return cpython.PyType_GetSlot(type, SLOT_DEALLOCATE) == deallocate && is_cupys(deallocate) &&
           !cpython.PyType_GetSlot(type, SLOT_FINALIZE);
}

static bool set_field(struct object *module, struct object *memory, const char *name, int value) {
    const struct property *inherited = find_property(cupy.pooled_type, name);
    if (!inherited || inherited != find_property(member(module, "BaseMemory"), name))
        return false;
    struct object *result = cpython.PyObject_CallMethod(memory, "__setattr__", "si", name, value);
    cpython.Py_DecRef(result);
    return result != NULL;
}

/* Gives a new BaseMemory three numbers, and looks for each where it should be. */
static bool has_known_fields(struct object *module) {
    enum { ADDRESS = 0x1234567, BYTES = 0x2345678, DEVICE = 0x3456789 };
    struct object *memory = cpython.PyObject_CallMethod(module, "BaseMemory", NULL);
    const struct memory_object *fields = fields_of(memory);
    bool is_set = memory && type_of(memory)->basic_bytes >= (ssize_t)sizeof *fields &&
                  set_field(module, memory, "ptr", ADDRESS) && set_field(module, memory, "size", BYTES) &&
                  set_field(module, memory, "device_id", DEVICE);
    bool is_known = is_set && fields->address == ADDRESS && fields->bytes == BYTES && fields->device == DEVICE;
    cpython.PyErr_Clear();
    cpython.Py_DecRef(memory);
    return is_known;
}

static bool take_functions(struct object *module) {
    cupy.pooled_type = member(module, "PooledMemory");
    cupy.out_of_memory = member(module, "OutOfMemoryError");
    cupy.memory = find_property(member(module, "MemoryPointer"), "mem");
    cupy.identity = find_property(cupy.pooled_type, "identity");
    struct python_method *method = find_method(member(module, "MemoryPool"), "malloc");
    bool has_properties = cupy.memory && has_known_fields(module);
    bool has_method = method && method->flags == TAKES_VECTOR_AND_KEYWORDS;
    if (!has_properties || !has_method || !cupy.out_of_memory || !has_plain_destructor(cupy.pooled_type))
        return false;

    /* A reference for good, in case the program rebinds the name. */
    cpython.Py_BuildValue("O", cupy.out_of_memory);
    struct type_object *pooled_type = (void *)cupy.pooled_type;
    cupy.deallocate = pooled_type->deallocate;
    pooled_type->deallocate = deallocate_pooled;
    cupy.malloc = (vector_function)(void *)method->function;
    method->function = (__typeof__(method->function))(void *)malloc_from_pool;
    return true;
}

/* NULL until the module's own code has run to its end. */
static struct object *finished_module(void) {
    struct object *module = cpython.PyDict_GetItemString(cpython.PyImport_GetModuleDict(), "cupy.cuda.memory");
    struct object *is_initializing = member(member(module, "__spec__"), "_initializing");
    return is_initializing && cpython.PyObject_IsTrue(is_initializing) == 0 ? module : NULL;
}

void cupy_attach(void *handle, const char *symbol) {
    static _Atomic enum { NOT_LOADED, LOADING, SETTLED } stage;
    if (stage == NOT_LOADED && strcmp(symbol, "PyInit_memory") == 0) {
        void *entry_point = loader_symbol(handle, symbol, NULL);
        if (!entry_point || !code_file_find((uintptr_t)entry_point, &cupy.file) ||
            !strstr(cupy.file.name, allocators[CUDASPY_CUPY].path_parts))
            return;
        python_attach();
        stage = interpreter_is_running() ? LOADING : SETTLED;
        return;
    }
    struct object *module = stage == LOADING && cpython.PyGILState_Check() ? finished_module() : NULL;
    if (!module)
        return;
    stage = SETTLED;
    if (!take_functions(module))
        adapter_decline(CUDASPY_CUPY, "its pool's classes are not the known ones, or another tool has changed them");
}
