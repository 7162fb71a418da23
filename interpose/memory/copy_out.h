/* How a chunk is copied off the device. The copy engine fills the bus's queues, and the driver's calls that remap
 * chunks meanwhile then wait behind it. A kernel of one block is slower, but leaves them room. Which way ends an
 * exchange sooner depends on the machine, so both are timed. Hold the chunks' lock, except where it says not to. */
#ifndef MEMORY_COPY_OUT_H
#define MEMORY_COPY_OUT_H

#include "system/driver.h"

/* Without the lock, since the driver may load its compiler. A context that cannot have the kernel uses the engine. */
void copy_out_context_opened(CUcontext context);
void copy_out_context_closing(CUcontext context);

/* With the context current. */
CUresult copy_out_queue(CUcontext context, CUdeviceptr to, CUdeviceptr from, CUstream stream);

/* A round of copies, in and out, has ended. `copies` is 0 if its time says nothing about them. */
void copy_out_round_ended(uint64_t copies, uint64_t elapsed_us);

#endif
