#include "server/protocols/response_history.h"

#include "base/json_numbers.h"
#include "server/admission.h"
#include "server/http/body.h"
#include "server/protocols/response_store.h"

#include <stdio.h>

enum { USUAL_PAGE = 20, MAX_PAGE = 100, ITEM_ID_SIZE = 64 };

#define NOT_STORED "is not stored: it is unknown, deleted or evicted, or its 'store' was false"

/* An item's id is KIND_, its response's own letters, and its index in that response's items. */
static struct stored_response *find_item(struct exchange *exchange, const char *id, size_t *index) {
    const char *letters = strchr(id, '_');
    if (!letters || strlen(++letters) <= ID_LENGTH)
        return NULL;
    char response_id[RESPONSE_ID_SIZE], *end;
    snprintf(response_id, sizeof response_id, "resp_%.*s", ID_LENGTH, letters);
    struct stored_response *response =
        response_store_find(exchange->responses, exchange->key, response_id);
    *index = strtoul(letters + ID_LENGTH, &end, 10);
    return response && !*end && *index < response->item_count ? response : NULL;
}

/* The index of the item that the model saw at that position: the input comes before the output. */
static size_t index_at(const struct stored_response *response, size_t position) {
    return (response->outputs + position) % response->item_count;
}

/* The first response of the conversation that ends in `last`. Refuses if any is missing. */
static struct stored_response *whole_chain(struct exchange *exchange, struct stored_response *last,
                                           enum http_status status) {
    struct stored_response *first = response_store_chain(exchange->responses, last);
    if (!first || !*first->previous_id)
        return first;
    refuse(exchange, status, "the history of '%s' includes '%s', which was deleted or evicted",
           last->id, first->previous_id);
    return NULL;
}

/* An item with nothing but an id is a reference too. */
static bool is_reference(json_object *item) {
    return has_type(item, "item_reference") ||
           (any_field(item, "id") && !any_field(item, "type") && !any_field(item, "role"));
}

/* The stored items that a request needs. They are measured before they are copied. */
struct recall {
    struct generation *generation;
    struct json_writer *out; /* NULL to measure */
    size_t bytes;
};

static void recall_item(struct recall *recall, const struct stored_response *response,
                        size_t index) {
    recall->bytes += response->items[index].size + 1;
    if (recall->bytes > (size_t)MAX_BODY_MIB << 20)
        refuse(recall->generation->exchange, HTTP_TOO_LARGE,
               "the stored items that the request names are larger than " BODY_LIMITS);
    /* A later request without the salt must not put a private text in the prefix cache. */
    if (response->is_private)
        recall->generation->request.caching = QUERN_CACHE_PRIVATE;
    if (recall->out) {
        put(recall->out, ",");
        put_bytes(recall->out, response->items[index].data, response->items[index].size);
    }
}

static void recall_history(struct recall *recall, const char *id) {
    struct exchange *exchange = recall->generation->exchange;
    struct stored_response *last = response_store_find(exchange->responses, exchange->key, id);
    if (!last)
        REFUSE(exchange, "'previous_response_id': the response '%.100s' " NOT_STORED, id);
    const struct stored_response *turn = whole_chain(exchange, last, HTTP_BAD_REQUEST);
    if (!turn)
        exchange->error_code = "previous_response_not_found";
    for (; turn; turn = turn->next_turn)
        for (size_t i = 0; i < turn->item_count; i++)
            recall_item(recall, turn, index_at(turn, i));
}

static void recall_reference(struct recall *recall, json_object *reference) {
    struct exchange *exchange = recall->generation->exchange;
    const char *id = text_field(exchange, reference, "id", "");
    size_t index;
    struct stored_response *response = find_item(exchange, id, &index);
    if (!response) {
        REFUSE(exchange, "'item_reference': the item '%.100s' " NOT_STORED, id);
        return;
    }
    response_store_use(exchange->responses, response);
    recall_item(recall, response, index);
}

static void put_text_item(struct json_writer *out, json_object *text) {
    put(out, "{'type':'message','role':'user','content':%p}", text);
}

/* Returns how many bytes come from the store. */
static size_t put_whole_input(struct generation *generation, struct json_writer *out) {
    struct exchange *exchange = generation->exchange;
    const char *previous = text_field(exchange, exchange->body, "previous_response_id", "");
    json_object *input = any_field(exchange->body, "input");
    struct recall recall = {.generation = generation, .out = out};
    if (is_refused(exchange))
        return 0;
    os_lock(&exchange->responses->lock);
    if (*previous)
        recall_history(&recall, previous);
    for (size_t i = 0; i < length_of(input) && !is_refused(exchange); i++) {
        if (is_reference(item_at(input, i)))
            recall_reference(&recall, item_at(input, i));
        else if (out)
            put(out, ",%p", item_at(input, i));
    }
    os_unlock(&exchange->responses->lock);
    if (out && is_string(input)) {
        put(out, ",");
        put_text_item(out, input);
    }
    return recall.bytes;
}

