#include "base/memory.h"

#include "os/memory.h"

#include <stdarg.h>
#include <stdio.h>
#include <string.h>

static void *out_of_memory(size_t count, size_t size, quern_error *error) {
    error_shortage(error, "out of memory: could not get %.1f MB",
                   (double)count * (double)size / 1e6);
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
    va_list arguments;
    va_start(arguments, format);
    int size = vsnprintf(NULL, 0, format, arguments);
    va_end(arguments);
    char *text =
        size < 0 ? out_of_memory(strlen(format), 1, error) : mem_alloc((size_t)size + 1, 1, error);
    va_start(arguments, format);
    if (text)
        vsnprintf(text, (size_t)size + 1, format, arguments);
    va_end(arguments);
    return text;
}

bool mem_reserve(void *items_address, size_t *capacity, size_t count, size_t size,
                 quern_error *error) {
    if (count <= *capacity)
        return true;
    size_t wanted = max_size(count, *capacity + *capacity / 2 + 8);
    void *items;
    memcpy(&items, items_address, sizeof items);
    items = wanted <= SIZE_MAX / size ? realloc(items, wanted * size) : NULL;
    if (!items) {
        out_of_memory(wanted, size, error);
        return false;
    }
    memcpy(items_address, &items, sizeof items);
    *capacity = wanted;
    return true;
}

void *pages_alloc(size_t size, quern_error *error) {
    if (size < OS_HUGE_PAGE) {
        void *memory = aligned_alloc(PAGES_ALIGNMENT, round_up(size + 1, PAGES_ALIGNMENT));
        return memory ? memset(memory, 0, size) : out_of_memory(size, 1, error);
    }
    void *pages = os_map_pages(size);
    return pages ? pages : out_of_memory(size, 1, error);
}

void pages_free(void *pages, size_t size) {
    if (size < OS_HUGE_PAGE)
        free(pages);
    else if (pages)
        os_unmap_pages(pages, size);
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
