/* A request's sampling settings. */
#include "server/generation.h"

#include "model/load/sampling.h"
#include "server/foreign.h"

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
static void read_order(struct exchange *exchange, json_object *samplers,
                       quern_sampler_options *sampling) {
    sampler_order_clear(sampling);
    bool ok =
        is_array(samplers) ||
        sampler_order_add_letters(sampling, text_field(exchange, exchange->body, "samplers", ""));
    for (size_t i = 0; i < length_of(samplers); i++)
        ok &= is_string(item_at(samplers, i)) &&
              sampler_order_add_names(sampling, json_object_get_string(item_at(samplers, i)));
    if (!ok)
        warn_of_field(exchange, "samplers");
}

/* The list is freed with the body, which holds its texts. */
static void read_breakers(struct exchange *exchange, quern_sampler_options *sampling) {
    json_object *texts =
        typed_field(exchange, exchange->body, "dry_sequence_breakers", json_type_array);
    if (!texts)
        return;
    const char **list = mem_alloc(QUERN_MAX_DRY_BREAKERS + 1, sizeof *list, NULL);
    if (!check_memory(exchange, list))
        return;
    json_object_set_userdata(texts, (void *)list, json_object_free_userdata);
    sampling->dry_breakers = list;
    for (size_t i = 0, count = 0; i < length_of(texts) && !is_refused(exchange); i++) {
        json_object *item = item_at(texts, i);
        const char *text = is_string(item) ? json_object_get_string(item) : NULL;
        if (!text || strlen(text) != (size_t)json_object_get_string_len(item))
            REFUSE(exchange, "'dry_sequence_breakers' must hold strings, without \\u0000");
        else if (is_in_list(text, list))
            continue;
        else if (count == QUERN_MAX_DRY_BREAKERS)
            REFUSE(exchange, "'dry_sequence_breakers' must contain at most %d distinct strings",
                   QUERN_MAX_DRY_BREAKERS);
        else
            list[count++] = text;
    }
}

/* The key that other servers' clients use for a setting, if the request lacks llama.cpp's. */
static const char *key_of(json_object *body, const char *name) {
    static const char *const others[][2] = {{"repeat_penalty", "repetition_penalty"},
                                            {"mirostat", "mirostat_mode"}};
    for (size_t i = 0; i < COUNT_OF(others); i++)
        if (strcmp(name, others[i][0]) == 0 && !any_field(body, name))
            return others[i][1];
    return name;
}

void read_sampling(struct generation *generation) {
    struct exchange *exchange = generation->exchange;
    json_object *body = exchange->body;
    quern_sampler_options *sampling = &generation->request.sampling;
    *sampling = exchange->model->defaults.sampling;
    for (const struct sampling_setting *setting = sampling_table; setting->name; setting++) {
        const char *key = key_of(body, setting->name);
        if (any_field(body, key))
            sampling_set(sampling, setting,
                         setting->is_count
                             ? (double)integer_field(exchange, body, key, -1, INT64_MAX, 0)
                             : number_field(exchange, body, key, 0));
    }
    read_breakers(exchange, sampling);
    sampling->ignore_eos = flag_field(exchange, body, "ignore_eos", sampling->ignore_eos);
    int64_t seed =
        integer_field(exchange, body, "seed", INT64_MIN, INT64_MAX, (int64_t)sampling->seed);
    sampling->seed = resolve_seed((uint64_t)seed);
    if (any_field(body, "logit_bias"))
        read_biases(generation, any_field(body, "logit_bias"));
    if (any_field(body, "samplers"))
        read_order(exchange, any_field(body, "samplers"), sampling);
}

void put_sampling(struct json_writer *out, const quern_sampler_options *sampling) {
    put(out, ",'seed':%zu", sampling->seed == UINT64_MAX ? UINT32_MAX : (size_t)sampling->seed);
    for (const struct sampling_setting *setting = sampling_table; setting->name; setting++) {
        double value = sampling_get(sampling, setting);
        if (setting->is_count)
            put(out, ",%s:%d", setting->name, (int)value);
        else
            put(out, ",%s:%g", setting->name, value);
    }
    /* Clients send these back. The target turns off adaptive-p, which Quern lacks. */
    put(out, ",'adaptive_target':-1,'adaptive_decay':0.9,'ignore_eos':%i,'dry_sequence_breakers':[",
        sampling->ignore_eos);
    for (const char *const *breaker = sampling_breakers(sampling); *breaker; breaker++)
        put(out, ",%s", *breaker);
    put(out, "],'samplers':[");
    for (const char *letter = sampling_order(sampling); sampler_name(*letter); letter++)
        put(out, ",%s", sampler_name(*letter));
    put(out, "]");
}