void expand_input(struct generation *generation) {
    struct exchange *exchange = generation->exchange;
    json_object *body = exchange->body, *input = required_field(exchange, body, "input");
    generation->own_items = is_array(input)
                                ? length_of(input)
                                : typed_field(exchange, body, "input", json_type_string) != NULL;
    size_t bytes = put_whole_input(generation, NULL);
    if (!bytes || is_refused(exchange) || !admit_bytes(exchange, bytes * BODY_BYTES_PER_BYTE))
        return;
    struct json_writer text = {0};
    put(&text, "{'input':[");
    put_whole_input(generation, &text);
    put(&text, "]}");
    /* Parsed as a body is, so that the same limits hold. */
    exchange->body = NULL;
    if (check_memory(exchange, !text.failed) && !is_refused(exchange))
        parse_body(exchange, &text.text);
    json_object *whole = exchange->body;
    exchange->body = body;
    if (!is_refused(exchange))
        check_memory(exchange,
                     json_add(body, "input", json_object_get(any_field(whole, "input")), NULL));
    json_object_put(whole);
    buffer_free(&text.text);
}

bool store_response(struct generation *generation, struct json_writer *lines) {
    struct exchange *exchange = generation->exchange;
    json_object *input = any_field(exchange->body, "input");
    if (is_string(input)) {
        put_text_item(lines, input);
        put(lines, "\n");
    }
    for (size_t i = length_of(input) - min_size(generation->own_items, length_of(input));
         i < length_of(input); i++)
        put(lines, "%p\n", item_at(input, i));
    struct stored_response response = {.key = exchange->key,
                                       .is_private =
                                           generation->request.caching == QUERN_CACHE_PRIVATE,
                                       .outputs = generation->choices->block_count};
    snprintf(response.id, sizeof response.id, "resp_%s", generation->id);
    snprintf(response.previous_id, sizeof response.previous_id, "%s",
             text_field(exchange, exchange->body, "previous_response_id", ""));
    uint64_t limit = registry_store_bytes(exchange->registry);
    bool is_kept = false;
    os_lock(&exchange->responses->lock);
    check_memory(exchange, !lines->failed &&
                               response_store_add(exchange->responses, &response,
                                                  slice_of_buffer(&lines->text), limit, &is_kept));
    os_unlock(&exchange->responses->lock);
    buffer_free(&lines->text);
    return is_kept;
}

/* Locks the store. Returns the response whose id is in the path, before `ending`, or refuses. */
static struct stored_response *lock_named(struct exchange *exchange, const char *ending) {
    const char *name = exchange->path + strlen("/responses/");
    char id[101];
    snprintf(id, sizeof id, "%.*s", (int)(strlen(name) - strlen(ending)), name);
    os_lock(&exchange->responses->lock);
    struct stored_response *response = response_store_find(exchange->responses, exchange->key, id);
    if (!response)
        refuse(exchange, HTTP_NOT_FOUND, "the response '%s' " NOT_STORED, id);
    return response;
}

void serve_stored_response(struct exchange *exchange) {
    const char *stream = query_argument(exchange, "stream");
    if (stream && strcmp(stream, "false") != 0)
        REFUSE(exchange, "'stream' is not supported here: a response's events are not stored");
    struct stored_response *response = lock_named(exchange, "");
    if (response) {
        response_store_chain(exchange->responses, response);
        put_bytes(&exchange->out, response->json.data, response->json.size);
    }
    os_unlock(&exchange->responses->lock);
}

void serve_response_deletion(struct exchange *exchange) {
    struct stored_response *response = lock_named(exchange, "");
    if (response) {
        put(&exchange->out, "{'id':%s,'object':'response','deleted':true}", response->id);
        response_store_remove(exchange->responses, response);
    }
    os_unlock(&exchange->responses->lock);
}

/* A page of the items that a response was given, which are numbered from the oldest. */
struct item_page {
    size_t limit, first, end;
    bool is_ascending, has_more;
    struct listed_item {
        const struct stored_response *response;
        size_t index;
    } items[MAX_PAGE];
};

