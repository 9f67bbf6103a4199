/* A request's sampling settings. */
#include "server/generation.h"

#include "model/load/sampling.h"
#include "server/foreign.h"

#include <float.h>
#include <math.h>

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

void read_sampling(struct generation *generation) {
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

void put_sampling(struct json_writer *out, const quern_sampler_options *sampling) {
    put(out,
        ",'temperature':%g,'top_k':%d,'top_p':%g,'min_p':%g,'repeat_last_n':%d,"
        "'repeat_penalty':%g,'presence_penalty':%g,'frequency_penalty':%g",
        sampling->temperature, sampling->top_k, sampling->top_p, sampling->min_p,
        sampling->penalty_window, sampling->repeat_penalty, sampling->presence_penalty,
        sampling->frequency_penalty);
}
