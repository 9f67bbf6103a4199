/* The fields of a request that mean the same in every protocol. */
#include "server/generation.h"

#include "server/foreign.h"

#include <string.h>

enum { MAX_COPIES = 128, MAX_SHIFTED_TOKENS = 1 << 20 };

static void read_stops(struct generation *generation, const char *key) {
    struct exchange *exchange = generation->exchange;
    json_object *stops = any_field(exchange->body, key);
    size_t count = is_array(stops) ? length_of(stops) : stops != NULL;
    if (generation->reply.stop_count + count > MAX_STOPS)
        REFUSE(exchange, "'%s' has more than the limit of %d strings", key, MAX_STOPS);
    for (size_t i = 0; i < count && !is_refused(exchange); i++) {
        json_object *stop = is_array(stops) ? item_at(stops, i) : stops;
        const char *text = json_object_get_string(stop);
        if (!is_string(stop) || strlen(text) != (size_t)json_object_get_string_len(stop))
            REFUSE(exchange, "'%s' must be a string or an array of them, without \\u0000", key);
        else if (*text)
            generation->stops[generation->reply.stop_count++] = text;
    }
}

static void read_stop_tokens(struct generation *generation) {
    struct exchange *exchange = generation->exchange;
    json_object *ids = typed_field(exchange, exchange->body, "stop_token_ids", json_type_array);
    int32_t vocabulary = exchange->model->info->vocabulary;
    if (length_of(ids) > MAX_STOPS)
        REFUSE(exchange, "'stop_token_ids' has more than the limit of %d ids", MAX_STOPS);
    generation->reply.stop_tokens = generation->stop_tokens;
    for (size_t i = 0; i < length_of(ids) && !is_refused(exchange); i++) {
        json_object *id = item_at(ids, i);
        quern_token token = json_object_is_type(id, json_type_int) ? json_object_get_int(id) : -1;
        if (token < 0)
            REFUSE(exchange, "'stop_token_ids' has %.40s, which is no token id", json_shown(id));
        else if (token < vocabulary) /* clients send other models' ids too, which never come */
            generation->stop_tokens[generation->reply.stop_token_count++] = token;
    }
}

/* Where the reply ends. A request's stop strings replace the server's. */
static void read_endings(struct generation *generation) {
    struct exchange *exchange = generation->exchange;
    quern_reply_options *reply = &generation->reply;
    reply->stop_count = 0;
    read_stops(generation, "stop");
    read_stops(generation, "stop_sequences");
    if (reply->stop_count)
        reply->stops = generation->stops;
    else
        reply->stop_count = exchange->model->defaults.reply.stop_count;
    read_stop_tokens(generation);
    generation->request.min_tokens = count_field(exchange, "min_tokens", 0);
    /* It holds back only the model's own ends. */
    if (generation->request.min_tokens > 0 && (reply->stop_count || reply->stop_token_count))
        warn_of_field(exchange, "min_tokens");
}

/* vLLM's salt parts one user's prefixes from another's, and sharing none does as much. */
static enum quern_caching read_caching(struct exchange *exchange) {
    bool reuses =
        flag_field(exchange, exchange->body, "cache_prompt", exchange->options->reuses_prefixes);
    if (*text_field(exchange, exchange->body, "cache_salt", ""))
        return QUERN_CACHE_PRIVATE;
    return reuses ? QUERN_CACHE_SHARED : QUERN_CACHE_NO_REUSE;
}

/* The least budget is 1, since to a reply 0 is no limit. */
static void read_reasoning_budget(struct generation *generation) {
    static const char *const keys[] = {"thinking_token_budget", "thinking_budget_tokens",
                                       "reasoning_budget_tokens"};
    for (size_t i = 0; i < COUNT_OF(keys); i++) {
        int32_t budget = count_field(generation->exchange, keys[i], -1);
        if (budget >= 0)
            generation->reply.reasoning_budget = budget + !budget;
    }
}

void read_alternatives(struct generation *generation, const char *key) {
    struct exchange *exchange = generation->exchange;
    generation->request.logprobs = any_field(exchange->body, key) != NULL;
    generation->request.alternatives =
        (int32_t)integer_field(exchange, exchange->body, key, 0, QUERN_MAX_ALTERNATIVES, 0);
}

void read_settings(struct generation *generation) {
    static const char *const limits[] = {"max_tokens", "n_predict", "max_completion_tokens",
                                         "max_output_tokens"};
    struct exchange *exchange = generation->exchange;
    json_object *body = exchange->body;
    int32_t limit = exchange->model->defaults.max_tokens;
    for (size_t i = 0; i < COUNT_OF(limits); i++)
        limit = count_field(exchange, limits[i], limit);
    generation->may_shift = exchange->options->shifts_context;
    generation->kept_tokens = count_field(exchange, "n_keep", exchange->options->kept_tokens);
    generation->forgotten_tokens = count_field(exchange, "n_discard", 0);
    generation->request.max_tokens = min_size(
        (size_t)limit, generation->may_shift ? MAX_SHIFTED_TOKENS : exchange->model->context_size);
    generation->copies =
        (size_t)integer_field(exchange, body, "n_cmpl", 1, MAX_COPIES,
                              integer_field(exchange, body, "n", 1, MAX_COPIES, 1));
    generation->request.caching = read_caching(exchange);
    if (any_field(body, "truncate_prompt_tokens"))
        warn_of_field(exchange, "truncate_prompt_tokens");
    generation->is_streamed = flag_field(exchange, body, "stream", false);
    generation->wants_usage =
        flag_field(exchange, typed_field(exchange, body, "stream_options", json_type_object),
                   "include_usage", false);
    generation->wants_timings = flag_field(exchange, body, "timings_per_token", false);
    generation->request.reports_progress = flag_field(exchange, body, "return_progress", false) &&
                                           generation->is_streamed &&
                                           generation->protocol->write_progress;
    generation->request.slot =
        1 + (int32_t)integer_field(exchange, body, "id_slot", -1,
                                   served_model_status(exchange->model).parallel - 1, -1);
    read_sampling(generation);

    generation->reply = exchange->model->defaults.reply;
    generation->reply.show_control_tokens =
        !flag_field(exchange, body, "skip_special_tokens", !generation->reply.show_control_tokens);
    read_endings(generation);
    read_reasoning_budget(generation);
    read_constraints(generation);
}
