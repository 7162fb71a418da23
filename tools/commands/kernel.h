/* What `kernel`, which adds a kernel to Jupyter, and `ipykernel`, which starts it, agree on. */
#ifndef COMMANDS_KERNEL_H
#define COMMANDS_KERNEL_H

/* Jupyter starts a kernel in its notebook's directory. */
#define KERNEL_LOG_DIRECTORY "cudaspy-logs"

#endif
