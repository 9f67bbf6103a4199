#include "os/memory.h"

#include <malloc.h>
#include <stdint.h>
#include <sys/mman.h>
#include <unistd.h>

static size_t whole_pages(size_t size) {
    return size + -size % OS_HUGE_PAGE;
}

/* Huge pages must be aligned, so this maps one more than is needed and trims both ends. */
void *os_map_pages(size_t size) {
    uint8_t *mapping = mmap(NULL, whole_pages(size) + OS_HUGE_PAGE, PROT_READ | PROT_WRITE,
                            MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (mapping == MAP_FAILED)
        return NULL;
    size_t lead = -(uintptr_t)mapping % OS_HUGE_PAGE;
    if (lead)
        munmap(mapping, lead);
    munmap(mapping + lead + whole_pages(size), OS_HUGE_PAGE - lead);
    madvise(mapping + lead, size, MADV_HUGEPAGE); /* only a hint */
    return mapping + lead;
}

void os_unmap_pages(void *pages, size_t size) {
    munmap(pages, whole_pages(size));
}

void os_discard_pages(void *memory, size_t size) {
    size_t unit = (size_t)sysconf(_SC_PAGESIZE), lead = -(uintptr_t)memory % unit;
    if (size > lead)
        madvise((char *)memory + lead, (size - lead) / unit * unit, MADV_DONTNEED);
}

bool os_lock_memory(const void *memory, size_t size) {
    return mlock(memory, size) == 0;
}

void os_trim_heap(void) {
#ifdef __GLIBC__
    malloc_trim(0);
#endif
}

void os_return_large_blocks(void) {
#ifdef __GLIBC__
    mallopt(M_MMAP_THRESHOLD, 128 << 10); /* glibc's first value, which it then stops raising */
#endif
}
