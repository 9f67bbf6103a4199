/* Keeps strips of consecutive rows, for tensors that take as long to give one row as hundreds. A
 * matrix that is stored transposed is such a one, since each of its rows lies all over the file. */
#ifndef QUERN_FORMATS_STRIPS_H
#define QUERN_FORMATS_STRIPS_H

#include "formats/tensor.h"
#include "os/thread.h"

#define MAX_STRIPS ((size_t)128)
#define STRIPS_PER_THREAD ((size_t)2) /* a view may join two tensors */

struct strip {
    os_mutex filling;
    uint8_t *data;
    /* The cache's lock guards the rest. */
    const void *source;
    size_t first, rows_left, readers;
    uint64_t last_use;
};

/* Serves any number of tensors. Start from {0}. */
struct strip_cache {
    os_mutex lock;
    uint64_t uses;
    size_t unusable; /* so many of the last strips */
    struct strip strips[MAX_STRIPS];
};

/* Frees all the strips, and from now on keeps only enough for so many threads. No read may be under
 * way. */
void strips_reset(struct strip_cache *cache, size_t threads);

/* As tensor->read does, with strips of `height` rows. Tensors are told apart by their sources. */
bool strips_read(struct strip_cache *cache, const struct tensor *tensor, size_t height,
                 size_t first, size_t count, uint8_t *rows, quern_error *error);

#endif
