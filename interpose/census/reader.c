#include "census/reader.h"

#include "census/ancestry.h"
#include "common/codec.h"
#include "common/proc.h"
#include "record/blocks.h"
#include "record/options.h"
#include "stack/python.h"

/* boot.py comes first, and loads the others. */
/* clang-format off */
#define SOURCES(X) \
    X(boot) X(arrays) X(claims) X(convolutions) X(facts) X(frames) X(graphs) X(limits) X(main) X(models) \
    X(objects) X(paths) X(remainder) X(tensors) X(walk) X(words)
/* clang-format on */

#define SOURCE_TEXT(name)                                                                                            \
    __asm__(".pushsection .rodata\ncensus_" #name "_py: .incbin \"interpose/census/python/" #name ".py\"\n.byte 0\n" \
            ".popsection");                                                                                          \
    extern const char census_##name##_py[] __attribute__((visibility("hidden")));
#define SOURCE_ROW(name) {#name, census_##name##_py},

SOURCES(SOURCE_TEXT)

static const struct { const char *name, *text; } sources[] = {SOURCES(SOURCE_ROW)};

/* A census stays in the log through every fold, so it may take only a small part of the cap. */
enum { NAMED_MOST = 20000, LOG_BYTES_PER_NAMED = 8192 };

static struct object *read_source(struct object *self, struct object *arguments) {
    (void)self;
    const char *name;
    if (!cpython.PyArg_ParseTuple(arguments, "s", &name))
        return NULL;
    for (size_t index = 0; index < COUNT_OF(sources); index++)
        if (strcmp(sources[index].name, name) == 0)
            return cpython.Py_BuildValue("s", sources[index].text);
    return cpython.Py_BuildValue("");
}

static struct object *read_local(struct object *self, struct object *arguments) {
    (void)self;
    struct object *frame;
    unsigned index;
    if (!cpython.PyArg_ParseTuple(arguments, "OI", &frame, &index))
        return NULL;
    struct object *value = interpreter_local(frame, index);
    return cpython.Py_BuildValue("O", value ? value : cpython.none);
}

static struct object *find_block(struct object *self, struct object *arguments) {
    (void)self;
    unsigned long long address;
    struct block block;
    if (!cpython.PyArg_ParseTuple(arguments, "K", &address))
        return NULL;
    bool is_found = blocks_find(CUDASPY_KIND_TENSOR, address, &block) ||
                    (blocks_find(CUDASPY_KIND_LINEAR, address, &block) && cudaspy_kind_on_device(block.kind));
    if (!is_found)
        return cpython.Py_BuildValue("");
    return cpython.Py_BuildValue("IK", (unsigned)block.device, (unsigned long long)block.bytes);
}

/* In C, because between two lines of Python the interpreter would give the GIL to a thread that has asked for it. */
static struct object *hold_with_interval(struct object *self, struct object *arguments) {
    (void)self;
    double interval_s, hold_s, former_s;
    struct object *set_interval = cpython.PySys_GetObject("setswitchinterval");
    if (!cpython.PyArg_ParseTuple(arguments, "ddd", &interval_s, &hold_s, &former_s))
        return NULL;
    struct object *result = cpython.PyObject_CallFunction(set_interval, "d", interval_s);
    if (!result)
        return NULL;
    cpython.Py_DecRef(result);
    usleep((useconds_t)(hold_s * 1e6));
    cpython.Py_DecRef(cpython.PyObject_CallFunction(set_interval, "d", former_s));
    return cpython.Py_BuildValue("d", (double)clock_us(CLOCK_MONOTONIC) / 1e6);
}

/* native.pyi describes them. */
static struct python_method natives[] = {{"source", read_source, PYTHON_TAKES_TUPLE},
                                         {"local", read_local, PYTHON_TAKES_TUPLE},
                                         {"block", find_block, PYTHON_TAKES_TUPLE},
                                         {"hold_with_interval", hold_with_interval, PYTHON_TAKES_TUPLE},
                                         {"ancestry", ancestry_find, PYTHON_TAKES_TUPLE}};

static struct object *function_of(struct python_method *method) {
    return cpython.PyCFunction_NewEx(method, NULL, NULL);
}

static struct object *native_functions(void) {
    struct object *functions = cpython.Py_BuildValue("{}");
    for (size_t index = 0; functions && index < COUNT_OF(natives); index++) {
        struct object *function = function_of(&natives[index]);
        if (function)
            cpython.PyDict_SetItemString(functions, natives[index].name, function);
        cpython.Py_DecRef(function);
    }
    return functions;
}

/* boot.py's `call`, or NULL. */
static struct object *load(void) {
    static struct object *call;
    if (call)
        return call;
    struct object *globals = cpython.Py_BuildValue("{sN}", "NATIVES", native_functions());
    struct object *code = NULL;
    if (globals)
        code = cpython.Py_CompileString(sources[0].text, PYTHON_OWN_FILE "boot>", PYTHON_FILE_INPUT);
    struct object *result = code ? cpython.PyEval_EvalCode(code, globals, globals) : NULL;
    if (result)
        call = cpython.PyDict_GetItemString(globals, "call");
    else
        cpython.Py_DecRef(globals);
    cpython.Py_DecRef(result);
    cpython.Py_DecRef(code);
    return call;
}

