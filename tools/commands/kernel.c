#include <sys/stat.h>

#include "base/files.h"
#include "commands/command.h"
#include "launch/installation.h"
#include "render/json_build.h"

enum { PYTHON, NAME, DIRECTORY };

#define NAME_CHARACTERS "abcdefghijklmnopqrstuvwxyz0123456789._-"

/* Without the current directory on its path, a project's own files cannot stand in for these modules. */
#define QUESTION                                                                                     \
    "import sys; sys.path = [entry for entry in sys.path if entry]\n"                                \
    "import importlib.util, os, jupyter_core.paths as paths\n"                                       \
    "if importlib.util.find_spec('ipykernel'):\n"                                                    \
    "    os.makedirs(kernels := os.path.join(paths.jupyter_data_dir(), 'kernels'), exist_ok=True)\n" \
    "    print('\\0' + sys.executable, kernels, sep='\\0', end='\\0')"

struct python {
    const char *path, *kernels_directory;
};

/* Returns false unless it runs and has ipykernel. What a site's start-up code prints comes before the first NUL. */
static bool ask(const char *command, struct python *python) {
    FILE *answer = memory_required(
        popen(text_format("%s -c %s 2>/dev/null", text_for_shell(command), text_for_shell(QUESTION)), "r"));
    text_list parts = {0};
    char *part = NULL;
    for (size_t size = 0; getdelim(&part, &size, '\0', answer) > 0;)
        ARRAY_ADD(parts, text_format("%s", part));
    free(part);
    if (pclose(answer) != 0 || parts.count < 3)
        return false;
    *python = (struct python){parts.items[1], parts.items[2]};
    return true;
}

/* The environment that cudaspy is installed in comes first, whether or not it has been activated. */
static bool find_python(const char *given, struct python *python) {
    text_list candidates = {0};
    if (given) {
        ARRAY_ADD(candidates, given);
    } else {
        if (access(installation_path("../pyvenv.cfg"), F_OK) == 0 ||
            access(installation_path("../conda-meta"), F_OK) == 0)
            ARRAY_ADD(candidates, installation_path("python"));
        ARRAY_ADD(candidates, "python");
        ARRAY_ADD(candidates, "python3");
    }
    ARRAY_EACH (candidates, command)
        if (ask(*command, python))
            return true;
    if (given)
        complain("%s is not a Python that has ipykernel; give one, or run: %s -m pip install ipykernel", given,
                 text_for_shell(given));
    else
        complain(
            "no Python here has ipykernel; run `pip install ipykernel`, or name your notebooks' Python with --python");
    return false;
}

/* Jupyter reads names in any letter case, and allows few characters. NULL after a message. */
static const char *name_from(const char *given) {
    char *name = text_format("%s", given ? given : "cudaspy");
    for (char *letter = name; *letter; letter++)
        *letter = ascii_lower(*letter);
    if (*name && *name != '.' && !name[strspn(name, NAME_CHARACTERS)])
        return name;
    complain("--name \"%s\": expected letters, digits, dots, dashes and underscores, and no dot first", given);
    return NULL;
}

static bool is_anothers(const char *path) {
    json_object *known = json_object_from_file(path), *mark;
    bool is_ours = known && json_pointer_get(known, "/metadata/cudaspy", &mark) == 0;
    json_object_put(known);
    return known && !is_ours;
}

static json_object *describe(const char *name, const char *python, const char *directory) {
    json_object *kernel = json_object_new_object(), *words = json_add_array(kernel, "argv");
    json_add_text(words, NULL, installation_program());
    json_add_text(words, NULL, "ipykernel");
    if (directory)
        json_add_text(words, NULL, text_format("--dir=%s", files_absolute(directory)));
    const char *rest[] = {
        "--connection={connection_file}", "--", python, "-m", "ipykernel_launcher", "-f", "{connection_file}"};
    for (size_t index = 0; index < COUNT_OF(rest); index++)
        json_add_text(words, NULL, rest[index]);
    json_add_text(kernel, "display_name", text_format("Python (%s)", name));
    json_add_text(kernel, "language", "python");
    json_object *metadata = json_add_object(kernel, "metadata");
    json_add(metadata, "debugger", json_object_new_boolean(true));
    json_add(metadata, "cudaspy", json_object_new_boolean(true));
    return kernel;
}

static int run(const struct arguments *arguments) {
    const char *name = name_from(arguments->values[NAME]);
    struct python python;
    if (!name || !installation_library() || !find_python(arguments->values[PYTHON], &python))
        return EXIT_BAD_INPUT;
    const char *folder = text_format("%s/%s", python.kernels_directory, name),
               *path = text_format("%s/kernel.json", folder);
    if (is_anothers(path))
        return complain("%s is a kernel that cudaspy did not add; choose another --name", folder);
    mkdir(folder, 0777);
    FILE *out = command_open_output(path, false);
    if (!out)
        return EXIT_BAD_INPUT;
    json_print(out, describe(name, python.path, arguments->values[DIRECTORY]));
    int status = command_close_output(out, path);
    if (status == 0)
        printf("Added \"Python (%s)\" to Jupyter. It records %s.\n"
               "Choose it as your notebook's kernel, and after an error, run %%cudaspy in a cell.\n",
               name, python.path);
    return status;
}

const struct command kernel_command = {
    "kernel",
    "",
    "Add a recording kernel to Jupyter",
    "After an error in it, %cudaspy shows the report. `jupyter kernelspec remove NAME` removes it.",
    run,
    {[PYTHON] = {"python", "FILE",
                 "the Python to run, which needs ipykernel (default: that of cudaspy's own environment, or in PATH)"},
     [NAME] = {"name", "NAME", "the kernel's name, to have one for each environment (default: cudaspy)"},
     [DIRECTORY] = {"dir", "DIR",
                    "where logs go (default: CUDASPY_DIR, or " KERNEL_LOG_DIRECTORY " beside each notebook)"}}};
