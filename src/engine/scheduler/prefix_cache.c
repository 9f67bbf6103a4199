#include "engine/scheduler/prefix_cache.h"

#include "base/memory.h"

#include <string.h>

bool prefix_cache_open(struct prefix_cache *prefixes, quern_context *context, size_t max,
                       size_t max_tokens, const quern_scheduler_options *options,
                       quern_error *error) {
    *prefixes = (struct prefix_cache){
        context, mem_alloc(max, sizeof(quern_sequence *), error), .max = max,
        .max_tokens = max_tokens,
        .folder = {context, .max_bytes = options->cache_folder_bytes, options->reporter}};
    if (options->cache_folder &&
        !(prefixes->folder.path = mem_format(error, "%s", options->cache_folder)))
        return false;
    return prefixes->kept && prefix_disk_open(&prefixes->folder, error);
}

static quern_sequence *take(struct prefix_cache *prefixes, size_t index) {
    quern_sequence *sequence = prefixes->kept[index];
    memmove(prefixes->kept + index, prefixes->kept + index + 1,
            (--prefixes->count - index) * sizeof(quern_sequence *));
    return sequence;
}

static void touch(struct prefix_cache *prefixes, size_t index) {
    quern_sequence *sequence = take(prefixes, index);
    prefixes->kept[prefixes->count++] = sequence;
}

static void evict_oldest(struct prefix_cache *prefixes) {
    prefix_disk_save(&prefixes->folder, prefixes->kept[0]);
    quern_sequence_free(take(prefixes, 0));
}

void prefix_cache_give_up(struct prefix_cache *prefixes) {
    while (prefixes->count)
        evict_oldest(prefixes);
}

void prefix_cache_close(struct prefix_cache *prefixes) {
    prefix_cache_give_up(prefixes);
    prefix_disk_close(&prefixes->folder);
    free(prefixes->kept);
}

static bool replaces(const quern_sequence *sequence, const quern_sequence *other) {
    return (sequence->count == other->count || sequence->context->model->info.rewinds) &&
           sequence_reusable(sequence, other->tokens, other->count) == other->count;
}

void prefix_cache_keep(struct prefix_cache *prefixes, quern_sequence *sequence) {
    bool is_new = sequence && sequence->count;
    for (size_t i = prefixes->count; is_new && i-- > 0;) {
        is_new = !replaces(prefixes->kept[i], sequence);
        if (!is_new)
            touch(prefixes, i);
        else if (replaces(sequence, prefixes->kept[i]))
            quern_sequence_free(take(prefixes, i));
    }
    if (!is_new) {
        quern_sequence_free(sequence);
        return;
    }
    if (prefixes->count == prefixes->max)
        evict_oldest(prefixes);
    prefixes->kept[prefixes->count++] = sequence;
}

static size_t fullest_pool(const quern_context *context) {
    return max_size(pages_used(&context->pools[CACHE_FULL]),
                    pages_used(&context->pools[CACHE_WINDOW]));
}

void prefix_cache_make_room(struct prefix_cache *prefixes, size_t tokens) {
    size_t max_pages = divide_up(prefixes->max_tokens, PAGE_POSITIONS);
    /* Each may have a last page of its own, beside the full ones that it shares. */
    while (prefixes->count &&
           fullest_pool(prefixes->context) + tokens / PAGE_POSITIONS > max_pages + prefixes->count)
        evict_oldest(prefixes);
}

size_t prefix_cache_shared(const struct prefix_cache *prefixes, const quern_token *tokens,
                           size_t count, size_t *reusable) {
    size_t longest = *reusable = 0;
    for (size_t i = 0; i < prefixes->count; i++) {
        const quern_sequence *kept = prefixes->kept[i];
        longest = max_size(longest, shared_prefix(kept->tokens, kept->count, tokens, count));
        *reusable = max_size(*reusable, sequence_reusable(kept, tokens, count));
    }
    return longest;
}

quern_sequence *prefix_cache_start(struct prefix_cache *prefixes, const quern_sequence *rival,
                                   const quern_token *tokens, size_t count, quern_error *error) {
    size_t longest = rival ? sequence_reusable(rival, tokens, count) : 0, best = prefixes->count;
    for (size_t i = 0; i < prefixes->count; i++) {
        size_t length = sequence_reusable(prefixes->kept[i], tokens, count);
        if (length && length >= longest) {
            longest = length;
            rival = prefixes->kept[best = i];
        }
    }
    /* A few tokens of markup in common are no sign that a sequence is still wanted. */
    if (best < prefixes->count && 2 * longest >= rival->count)
        touch(prefixes, best);
    quern_sequence *sequence = prefix_disk_load(&prefixes->folder, tokens, count, longest);
    if (!sequence)
        sequence = longest ? quern_sequence_fork(rival, error)
                           : quern_sequence_new(prefixes->context, error);
    if (sequence)
        quern_sequence_keep_prefix(sequence, tokens, count);
    return sequence;
}
