/* The fields of a request that mean the same in every protocol. */
#include "server/generation.h"

#include "model/load/sampling.h"
#include "server/foreign.h"

#include <float.h>
#include <math.h>
#include <string.h>

enum { MAX_COPIES = 128 };

/* `target` is a token id, or a text whose tokens all get the bias. False bans them. */
static void add_bias(struct generation *generation, json_object *target, json_object *bias) {
    struct exchange *exchange = generation->exchange;
    bool bans = json_object_is_type(bias, json_type_boolean) && !json_object_get_boolean(bias);
    if (!bans && !json_object_is_type(bias, json_type_int) &&
        !json_object_is_type(bias, json_type_double))
        REFUSE(exchange, "each value of 'logit_bias' must be a number or false");
    quern_prompt tokens = {0};
    if (is_string(target))
        prompt_tokenize(exchange, &tokens, target, QUERN_PARSE_SPECIAL);
    else
        prompt_read_items(exchange, &tokens, target);
    for (size_t i = 0; i < tokens.count; i++) {
        quern_logit_bias entry = {tokens.tokens[i],
                                  bans ? -INFINITY : (float)json_object_get_double(bias)};
        put_bytes(&generation->biases, (const char *)&entry, sizeof entry);
    }
    prompt_release(&tokens);
}

/* OpenAI's object or llama.cpp's array of pairs, in place of the server's own. */
static void read_biases(struct generation *generation, json_object *biases) {
    for (size_t i = 0; i < length_of(biases); i++)
        add_bias(generation, item_at(item_at(biases, i), 0), item_at(item_at(biases, i), 1));
    if (!is_array(biases) && typed_field(generation->exchange, generation->exchange->body,
                                         "logit_bias", json_type_object)) {
        json_object_iter entry;
        json_object_object_foreachC(biases, entry) {
            char *end;
            long long id = strtoll(entry.key, &end, 10);
            json_object *target = end > entry.key && !*end ? json_object_new_int64(id)
                                                           : json_object_new_string(entry.key);
            if (check_memory(generation->exchange, target))
                add_bias(generation, target, entry.val);
            json_object_put(target);
        }
    }
    check_memory(generation->exchange, !generation->biases.failed);
    generation->request.sampling.biases = (const quern_logit_bias *)generation->biases.text.data;
    generation->request.sampling.bias_count =
        generation->biases.text.size / sizeof(quern_logit_bias);
}

static int32_t count_field(struct exchange *exchange, const char *key, int32_t fallback) {
    int64_t count = integer_field(exchange, exchange->body, key, -1, INT64_MAX, fallback);
    return count < INT32_MAX ? (int32_t)count : INT32_MAX;
}

/* llama.cpp's array of names, or its string of letters. */
static void read_sampler_chain(struct generation *generation) {
    struct exchange *exchange = generation->exchange;
    json_object *samplers = any_field(exchange->body, "samplers");
    struct sampler_chain chain = {0};
    if (!is_array(samplers))
        sampler_chain_add_letters(&chain, text_field(exchange, exchange->body, "samplers", ""));
    for (size_t i = 0; i < length_of(samplers); i++)
        sampler_chain_add_names(&chain, is_string(item_at(samplers, i))
                                            ? json_object_get_string(item_at(samplers, i))
                                            : "?");
    if (samplers && !sampler_chain_apply(&chain, &generation->request.sampling))
        warn_of_field(exchange, "samplers");
}

static void read_sampling(struct generation *generation) {
    struct exchange *exchange = generation->exchange;
    json_object *body = exchange->body;
    quern_sampler_options *sampling = &generation->request.sampling;
    *sampling = exchange->model->defaults.sampling;
    const struct {
        const char *key;
        float *value;
    } numbers[] = {{"temperature", &sampling->temperature},
                   {"top_p", &sampling->top_p},
                   {"min_p", &sampling->min_p},
                   {"repetition_penalty", &sampling->repeat_penalty},
                   {"repeat_penalty", &sampling->repeat_penalty},
                   {"presence_penalty", &sampling->presence_penalty},
                   {"frequency_penalty", &sampling->frequency_penalty}};
    for (size_t i = 0; i < COUNT_OF(numbers); i++)
        *numbers[i].value = number_field(exchange, body, numbers[i].key, *numbers[i].value);
    if (sampling->top_p == 0)
        sampling->top_p = FLT_MIN; /* 0 keeps one token; to the library it is off */
    sampling->top_k = count_field(exchange, "top_k", sampling->top_k);
    sampling->penalty_window = count_field(exchange, "repeat_last_n", sampling->penalty_window);
    sampling->ignore_eos = flag_field(exchange, body, "ignore_eos", sampling->ignore_eos);
    int64_t seed =
        integer_field(exchange, body, "seed", INT64_MIN, INT64_MAX, (int64_t)sampling->seed);
    sampling->seed = resolve_seed((uint64_t)seed);
    if (any_field(body, "logit_bias"))
        read_biases(generation, any_field(body, "logit_bias"));
    read_sampler_chain(generation);
}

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
    generation->request.max_tokens = min_size((size_t)limit, exchange->model->context_size);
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
    read_sampling(generation);

    generation->reply = exchange->model->defaults.reply;
    generation->reply.show_control_tokens =
        !flag_field(exchange, body, "skip_special_tokens", !generation->reply.show_control_tokens);
    read_endings(generation);
    read_reasoning_budget(generation);
    read_constraints(generation);
}
