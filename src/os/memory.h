/* Memory straight from the system. */
#ifndef QUERN_OS_MEMORY_H
#define QUERN_OS_MEMORY_H

#include <stdbool.h>
#include <stddef.h>

#define OS_HUGE_PAGE ((size_t)2 << 20)

/* Zeroed pages, huge where they can be, that cost nothing until they are touched. Or NULL. */
void *os_map_pages(size_t size);
void os_unmap_pages(void *pages, size_t size);
/* Gives the system the whole pages within a block from malloc, whose contents are then lost. */
void os_discard_pages(void *memory, size_t size);
/* Keeps it from being swapped out. A failure sets errno. */
bool os_lock_memory(const void *memory, size_t size);
/* Gives the system what malloc holds of freed blocks. */
void os_trim_heap(void);
/* From now on a large block goes back as it is freed. Otherwise each thread's heap keeps its own.
 */
void os_return_large_blocks(void);

#endif
