#include "server/protocols/response_store.h"

#include "base/memory.h"

static struct stored_response **bucket_for(struct response_store *store, const char *id) {
    size_t hash = 0;
    while (*id)
        hash = 31 * hash + (unsigned char)*id++;
    return &store->buckets[hash % RESPONSE_BUCKETS];
}

static void unlist(struct response_store *store, struct stored_response *response) {
    if (response == store->oldest)
        store->oldest = response->newer;
    else
        response->older->newer = response->newer;
    if (response == store->newest)
        store->newest = response->older;
    else
        response->newer->older = response->older;
}

static void list_as_newest(struct response_store *store, struct stored_response *response) {
    response->older = store->newest;
    response->newer = NULL;
    *(store->newest ? &store->newest->newer : &store->oldest) = response;
    store->newest = response;
}

struct stored_response *response_store_find(struct response_store *store, const char *key,
                                            const char *id) {
    struct stored_response *response = *bucket_for(store, id);
    while (response && strcmp(response->id, id) != 0)
        response = response->next_in_bucket;
    return response && strcmp(response->key, key) == 0 ? response : NULL;
}

void response_store_use(struct response_store *store, struct stored_response *response) {
    unlist(store, response);
    list_as_newest(store, response);
}

/* Each response ends up newer than all that continue it, so a chain is evicted from its end. */
struct stored_response *response_store_chain(struct response_store *store,
                                             struct stored_response *last) {
    struct stored_response *first = NULL;
    for (struct stored_response *response = last; response;
         response = response_store_find(store, response->key, response->previous_id)) {
        response_store_use(store, response);
        response->next_turn = first;
        first = response;
    }
    return first;
}

void response_store_remove(struct response_store *store, struct stored_response *response) {
    struct stored_response **link = bucket_for(store, response->id);
    while (*link && *link != response)
        link = &(*link)->next_in_bucket;
    *link = response->next_in_bucket;
    unlist(store, response);
    store->count--;
    store->bytes -= response->bytes;
    free(response);
}

void response_store_clear(struct response_store *store) {
    while (store->oldest)
        response_store_remove(store, store->oldest);
}

/* Returns the line at *text without its newline, and moves on to the next. */
static struct slice take_line(const char **text) {
    struct slice line = {*text, strcspn(*text, "\n")};
    *text += line.size + 1;
    return line;
}

/* One allocation holds the struct, the items' slices, the lines and the key. */
static struct stored_response *copy_response(const struct stored_response *sized,
                                             struct slice lines) {
    struct stored_response *copy = mem_alloc(1, sized->bytes, NULL);
    if (!copy)
        return NULL;
    *copy = *sized;
    copy->items = (struct slice *)(copy + 1);
    char *text = (char *)(copy->items + copy->item_count);
    copy->key = memcpy(text + lines.size, sized->key, strlen(sized->key) + 1);
    const char *rest = memcpy(text, lines.data, lines.size);
    copy->json = take_line(&rest);
    for (size_t i = 0; i < copy->item_count; i++)
        copy->items[i] = take_line(&rest);
    return copy;
}

bool response_store_add(struct response_store *store, const struct stored_response *response,
                        struct slice lines, uint64_t limit, bool *is_kept) {
    struct stored_response sized = *response;
    sized.item_count = 0;
    for (size_t i = 0; i + 1 < lines.size; i++)
        sized.item_count += lines.data[i] == '\n';
    sized.bytes =
        sizeof sized + sized.item_count * sizeof(struct slice) + lines.size + strlen(sized.key) + 1;

    size_t chain_count = 1, chain_bytes = sized.bytes;
    for (const struct stored_response *turn =
             response_store_chain(store, response_store_find(store, sized.key, sized.previous_id));
         turn; turn = turn->next_turn) {
        chain_count++;
        chain_bytes += turn->bytes;
    }
    *is_kept = chain_count <= MAX_STORED_RESPONSES && chain_bytes <= limit;
    if (!*is_kept)
        return true;
    while (store->count == MAX_STORED_RESPONSES || store->bytes + sized.bytes > limit)
        response_store_remove(store, store->oldest);

    struct stored_response *copy = copy_response(&sized, lines);
    if (!copy)
        return *is_kept = false;
    struct stored_response **bucket = bucket_for(store, copy->id);
    copy->next_in_bucket = *bucket;
    *bucket = copy;
    list_as_newest(store, copy);
    store->count++;
    store->bytes += copy->bytes;
    response_store_chain(store, copy);
    return true;
}
