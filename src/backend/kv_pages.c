/* Lays out a KV cache's pages, for any back end, and converts them to and from canonical form. */
#include "backend/handles.h"

/* Adds a plane to the end of a head. */
static struct kv_plane add_plane(struct kv_cache *cache, enum kv_part part,
                                 struct kv_arrangement arrangement) {
    bool is_key = part == KV_KEY;
    enum kv_type type = is_key ? cache->layout.key_type : cache->layout.value_type;
    size_t channels = is_key ? cache->layout.key_size : cache->layout.value_size;
    size_t size = kv_number_bytes(type), group = arrangement.group_channels;
    size_t together = arrangement.pairs_integers && kv_is_integer(type) ? 2 : 1;
    struct kv_plane plane = {.type = type,
                             .channels = channels,
                             .padded_channels =
                                 round_up(kv_stored_channels(type, channels),
                                          is_key ? group : arrangement.value_padding),
                             .numbers = cache->head_bytes,
                             .group_bytes = group * size * (is_key ? together : 1),
                             .interleaved = is_key ? 1 : together};
    plane.group_stride = plane.group_bytes * (is_key ? PAGE_POSITIONS : together);
    plane.position_stride = is_key ? plane.group_bytes : plane.padded_channels * size * together;
    plane.scales = plane.numbers + PAGE_POSITIONS * plane.padded_channels * size;
    cache->head_bytes = plane.scales + PAGE_POSITIONS * kv_scale_bytes(type, channels);
    return plane;
}

struct kv_cache *kv_cache_create(struct backend *backend, const struct kv_layout *layout,
                                 struct kv_arrangement arrangement, quern_error *error) {
    struct kv_cache *cache = mem_alloc(1, sizeof *cache, error);
    if (!cache)
        return NULL;
    *cache = (struct kv_cache){.backend = backend, .layout = *layout};
    cache->keys = add_plane(cache, KV_KEY, arrangement);
    cache->values = add_plane(cache, KV_VALUE, arrangement);
    cache->page_bytes = layout->layers * layout->kv_heads * cache->head_bytes;
    cache->layer_stride = (arrangement.heads_first ? 1 : layout->kv_heads) * cache->head_bytes;
    cache->head_stride = (arrangement.heads_first ? layout->layers : 1) * cache->head_bytes;
    return cache;
}

void kv_cache_destroy(struct kv_cache *cache) {
    if (!cache)
        return;
    for (uint32_t page = 0; page < cache->page_count; page++)
        if (cache->pages[page])
            cache->backend->kv_cache_free_page(cache, page);
    pages_free(cache->staging, cache->page_bytes);
    free((void *)cache->pages);
    free(cache);
}

bool kv_cache_list_page(struct kv_cache *cache, uint32_t page, quern_error *error) {
    if (!mem_reserve((void *)&cache->pages, &cache->page_capacity, (size_t)page + 1,
                     sizeof *cache->pages, error))
        return false;
    while (cache->page_count <= page)
        cache->pages[cache->page_count++] = NULL;
    return true;
}

/* Copies `size` bytes, in groups, between two strides. Constant sizes make each copy one move. */
static void copy_groups(uint8_t *to, size_t to_stride, const uint8_t *from, size_t from_stride,
                        size_t size, size_t group) {
    if (to_stride == group && from_stride == group)
        memcpy(to, from, size);
    else if (group == 1)
        for (size_t i = 0; i < size; i++)
            to[i * to_stride] = from[i * from_stride];
    else if (group == 2)
        for (size_t i = 0; i < size / 2; i++)
            memcpy(to + i * to_stride, from + i * from_stride, 2);
    else if (group == 4)
        for (size_t i = 0; i < size / 4; i++)
            memcpy(to + i * to_stride, from + i * from_stride, 4);
    else
        for (size_t i = 0; i * group < size; i++)
            memcpy(to + i * to_stride, from + i * from_stride, min_size(group, size - i * group));
}

/* Stores an encoded key or value in its plane, or else loads it from there. */
static inline void move_head(const struct kv_plane *plane, uint8_t *head, size_t slot,
                             uint8_t *encoded, bool stores) {
    size_t scale_bytes = kv_scale_bytes(plane->type, plane->channels);
    size_t size = kv_head_bytes(plane->type, plane->channels) - scale_bytes;
    size_t group = plane->group_bytes, stride = plane->group_stride;
    uint8_t *scale = head + plane->scales + slot * scale_bytes;
    uint8_t *numbers = head + plane->numbers + slot / plane->interleaved * plane->position_stride +
                       slot % plane->interleaved * group;
    if (scale_bytes)
        memcpy(stores ? scale : encoded, stores ? encoded : scale, 2);
    if (stores)
        copy_groups(numbers, stride, encoded + scale_bytes, group, size, group);
    else
        copy_groups(encoded + scale_bytes, group, numbers, stride, size, group);
}

void kv_plane_store(const struct kv_plane *plane, uint8_t *head, size_t slot,
                    const uint8_t *encoded) {
    move_head(plane, head, slot, (uint8_t *)encoded, true);
}

static void move_page(const struct kv_cache *cache, uint32_t number, size_t count, uint8_t *bytes,
                      bool stores) {
    uint8_t *page = cache->staging ? cache->staging : cache->pages[number];
    size_t heads = cache->layout.kv_heads;
    for (size_t slot = 0; slot < count; slot++) {
        for (size_t n = 0; n < cache->layout.layers * heads; n++) {
            uint8_t *head = page + n / heads * cache->layer_stride + n % heads * cache->head_stride;
            move_head(&cache->keys, head, slot, bytes, stores);
            bytes += kv_head_bytes(cache->keys.type, cache->keys.channels);
            move_head(&cache->values, head, slot, bytes, stores);
            bytes += kv_head_bytes(cache->values.type, cache->values.channels);
        }
    }
}

void kv_page_read(const struct kv_cache *cache, uint32_t page, size_t count, uint8_t *bytes) {
    move_page(cache, page, count, bytes, false);
}

void kv_page_write(struct kv_cache *cache, uint32_t page, size_t count, const uint8_t *bytes) {
    move_page(cache, page, count, (uint8_t *)bytes, true);
}