/* Returns what boot.py's `call` does, or NULL with an exception set. */
static struct object *call_through_boot(const char *name, struct object *arguments) {
    struct object *call = arguments ? load() : NULL;
    return call ? cpython.PyObject_CallFunction(call, "sO", name, arguments) : NULL;
}

/* A signal's handler can also raise while boot.py loads, or outside the `try` of its `call`. Raised again inside that,
 * the exception is told from one of our own. */
static struct object *raise_again(void) {
    struct object *type, *error, *traceback;
    cpython.PyErr_Fetch(&type, &error, &traceback);
    if (!type)
        return NULL;
    cpython.PyErr_NormalizeException(&type, &error, &traceback);
    struct object *arguments = cpython.Py_BuildValue("OO", error, traceback ? traceback : cpython.none);
    struct object *pair = call_through_boot("raise_again", arguments);
    struct object *owned[] = {arguments, type, error, traceback};
    for (size_t index = 0; index < COUNT_OF(owned); index++)
        cpython.Py_DecRef(owned[index]);
    return pair;
}

/* Calls a function of main.py, using up `arguments`. Its result is None if it failed. An exception that the program
 * must receive goes to *interruption. */
static struct object *call_main(const char *name, struct object *arguments, struct object **interruption) {
    struct object *pair = call_through_boot(name, arguments);
    if (!pair)
        pair = raise_again();
    struct object *result = cpython.none;
    struct object *error = cpython.none;
    if (pair)
        cpython.PyArg_ParseTuple(pair, "OO", &result, &error);
    cpython.PyErr_Clear();
    *interruption = error == cpython.none ? NULL : cpython.Py_BuildValue("O", error);
    result = cpython.Py_BuildValue("O", result);
    cpython.Py_DecRef(pair);
    cpython.Py_DecRef(arguments);
    return result;
}

static void write_named(struct object *row) {
    struct cudaspy_named named = {0};
    const char *holder, *container, *layer, *element, *shape;
    if (!cpython.PyArg_ParseTuple(row, "KKKKKKyyyyy", &named.device, &named.role, &named.flags, &named.address,
                                  &named.bytes, &named.items, &holder, &container, &layer, &element, &shape))
        return;
    named.holder = text_of(holder);
    named.container = text_of(container);
    named.layer = text_of(layer);
    named.element = text_of(element);
    named.shape = text_of(shape);
    record_write(&(struct cudaspy_record){CUDASPY_NAMED, .named = named});
}

static void write_fact(struct object *row) {
    const char *name, *text;
    uint64_t number;
    if (cpython.PyArg_ParseTuple(row, "yKy", &name, &number, &text))
        record_write(&(struct cudaspy_record){CUDASPY_FACT, .fact = {text_of(name), number, text_of(text)}});
}

static void write_each(struct object *rows, void (*write_row)(struct object *)) {
    for (ssize_t index = 0; index < cpython.PyList_Size(rows); index++)
        write_row(cpython.PyList_GetItem(rows, index));
}

static void write_census(struct object *result, uint64_t elapsed_us) {
    struct cudaspy_census census = {.elapsed_us = elapsed_us};
    const char *problem = "the interpreter could not finish it";
    struct object *named, *facts;
    bool is_read =
        result != cpython.none && cpython.PyArg_ParseTuple(result, "KyOO", &census.objects, &problem, &named, &facts);
    census.problem = text_of(problem);
    record_write(&(struct cudaspy_record){CUDASPY_CENSUS, .census = census});
    if (!is_read)
        return;
    write_each(facts, write_fact);
    write_each(named, write_named);
}

int reader_take(const struct shortage_place *place, enum reader_occasion occasion, struct object *raised) {
    uint64_t start_us = clock_us(CLOCK_MONOTONIC);
    uint64_t named_most = min_of(NAMED_MOST, options.log_max_bytes / LOG_BYTES_PER_NAMED);
    struct interpreter_visit visit;
    struct object *interruption;
    interpreter_enter(&visit);
    struct object *arguments =
        cpython.Py_BuildValue("KKiiOK", place->thread, (uint64_t)(uintptr_t)place->code, place->offset, (int)occasion,
                              raised ? raised : cpython.none, named_most);
    struct object *result = call_main("take", arguments, &interruption);
    write_census(result, clock_us(CLOCK_MONOTONIC) - start_us);
    cpython.Py_DecRef(result);
    return interpreter_leave(&visit, interruption);
}

int reader_find_ending(enum reader_ending *ending) {
    struct interpreter_visit visit;
    struct object *interruption;
    int number = ENDED_NOTHING;
    interpreter_enter(&visit);
    struct object *result = call_main("find_ending", cpython.Py_BuildValue("()"), &interruption);
    if (result != cpython.none)
        number = (int)cpython.PyLong_AsLong(result);
    *ending = (enum reader_ending)number;
    cpython.Py_DecRef(result);
    return interpreter_leave(&visit, interruption);
}

int reader_register(const char *function, struct python_method *method) {
    struct interpreter_visit visit;
    struct object *interruption;
    interpreter_enter(&visit);
    cpython.Py_DecRef(call_main(function, cpython.Py_BuildValue("(N)", function_of(method)), &interruption));
    return interpreter_leave(&visit, interruption);
}
