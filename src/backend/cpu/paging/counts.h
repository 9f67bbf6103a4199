/* What a paged model has read since it was loaded. */
#ifndef QUERN_BACKEND_CPU_PAGING_COUNTS_H
#define QUERN_BACKEND_CPU_PAGING_COUNTS_H

#include <stdint.h>

struct paging_counts {
    uint64_t read_bytes;
    /* A batch's use of one matrix of one expert is a hit if that needed no read. */
    uint64_t hits, misses;
    uint64_t early_misses; /* those whose read began before routing, on a guess */
};

#endif
