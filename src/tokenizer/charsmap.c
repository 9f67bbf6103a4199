#include "tokenizer/charsmap.h"

#include "base/bytes.h"
#include "tokenizer/base64.h"

#include <utf8proc.h>

enum {
    UNIT_SIZE = 4,
    LONGEST_KEY = 64,    /* far past any real one, and so a damaged trie with a loop ends too */
    LONGEST_CLUSTER = 5, /* the tokenizers library takes a longer one character by character */
};

/* Ollama's Snowflake Arctic Embed 2 has it in base64, with a string for each letter. */
static bool decode_letters(const struct meta_entry *entry, struct buffer *bytes,
                           quern_error *error) {
    const struct meta_string *letters = entry->values;
    struct buffer text = {0};
    bool ok = true;
    for (size_t i = 0; ok && i < entry->count; i++)
        ok = buffer_append(&text, letters[i].data, letters[i].size, error);
    ok = ok && base64_decode(slice_of_buffer(&text), "the precompiled_charsmap", bytes, error);
    buffer_free(&text);
    return ok;
}

bool charsmap_load(struct charsmap *map, const struct metadata *meta, quern_error *error) {
    const struct meta_entry *entry = meta_find(meta, CHARSMAP_KEY);
    if (!entry || !entry->count)
        return true;
    struct buffer bytes = {0};
    bool ok = true;
    if (entry->type == META_STRING)
        ok = decode_letters(entry, &bytes, error);
    else if (entry->type == META_U8 || entry->type == META_I8)
        ok = buffer_append(&bytes, entry->values, entry->count, error);
    map->bytes = bytes.data;
    if (!ok)
        return false;
    if (bytes.size < UNIT_SIZE || load_le32(bytes.data) > bytes.size - UNIT_SIZE)
        return FAIL(error, CHARSMAP_KEY " is damaged");
    bytes.data[bytes.size] = '\0'; /* ends the last replacement, even in a damaged table */
    size_t trie_size = load_le32(map->bytes);
    map->unit_count = trie_size / UNIT_SIZE;
    map->strings = (struct slice){.data = map->bytes + UNIT_SIZE + trie_size,
                                  .size = bytes.size - UNIT_SIZE - trie_size};
    return true;
}

/* A unit is a value if bit 31 is set. Otherwise it has the byte that leads to it in bits 0 to 7,
 * in bit 8 whether a key ends there, and above that how to find its children. */
static uint32_t unit_at(const struct charsmap *map, uint32_t index) {
    return index < map->unit_count ? load_le32(map->bytes + UNIT_SIZE * ((size_t)index + 1))
                                   : UINT32_MAX;
}

static uint32_t children_of(uint32_t index, uint32_t unit) {
    return index ^ (unit >> 10 << (unit & 0x200 ? 8 : 0));
}

struct charsmap_match {
    size_t size; /* 0 if there is none */
    const char *replacement;
};

static struct charsmap_match find_key(const struct charsmap *map, struct slice text,
                                      bool shortest) {
    struct charsmap_match match = {0};
    uint32_t children = children_of(0, unit_at(map, 0));
    for (size_t i = 0; i < min_size(text.size, LONGEST_KEY) && !(shortest && match.size); i++) {
        uint8_t byte = (uint8_t)text.data[i];
        uint32_t unit = unit_at(map, children ^ byte);
        if (!byte || (unit & 0x800000ff) != byte)
            break;
        children = children_of(children ^ byte, unit);
        uint32_t offset = unit & 0x100 ? unit_at(map, children) & INT32_MAX : UINT32_MAX;
        if (offset < map->strings.size)
            match = (struct charsmap_match){i + 1, map->strings.data + offset};
    }
    return match;
}

static bool append(struct charsmap_match match, struct slice original, struct buffer *out,
                   quern_error *error) {
    struct slice text = match.size ? slice_of(match.replacement) : original;
    return buffer_append(out, text.data, text.size, error);
}

static size_t cluster_end(struct slice text, size_t start) {
    struct character last = character_at(text, start);
    size_t end = start + last.size;
    for (int32_t state = 0; end < text.size; end += last.size) {
        struct character next = character_at(text, end);
        if (last.code < 0 || next.code < 0 ||
            utf8proc_grapheme_break_stateful(last.code, next.code, &state))
            break;
        last = next;
    }
    return end;
}

static bool apply_to_cluster(const struct charsmap *map, struct slice cluster, size_t room,
                             struct buffer *out, quern_error *error) {
    struct charsmap_match whole = find_key(map, cluster, true);
    if (whole.size && cluster.size <= LONGEST_CLUSTER)
        return append(whole, cluster, out, error);
    for (size_t start = 0, end; start < cluster.size && out->size <= room; start = end) {
        end = start + character_at(cluster, start).size;
        struct slice character = slice_range(cluster, start, end);
        if (!append(find_key(map, character, true), character, out, error))
            return false;
    }
    return true;
}

bool charsmap_apply(const struct charsmap *map, struct slice text, bool by_cluster, size_t room,
                    struct buffer *out, quern_error *error) {
    bool ok = true;
    for (size_t start = 0, end; ok && start < text.size && out->size <= room; start = end) {
        if (by_cluster) {
            end = cluster_end(text, start);
            ok = apply_to_cluster(map, slice_range(text, start, end), room, out, error);
        } else {
            struct charsmap_match match = find_key(map, slice_range(text, start, text.size), false);
            end = start + (match.size ? match.size : character_at(text, start).size);
            ok = append(match, slice_range(text, start, end), out, error);
        }
    }
    return ok;
}
