#include "base/memory.h"

#include <stdarg.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>

static void *out_of_memory(size_t count, size_t size, quern_error *error) {
    error_set(error, "out of memory: could not get %.1f MB", (double)count * (double)size / 1e6);
    return NULL;
}

void *mem_alloc(size_t count, size_t size, quern_error *error) {
    void *memory = calloc(max_size(count, 1), max_size(size, 1));
    return memory ? memory : out_of_memory(count, size, error);
}

char *mem_copy_string(const char *text, size_t size, quern_error *error) {
    char *copy = mem_alloc(size + 1, 1, error);
    if (copy && size)
        memcpy(copy, text, size);
    return copy;
}

char *mem_format(quern_error *error, const char *format, ...) {
    char *text = NULL;
    va_list arguments;
    va_start(arguments, format);
    int size = vasprintf(&text, format, arguments);
    va_end(arguments);
    return size >= 0 ? text : out_of_memory(strlen(format), 1, error);
}

bool mem_reserve(void *items_address, size_t *capacity, size_t count, size_t size,
                 quern_error *error) {
    if (count <= *capacity)
        return true;
    size_t wanted = max_size(count, *capacity + *capacity / 2 + 8);
    void *items;
    memcpy(&items, items_address, sizeof items);
    items = reallocarray(items, wanted, size);
    if (!items) {
        out_of_memory(wanted, size, error);
        return false;
    }
    memcpy(items_address, &items, sizeof items);
    *capacity = wanted;
    return true;
}

void *pages_alloc(size_t size, quern_error *error) {
    size = max_size(size, 1);
    void *pages = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (pages == MAP_FAILED)
        return out_of_memory(size, 1, error);
    madvise(pages, size, MADV_HUGEPAGE); /* only a hint */
    return pages;
}

void pages_free(void *pages, size_t size) {
    if (pages)
        munmap(pages, max_size(size, 1));
}

bool buffer_append(struct buffer *buffer, const void *data, size_t size, quern_error *error) {
    if (!mem_reserve(&buffer->data, &buffer->capacity, buffer->size + size + 1, 1, error))
        return false;
    if (size)
        memcpy(buffer->data + buffer->size, data, size);
    buffer->size += size;
    buffer->data[buffer->size] = '\0';
    return true;
}

bool buffer_append_string(struct buffer *buffer, const char *text, quern_error *error) {
    return buffer_append(buffer, text, strlen(text), error);
}

void buffer_free(struct buffer *buffer) {
    free(buffer->data);
    *buffer = (struct buffer){0};
}
