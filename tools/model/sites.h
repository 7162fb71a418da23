/* Groups origins into sites. A site is named by the first frame in the user's own code: past CUDA's and the
 * frameworks' frames, and past the program's own thin allocation wrapper. */
#ifndef MODEL_SITES_H
#define MODEL_SITES_H

#include "model/model.h"

/* Once symbols are resolved. */
void sites_name(struct process *process);

#endif
