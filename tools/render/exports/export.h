/* Other tools' formats. Each is one file and one row here. */
#ifndef RENDER_EXPORTS_EXPORT_H
#define RENDER_EXPORTS_EXPORT_H

#include "model/model.h"

enum instant { AT_PEAK, AT_FAILURE, AT_EXIT };

struct export {
    FILE *out;
    const struct model *model;
    enum instant instant;
};

/* name, writer, the model that it needs, whether it is binary */
#define EXPORTS(X)                                        \
    X("perfetto", export_perfetto, MODEL_DETAILED, false) \
    X("pprof", export_pprof, MODEL_BLOCKS, true)          \
    X("pytorch", export_pytorch, MODEL_BLOCKS, true)      \
    X("folded", export_folded, MODEL_BLOCKS, false)       \
    X("csv", export_csv, MODEL_SUMMARY, false)            \
    X("prometheus", export_prometheus, MODEL_SUMMARY, false)

#define EXPORT_DECLARATION(name, writer, depth, binary) void writer(const struct export *export);
EXPORTS(EXPORT_DECLARATION)

/* The device at the chosen instant; NULL for AT_FAILURE if it had none. */
const struct moment *export_moment(const struct export *export, const struct process *process,
                                   const struct device *device);

#endif
