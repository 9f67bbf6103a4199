#include "formats/strips.h"

#include "base/memory.h"

#include <string.h>

static void empty(struct strip *strip) {
    free(strip->data);
    strip->data = NULL;
    strip->source = NULL;
    strip->last_use = 0;
}

void strips_reset(struct strip_cache *cache, size_t threads) {
    for (size_t i = 0; i < MAX_STRIPS; i++)
        empty(&cache->strips[i]);
    cache->unusable = MAX_STRIPS - min_size(STRIPS_PER_THREAD * threads, MAX_STRIPS);
}

/* The strip that has those rows, or else the one least recently used. NULL if all are in use. */
static struct strip *acquire(struct strip_cache *cache, const void *source, size_t first,
                             size_t rows) {
    struct strip *found = NULL, *oldest = NULL, *end = cache->strips + MAX_STRIPS - cache->unusable;
    os_lock(&cache->lock);
    for (struct strip *strip = cache->strips; !found && strip < end; strip++) {
        if (strip->source == source && strip->first == first)
            found = strip;
        else if (!strip->readers && (!oldest || strip->last_use < oldest->last_use))
            oldest = strip;
    }
    if (!found && (found = oldest)) {
        empty(found);
        found->source = source;
        found->first = first;
        found->rows_left = rows;
    }
    if (found) {
        found->readers++;
        found->last_use = ++cache->uses;
    }
    os_unlock(&cache->lock);
    return found;
}

/* Each row is usually read once, so a strip is dropped when it has given as many as it has. */
static void release(struct strip_cache *cache, struct strip *strip, size_t rows_read) {
    os_lock(&cache->lock);
    strip->rows_left -= min_size(rows_read, strip->rows_left);
    if (!--strip->readers && !strip->rows_left)
        empty(strip);
    os_unlock(&cache->lock);
}

static bool fill(struct strip *strip, const struct tensor *tensor, size_t first, size_t rows,
                 quern_error *error) {
    os_lock(&strip->filling);
    if (!strip->data) {
        uint8_t *data = mem_alloc(rows, tensor_row_bytes(tensor), error);
        if (data && tensor->read(tensor, first, rows, data, error))
            strip->data = data;
        else
            free(data);
    }
    bool ok = strip->data != NULL;
    os_unlock(&strip->filling);
    return ok;
}

bool strips_read(struct strip_cache *cache, const struct tensor *tensor, size_t height,
                 size_t first, size_t count, uint8_t *rows, quern_error *error) {
    size_t row_bytes = tensor_row_bytes(tensor);
    bool ok = true;
    for (size_t row = first, run; ok && row < first + count; row += run, rows += run * row_bytes) {
        size_t start = row - row % height, size = min_size(height, tensor_rows(tensor) - start);
        run = min_size(first + count, start + size) - row;
        struct strip *strip = acquire(cache, tensor->source, start, size);
        ok = strip ? fill(strip, tensor, start, size, error)
                   : tensor->read(tensor, row, run, rows, error);
        if (ok && strip)
            memcpy(rows, strip->data + (row - start) * row_bytes, run * row_bytes);
        if (strip)
            release(cache, strip, run);
    }
    return ok;
}
