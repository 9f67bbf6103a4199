#include "engine/scheduler/prefix_cache.h"

#include "base/memory.h"
#include "engine/memory/footprint.h"

#include <string.h>

bool prefix_cache_open(struct prefix_cache *cache, const char *folder, quern_error *error) {
    cache->disk.context = cache->context;
    return (cache->kept = mem_alloc(cache->max, sizeof *cache->kept, error)) &&
           (!folder || prefix_disk_open(&cache->disk, folder, error));
}

static quern_sequence *take(struct prefix_cache *cache, size_t index) {
    quern_sequence *sequence = cache->kept[index].sequence;
    memmove(cache->kept + index, cache->kept + index + 1,
            (--cache->count - index) * sizeof *cache->kept);
    return sequence;
}

static void add(struct prefix_cache *cache, quern_sequence *sequence, int32_t slot) {
    cache->kept[cache->count++] = (struct kept_sequence){
        .sequence = sequence, .last_use = cache->clock ? ++*cache->clock : 0, .slot = slot};
}

static void touch(struct prefix_cache *cache, size_t index) {
    int32_t slot = cache->kept[index].slot;
    add(cache, take(cache, index), slot);
}

void prefix_cache_evict(struct prefix_cache *cache) {
    prefix_disk_save(&cache->disk, cache->kept->sequence);
    quern_sequence_free(take(cache, 0));
}

void prefix_cache_give_up(struct prefix_cache *cache) {
    while (cache->count)
        prefix_cache_evict(cache);
}

void prefix_cache_close(struct prefix_cache *cache) {
    prefix_cache_give_up(cache);
    prefix_disk_close(&cache->disk);
    free(cache->kept);
}

static bool replaces(const quern_sequence *sequence, const quern_sequence *other) {
    return (sequence->count == other->count || sequence->context->model->info.rewinds) &&
           sequence_reusable(sequence, sequence_content(other)) == other->count;
}

/* The count if there is none. */
static size_t find_slot(const struct prefix_cache *cache, int32_t slot) {
    size_t index = slot ? 0 : cache->count;
    while (index < cache->count && cache->kept[index].slot != slot)
        index++;
    return index;
}

/* Each counts whole, even if it shares pages. */
static void bound_older(struct prefix_cache *cache) {
    uint64_t bytes = 0;
    size_t first = cache->latest ? cache->count - min_size(cache->latest, cache->count) : 0;
    for (; first > 0; first--)
        if ((bytes += sequence_footprint(cache->context, cache->kept[first - 1].sequence->count, 0,
                                         0)) > cache->older_bytes)
            break;
    while (first-- > 0)
        prefix_cache_evict(cache);
}

/* A slot's sequence is kept as it is, even if another holds all that it does. */
void prefix_cache_keep_in_slot(struct prefix_cache *cache, quern_sequence *sequence, int32_t slot) {
    if (find_slot(cache, slot) < cache->count)
        cache->kept[find_slot(cache, slot)].slot = 0;
    bool is_new = sequence && sequence->count;
    for (size_t i = cache->count; is_new && i-- > 0;) {
        is_new = slot || !replaces(cache->kept[i].sequence, sequence);
        if (!is_new)
            touch(cache, i);
        else if (!cache->kept[i].slot && replaces(sequence, cache->kept[i].sequence))
            quern_sequence_free(take(cache, i));
    }
    if (!is_new) {
        quern_sequence_free(sequence);
        return;
    }
    if (cache->count == cache->max)
        prefix_cache_evict(cache);
    add(cache, sequence, slot);
    bound_older(cache);
}

void prefix_cache_keep(struct prefix_cache *cache, quern_sequence *sequence) {
    prefix_cache_keep_in_slot(cache, sequence, 0);
}

const quern_sequence *prefix_cache_in_slot(const struct prefix_cache *cache, int32_t slot) {
    size_t index = find_slot(cache, slot);
    return index < cache->count ? cache->kept[index].sequence : NULL;
}

void prefix_cache_erase_slot(struct prefix_cache *cache, int32_t slot) {
    size_t index = find_slot(cache, slot);
    quern_sequence *erased = index < cache->count ? take(cache, index) : NULL;
    for (size_t i = cache->count; erased && i-- > 0;) {
        const quern_sequence *kept = cache->kept[i].sequence;
        if (!cache->kept[i].slot &&
            shared_prefix(sequence_content(kept), sequence_content(erased)) == kept->count)
            quern_sequence_free(take(cache, i));
    }
    quern_sequence_free(erased);
}

void prefix_cache_make_room(struct prefix_cache *cache, size_t tokens) {
    size_t max_pages = divide_up(cache->max_tokens, PAGE_POSITIONS);
    /* Each may have a last page of its own, beside the full ones that it shares. */
    while (cache->count &&
           context_pages_used(cache->context, cache->count) + tokens / PAGE_POSITIONS > max_pages)
        prefix_cache_evict(cache);
}

size_t prefix_cache_shared(const struct prefix_cache *cache, struct sequence_content prompt,
                           size_t *reusable) {
    size_t longest = *reusable = 0;
    for (size_t i = 0; i < cache->count; i++) {
        const quern_sequence *kept = cache->kept[i].sequence;
        longest = max_size(longest, shared_prefix(sequence_content(kept), prompt));
        *reusable = max_size(*reusable, sequence_reusable(kept, prompt));
    }
    return longest;
}

size_t prefix_cache_shared_outside_slots(const struct prefix_cache *cache,
                                         struct sequence_content prompt, int32_t own) {
    size_t longest = 0;
    for (const struct kept_sequence *kept = cache->kept; kept < cache->kept + cache->count; kept++)
        if (!kept->slot || kept->slot == own)
            longest = max_size(longest, shared_prefix(sequence_content(kept->sequence), prompt));
    return longest;
}

quern_sequence *prefix_cache_start(struct prefix_cache *cache, const quern_sequence *rival,
                                   struct sequence_content prompt, quern_error *error) {
    size_t longest = rival ? sequence_reusable(rival, prompt) : 0, best = cache->count;
    for (size_t i = 0; i < cache->count; i++) {
        size_t length = sequence_reusable(cache->kept[i].sequence, prompt);
        if (length && length >= longest) {
            longest = length;
            rival = cache->kept[best = i].sequence;
        }
    }
    /* A few tokens of markup in common are no sign that a sequence is still wanted. */
    if (!cache->is_single && best < cache->count && 2 * longest >= rival->count)
        touch(cache, best);
    quern_sequence *sequence = prefix_disk_load(&cache->disk, prompt, longest);
    if (cache->is_single) {
        sequence = best < cache->count ? take(cache, best) : NULL;
        prefix_cache_give_up(cache);
    }
    if (!sequence)
        sequence =
            longest ? quern_sequence_fork(rival, error) : quern_sequence_new(cache->context, error);
    if (!sequence || sequence_follow(sequence, prompt, error))
        return sequence;
    quern_sequence_free(sequence);
    return NULL;
}
