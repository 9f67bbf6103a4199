#include "server/parts.h"

#include <math.h>

void put_joined(struct generation *generation, const char *key, const struct reply_choice *choice,
                enum quern_part_kind kind) {
    put(generation->out, ",%s:'", key);
    for (size_t i = 0; i < choice->block_count; i++) {
        const struct reply_block *block = &choice->blocks[i];
        if (block->kind == kind)
            put_escaped(generation->out, block->text.data + block->sent,
                        block->text.size - block->sent);
    }
    put(generation->out, "'");
}

static void open_token(struct generation *generation, quern_choice token) {
    bool is_sampled = generation->request.post_sampling;
    size_t size;
    const char *text = quern_token_text(generation->exchange->model->tokenizer, token.token, &size);
    put(generation->out, ",{'id':%d,'token':%.*s,%s:%g,'bytes':", token.token, (int)size, text,
        is_sampled ? "prob" : "logprob", is_sampled ? expf(token.logprob) : token.logprob);
    put_byte_values(generation->out, text, size);
}

void put_logprobs(struct generation *generation, const char *key, struct reply_choice *choice) {
    put(generation->out, ",%s:[", key);
    while (choice->tokens_sent < choice->token_count) {
        const quern_choice *token = token_at(generation, choice, choice->tokens_sent++);
        if (quern_token_ends_reply(generation->exchange->model->tokenizer, token->token))
            continue;
        open_token(generation, *token);
        put(generation->out, ",%s:[",
            generation->request.post_sampling ? "top_probs" : "top_logprobs");
        for (int32_t i = 1;
             i <= generation->request.alternatives && token[i].token != QUERN_NO_TOKEN; i++) {
            open_token(generation, token[i]);
            put(generation->out, "}");
        }
        put(generation->out, "]}");
    }
    put(generation->out, "]");
}

void put_finish_reason(struct generation *generation, const struct reply_choice *choice) {
    static const char *const reasons[] = {[ENDING_TURN] = "stop",
                                          [ENDING_CALLS] = "tool_calls",
                                          [ENDING_STOP] = "stop",
                                          [ENDING_LIMIT] = "length"};
    put(generation->out, ",'finish_reason':%s", reasons[choice->ending]);
}

static void put_usage(struct generation *generation) {
    size_t prompt = generation->prompts.tokens, generated = 0, reasoned = 0, cached = 0;
    for (size_t i = 0; i < generation->choice_count; i++) {
        const struct reply_choice *choice = &generation->choices[i];
        generated += choice->generated;
        reasoned += choice->reasoned;
        cached += i % generation->copies ? 0 : choice->cached;
    }
    put(generation->out,
        ",'usage':{'prompt_tokens':%zu,'completion_tokens':%zu,'total_tokens':%zu,"
        "'prompt_tokens_details':{'cached_tokens':%zu},"
        "'completion_tokens_details':{'reasoning_tokens':%zu}}",
        prompt, generated, prompt + generated, cached, reasoned);
}

static void put_speed(struct json_writer *out, const char *name, double seconds, size_t tokens) {
    double milliseconds = round(seconds * 1e6) / 1e3, count = (double)tokens;
    put(out, ",'%-s_ms':%f,'%-s_per_token_ms':%f,'%-s_per_second':%f", name, milliseconds, name,
        tokens ? milliseconds / count : 0, name, milliseconds > 0 ? 1e3 * count / milliseconds : 0);
}

void put_timings(struct generation *generation, const struct reply_choice *choice) {
    size_t read = choice->evaluated - choice->cached;
    double turn = choice->generated ? choice->first_token : choice->latest;
    put(generation->out, ",'timings':{'cache_n':%zu,'prompt_n':%zu,'predicted_n':%zu",
        choice->cached, read, choice->generated);
    put_speed(generation->out, "prompt", read ? turn - choice->start : 0, read);
    /* The first token comes with the prompt. */
    put_speed(generation->out, "predicted", choice->latest - turn,
              choice->generated - (choice->generated > 0));
    if (choice->draft_counts.drafted)
        put(generation->out, ",'draft_n':%zu,'draft_n_accepted':%zu", choice->draft_counts.drafted,
            choice->draft_counts.accepted);
    put(generation->out, "}");
}

void put_progress(struct generation *generation, const struct reply_choice *choice) {
    put(generation->out,
        ",'prompt_progress':{'total':%zu,'cache':%zu,'processed':%zu,'time_ms':%zu}",
        choice->prompt->count, choice->cached, choice->evaluated,
        (size_t)((choice->latest - choice->start) * 1000));
}

void put_seen_prompt(struct generation *generation, const struct reply_choice *choice) {
    struct json_writer text = {0};
    for (size_t i = 0, size; i < choice->prompt->count; i++) {
        const char *piece = quern_token_text(generation->exchange->model->tokenizer,
                                             choice->prompt->tokens[i], &size);
        put_bytes(&text, piece, size);
    }
    put(generation->out, ",'prompt':%.*s", (int)text.text.size, text.text.data);
    generation->out->failed |= text.failed;
    buffer_free(&text.text);
}

void open_completion(struct generation *generation, const char *prefix, const char *object) {
    put(generation->out,
        "%-s{'id':'%-s-%-s','object':%s,'created':%zu,'model':%s,"
        "'system_fingerprint':'" BUILD_NAME "','choices':[",
        generation->is_streamed ? "data: " : "", prefix, generation->id, object,
        generation->created, generation->exchange->model->name);
}

void close_chunk(struct generation *generation, const struct reply_choice *choice) {
    put(generation->out, "]");
    if (generation->wants_timings && choice->latest > 0)
        put_timings(generation, choice);
    put(generation->out, "}\n\n");
}

void close_completion(struct generation *generation) {
    put(generation->out, "]");
    put_usage(generation);
    put_timings(generation, generation->choices);
    struct exchange *exchange = generation->exchange;
    if (json_object_get_boolean(any_field(exchange->body, "verbose")) || exchange->options->log) {
        put(generation->out, ",'__verbose':{");
        put_seen_prompt(generation, generation->choices);
        put(generation->out, "}");
    }
    put(generation->out, "}");
}

void end_completion_stream(struct generation *generation, const char *prefix, const char *object) {
    if (is_refused(generation->exchange)) {
        put(generation->out, "data: ");
        put_refusal(generation->exchange);
        put(generation->out, "\n\n");
    } else if (generation->wants_usage) {
        open_completion(generation, prefix, object);
        close_completion(generation);
        put(generation->out, "\n\n");
    }
    put(generation->out, "data: [DONE]\n\n");
}
