/* How fast a paged model's weights can be read, from the disk and from memory. */
#ifndef QUERN_TOOLS_READ_SPEEDS_H
#define QUERN_TOOLS_READ_SPEEDS_H

#include "backend/cpu/paging/sizes.h"
#include "formats/tensor_store.h"

/* Reads scattered pieces of the store's largest file for a moment, as paging would. Sets *speed in
 * bytes a second, or to 0 if the file is small or cannot be read past the page cache. */
bool measure_disk_speed(const struct tensor_store *store, struct paging_sizes sizes, double *speed,
                        quern_error *error);
/* Likewise for the memory, with that many threads; 0 with only the portable kernels. */
bool measure_memory_speed(int threads, double *speed, quern_error *error);

#endif
