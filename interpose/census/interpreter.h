/* The program's CPython, through symbols that are looked up when they are first needed. */
#ifndef CENSUS_INTERPRETER_H
#define CENSUS_INTERPRETER_H

#include <stdbool.h>
#include <sys/types.h>

/* A PyObject. */
struct object;

/* A PyMethodDef. */
struct python_method {
    const char *name;
    struct object *(*function)(struct object *self, struct object *arguments);
    int flags;
    const char *documentation;
};

enum { PYTHON_TAKES_TUPLE = 1, PYTHON_FILE_INPUT = 257 };

typedef int (*python_audit_hook)(const char *event, struct object *arguments, void *data);

/* symbol, result, parameters. Each is a member of `cpython`, and needs the GIL unless CPython's manual says not. */
#define CPYTHON_FUNCTIONS(X)                                                                          \
    X(Py_BuildValue, struct object *, (const char *, ...))                                            \
    X(Py_CompileString, struct object *, (const char *, const char *, int))                           \
    X(Py_DecRef, void, (struct object *))                                                             \
    X(Py_IsInitialized, int, (void))                                                                  \
    X(PyArg_ParseTuple, int, (struct object *, const char *, ...))                                    \
    X(PyCFunction_NewEx, struct object *, (struct python_method *, struct object *, struct object *)) \
    X(PyDict_GetItemString, struct object *, (struct object *, const char *))                         \
    X(PyDict_SetItemString, int, (struct object *, const char *, struct object *))                    \
    X(PyErr_Clear, void, (void))                                                                      \
    X(PyErr_ExceptionMatches, int, (struct object *))                                                 \
    X(PyErr_Fetch, void, (struct object **, struct object **, struct object **))                      \
    X(PyErr_GetExcInfo, void, (struct object **, struct object **, struct object **))                 \
    X(PyErr_NormalizeException, void, (struct object **, struct object **, struct object **))         \
    X(PyErr_Restore, void, (struct object *, struct object *, struct object *))                       \
    X(PyErr_SetObject, void, (struct object *, struct object *))                                      \
    X(PyEval_EvalCode, struct object *, (struct object *, struct object *, struct object *))          \
    X(PyGC_Disable, int, (void))                                                                      \
    X(PyGC_Enable, int, (void))                                                                       \
    X(PyGILState_Check, int, (void))                                                                  \
    X(PyGILState_GetThisThreadState, char *, (void))                                                  \
    X(PyImport_GetModuleDict, struct object *, (void))                                                \
    X(PyInterpreterState_Main, void *, (void))                                                        \
    X(PyList_Append, int, (struct object *, struct object *))                                         \
    X(PyList_GetItem, struct object *, (struct object *, ssize_t))                                    \
    X(PyList_Size, ssize_t, (struct object *))                                                        \
    X(PyLong_AsLong, long, (struct object *))                                                         \
    X(PyLong_AsSize_t, size_t, (struct object *))                                                     \
    X(PyObject_CallFunction, struct object *, (struct object *, const char *, ...))                   \
    X(PyObject_CallMethod, struct object *, (struct object *, const char *, const char *, ...))       \
    X(PyObject_GetAttrString, struct object *, (struct object *, const char *))                       \
    X(PyObject_IsTrue, int, (struct object *))                                                        \
    X(PyObject_Type, struct object *, (struct object *))                                              \
    X(PySys_AddAuditHook, int, (python_audit_hook, void *))                                           \
    X(PySys_GetObject, struct object *, (const char *))                                               \
    X(PyType_GetSlot, void *, (struct object *, int))                                                 \
    X(PyUnicode_AsUTF8, const char *, (struct object *))                                              \
    /* The last argument is new in 3.12, where 0 lets any thread make the call. */                    \
    X(_PyEval_AddPendingCall, int, (void *interpreter, int (*call)(void *), void *data, int main_thread_only))

#define CPYTHON_MEMBER(symbol, result, parameters) result(*symbol) parameters;

extern struct cpython {
    CPYTHON_FUNCTIONS(CPYTHON_MEMBER)
    struct object *none;
} cpython;

/* Whether a supported interpreter is running, which makes `cpython` usable. Needs no GIL. */
bool interpreter_is_running(void);

/* Whether that code address is the interpreter's own. */
bool interpreter_contains(const void *address);

/* What is called, with the GIL, at the interpreter's next safe point. `raised` is NULL, or a tuple that ends with the
 * exception just raised and its traceback (None if the exception has it). It returns -1 with an exception set, or 0. */
typedef int (*interpreter_callback)(struct object *raised);

/* Has the callback run soon, perhaps more than once: on this thread if it runs Python, and on another that may come
 * first. Needs no GIL, and takes none. The callback is always the same. */
void interpreter_call_soon(interpreter_callback callback, bool on_this_thread);

/* The rest need the GIL. */

bool interpreter_handles_exception(void);

/* What interpreter_enter has set aside. */
struct interpreter_visit {
    struct object *error_type, *error, *traceback;
    struct object *compiler_module, *compiler_callback;
    bool collected;
};

/* Between the two, Python code runs unseen by the collector, debuggers, profilers and torch.compile, and an exception
 * that was on its way waits. If `interruption` is not NULL, it is raised in that one's place, and the result is -1. */
void interpreter_enter(struct interpreter_visit *visit);
int interpreter_leave(struct interpreter_visit *visit, struct object *interruption);

/* A frame object's local variable, borrowed, or NULL if it is unbound. Only before 3.13. */
struct object *interpreter_local(const struct object *frame, unsigned index);

#endif