static void read_page_arguments(struct exchange *exchange, struct item_page *page) {
    const char *limit = query_argument(exchange, "limit");
    const char *order = query_argument(exchange, "order");
    char *end = NULL;
    page->limit = limit ? strtoul(limit, &end, 10) : USUAL_PAGE;
    if (!page->limit || page->limit > MAX_PAGE || (end && *end))
        REFUSE(exchange, "'limit' must be a whole number from 1 to %d", MAX_PAGE);
    page->is_ascending = order && strcmp(order, "asc") == 0;
    if (order && !page->is_ascending && strcmp(order, "desc") != 0)
        REFUSE(exchange, "'order' must be asc or desc");
}

/* The last response's own output is not among its inputs. */
static size_t listed_count(const struct stored_response *turn) {
    return turn->item_count - (turn->next_turn ? 0 : turn->outputs);
}

static void choose_page(struct exchange *exchange, const struct stored_response *first,
                        struct item_page *page) {
    const char *after = query_argument(exchange, "after");
    size_t index = 0, total = 0, mark = SIZE_MAX;
    const struct stored_response *owner = after ? find_item(exchange, after, &index) : NULL;
    for (const struct stored_response *turn = first; turn; turn = turn->next_turn)
        for (size_t i = 0; i < listed_count(turn); i++, total++)
            mark = turn == owner && index_at(turn, i) == index ? total : mark;
    if (after && mark == SIZE_MAX) {
        REFUSE(exchange, "'after' names '%.100s', which is not one of the items", after);
        return;
    }
    if (page->is_ascending) {
        page->first = after ? mark + 1 : 0;
        page->end = min_size(page->first + page->limit, total);
    } else {
        page->end = after ? mark : total;
        page->first = page->end - min_size(page->limit, page->end);
    }
    page->has_more = page->is_ascending ? page->end < total : page->first > 0;
    size_t number = 0;
    for (const struct stored_response *turn = first; turn; turn = turn->next_turn)
        for (size_t i = 0; i < listed_count(turn); i++, number++)
            if (number >= page->first && number < page->end)
                page->items[page->is_ascending ? number - page->first : page->end - 1 - number] =
                    (struct listed_item){turn, index_at(turn, i)};
}

/* A request may leave out much that a listed item must have. An input item gets an id of ours,
 * since a client's need not be unique. */
static void put_listed_item(struct exchange *exchange, struct listed_item listed,
                            char id[ITEM_ID_SIZE]) {
    struct json_writer *out = &exchange->out;
    struct slice text = listed.response->items[listed.index];
    json_object *item = json_parse(text.data, text.size, NULL);
    if (!check_memory(exchange, item && json_keep_integers(item, text.data, text.size, NULL))) {
        json_object_put(item);
        return;
    }
    const char *type = json_member_string(item, "type"), *role = json_member_string(item, "role");
    const char *status = json_member_string(item, "status");
    if (listed.index < listed.response->outputs)
        snprintf(id, ITEM_ID_SIZE, "%s", json_member_string(item, "id"));
    else
        snprintf(id, ITEM_ID_SIZE, "item_%s%zu", listed.response->id + strlen("resp_"),
                 listed.index);
    put(out, ",{'id':%s,'type':%s,'status':%s", id, type ? type : "message",
        status ? status : "completed");
    json_object_iter field;
    json_object_object_foreachC(item, field) {
        if (role && strcmp(field.key, "content") == 0 && is_string(field.val))
            put(out,
                strcmp(role, "assistant") == 0
                    ? ",'content':[{'type':'output_text','text':%p,'annotations':[]}]"
                    : ",'content':[{'type':'input_text','text':%p}]",
                field.val);
        else if (!is_in_list(field.key, (const char *[]){"type", "status", "id", NULL}))
            put(out, ",%s:%p", field.key, field.val);
    }
    put(out, "}");
    json_object_put(item);
}

void serve_input_items(struct exchange *exchange) {
    struct item_page page = {0};
    read_page_arguments(exchange, &page);
    const struct stored_response *first =
        whole_chain(exchange, lock_named(exchange, "/input_items"), HTTP_NOT_FOUND);
    if (!is_refused(exchange))
        choose_page(exchange, first, &page);
    char first_id[ITEM_ID_SIZE] = "", last_id[ITEM_ID_SIZE] = "";
    put(&exchange->out, "{'object':'list','data':[");
    for (size_t i = 0; i < page.end - page.first && !is_refused(exchange); i++) {
        put_listed_item(exchange, page.items[i], last_id);
        if (!i)
            memcpy(first_id, last_id, sizeof first_id);
    }
    os_unlock(&exchange->responses->lock);
    put(&exchange->out, "],'first_id':%s,'last_id':%s,'has_more':%i}", *first_id ? first_id : NULL,
        *last_id ? last_id : NULL, page.has_more);
}
