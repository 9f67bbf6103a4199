#include "server/parts.h"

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
    size_t size;
    const char *text = quern_token_text(generation->exchange->model->tokenizer, token.token, &size);
    put(generation->out, ",{'id':%d,'token':%.*s,'logprob':%g,'bytes':", token.token, (int)size,
        text, token.logprob);
    put_byte_values(generation->out, text, size);
}

void put_logprobs(struct generation *generation, const char *key, struct reply_choice *choice) {
    put(generation->out, ",%s:[", key);
    while (choice->tokens_sent < choice->token_count) {
        const quern_choice *token = token_at(generation, choice, choice->tokens_sent++);
        if (quern_token_ends_reply(generation->exchange->model->tokenizer, token->token))
            continue;
        open_token(generation, *token);
        put(generation->out, ",'top_logprobs':[");
        for (int32_t i = 1; i <= generation->request.alternatives; i++) {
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

void put_timings(struct generation *generation, const struct reply_choice *choice) {
    size_t read = choice->prompt->count - choice->cached;
    double reading = choice->first_token - choice->start;
    double writing = choice->end - choice->first_token;
    /* The first token comes with the prompt. */
    double speed = choice->generated > 1 ? (double)(choice->generated - 1) / writing : 0;
    put(generation->out,
        ",'timings':{'cache_n':%zu,'prompt_n':%zu,'prompt_ms':%g,'prompt_per_second':%g,"
        "'predicted_n':%zu,'predicted_ms':%g,'predicted_per_second':%g",
        choice->cached, read, reading * 1000, (double)read / reading, choice->generated,
        writing * 1000, speed);
    if (choice->draft_counts.drafted)
        put(generation->out, ",'draft_n':%zu,'draft_n_accepted':%zu", choice->draft_counts.drafted,
            choice->draft_counts.accepted);
    put(generation->out, "}");
}

void open_completion(struct generation *generation, const char *prefix, const char *object) {
    put(generation->out, "%-s{'id':'%-s-%-s','object':%s,'created':%zu,'model':%s,'choices':[",
        generation->is_streamed ? "data: " : "", prefix, generation->id, object,
        generation->created, generation->exchange->model->name);
}

void close_completion(struct generation *generation) {
    put(generation->out, "]");
    put_usage(generation);
    put_timings(generation, generation->choices);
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
