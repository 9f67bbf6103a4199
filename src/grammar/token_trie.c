#include "grammar/token_trie.h"

#include "os/thread.h"

#include <stdatomic.h>

struct trie_entry {
    struct slice text;
    quern_token token;
    uint32_t shared; /* the nodes that it has in common with the entry before */
};

struct slice matchable_text(const quern_tokenizer *tokenizer, quern_token token) {
    const struct vocabulary *vocabulary = &tokenizer->vocabulary;
    return vocabulary_is_control(vocabulary, token) || quern_token_ends_reply(tokenizer, token)
               ? slice_of("")
               : string_at(&vocabulary->texts, token);
}

static int compare_entries(const void *left, const void *right) {
    struct slice a = ((const struct trie_entry *)left)->text,
                 b = ((const struct trie_entry *)right)->text;
    int order = memcmp(a.data, b.data, min_size(a.size, b.size));
    return order ? order : (a.size > b.size) - (a.size < b.size);
}

static struct token_trie *build(struct trie_entry *entries, size_t count, quern_error *error) {
    qsort(entries, count, sizeof *entries, compare_entries);
    size_t total = 0;
    for (struct trie_entry *entry = entries; entry < entries + count; entry++) {
        size_t max = entry > entries ? min_size(entry[-1].text.size, entry->text.size - 1) : 0;
        while (entry->shared < max &&
               entry[-1].text.data[entry->shared] == entry->text.data[entry->shared])
            entry->shared++;
        total += entry->text.size - entry->shared;
    }
    struct token_trie *trie = mem_alloc(1, sizeof *trie + total * sizeof *trie->nodes, error);
    if (!trie)
        return NULL;
    struct trie_node *nodes = trie->nodes;
    for (const struct trie_entry *entry = entries; entry < entries + count; entry++) {
        for (uint32_t depth = entry->shared; depth < entry->text.size; depth++)
            nodes[trie->count++] =
                (struct trie_node){QUERN_NO_TOKEN, 0, depth, (uint8_t)entry->text.data[depth]};
        nodes[trie->count - 1].token = entry->token;
        trie->longest = max_size(trie->longest, entry->text.size);
    }
    for (size_t i = total; i--;) {
        uint32_t end = (uint32_t)i + 1;
        while (end < total && nodes[end].depth > nodes[i].depth)
            end = nodes[end].end;
        nodes[i].end = end;
    }
    return trie;
}

static struct token_trie *trie_for(const quern_tokenizer *tokenizer, quern_error *error) {
    struct trie_entry *entries =
        mem_alloc((size_t)tokenizer->vocabulary.count, sizeof *entries, error);
    if (!entries)
        return NULL;
    size_t count = 0;
    for (quern_token token = 0; token < tokenizer->vocabulary.count; token++) {
        entries[count] = (struct trie_entry){matchable_text(tokenizer, token), token, 0};
        count += entries[count].text.size > 0;
    }
    struct token_trie *trie = build(entries, count, error);
    free(entries);
    return trie;
}

/* One thread builds it while the others wait, since each would take tens of megabytes. */
const struct token_trie *token_trie_of(const quern_tokenizer *tokenizer, quern_error *error) {
    static os_mutex lock;
    struct token_trie *_Atomic *shared = &((quern_tokenizer *)tokenizer)->trie;
    if (*shared)
        return *shared;
    os_lock(&lock);
    struct token_trie *trie = *shared;
    if (!trie)
        *shared = trie = trie_for(tokenizer, error);
    os_unlock(&lock);
    return trie;
}
