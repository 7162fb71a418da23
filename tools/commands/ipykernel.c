/* What Jupyter runs to start a kernel of `cudaspy kernel`. It becomes the kernel, and does not stand in front of it as
 * `run` does, because a kernel watches its parent in order to end with the server. */
#include <sys/mman.h>

#include "commands/command.h"
#include "launch/installation.h"
#include "launch/recording.h"
#include "model/notebook.h"

__asm__(".pushsection .rodata\nextension_source: .incbin \"tools/notebook/cudaspy.py\"\n.byte 0\n.popsection");
extern const char extension_source[] __attribute__((visibility("hidden")));

enum { DIRECTORY, CONNECTION };

/* The source is handed over at each start, so that it is always this release's and needs no place on Python's path. */
static const char *argument_to_load_extension(void) {
    int source = memfd_create("cudaspy.py", 0);
    dprintf(source, "%s\nload_ipython_extension(get_ipython())\n", extension_source);
    lseek(source, 0, SEEK_SET);
    return text_format("--IPKernelApp.code_to_run=exec(compile(open(%d).read(), '<frozen cudaspy>', 'exec'), {})",
                       source);
}

static const char *choose_directory(const char *given) {
    const char *variable = getenv("CUDASPY_DIR");
    if (given)
        return given;
    return variable && *variable ? logs_default_directory() : KERNEL_LOG_DIRECTORY;
}

static int run(const struct arguments *arguments) {
    const char *connection = arguments->values[CONNECTION];
    if (!connection || arguments->operand_count == 0)
        return complain("ipykernel is for Jupyter to run; see: cudaspy kernel --help");
    if (!recording_take_on(choose_directory(arguments->values[DIRECTORY]), notebook_run_name(basename(connection))))
        return EXIT_BAD_INPUT;
    setenv("CUDASPY_PROGRAM", installation_program(), 1);
    text_list words = {0};
    for (size_t index = 0; index < arguments->operand_count; index++)
        ARRAY_ADD(words, arguments->operands[index]);
    ARRAY_ADD(words, argument_to_load_extension());
    ARRAY_ADD(words, NULL);
    execvp(words.items[0], (char *const *)words.items);
    return complain("cannot run %s: %s; add the kernel again with: cudaspy kernel", words.items[0], strerror(errno));
}

const struct command ipykernel_command = {
    "ipykernel",
    "-- PYTHON [ARGUMENT...]",
    "Start a recording kernel",
    "Jupyter runs this.",
    run,
    {[DIRECTORY] = {"dir", "DIR", "where logs go"},
     [CONNECTION] = {"connection", "FILE", "Jupyter's file for this kernel, whose name outlasts a restart"}},
    .operands_end_flags = true,
    .unlisted = true};
