#include "render/exports/export.h"

const struct moment *export_moment(const struct export *export, const struct process *process,
                                   const struct device *device) {
    if (export->instant == AT_FAILURE)
        return process->judged && process->judged->moment.device == device ? &process->judged->moment : NULL;
    return export->instant == AT_PEAK ? &device->peak : &device->end;
}
