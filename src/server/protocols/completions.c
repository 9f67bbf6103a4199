/* OpenAI's completions. */
#include "base/unicode.h"
#include "server/parts.h"
#include "server/protocols/text_routes.h"

#include <math.h>
#include <stdio.h>

#define ID_PREFIX "cmpl"
#define OBJECT "text_completion"

static void read_request(struct generation *generation) {
    struct exchange *exchange = generation->exchange;
    if (integer_field(exchange, exchange->body, "best_of", 1, INT64_MAX, 1) >
        (int64_t)generation->copies)
        REFUSE(exchange, "'best_of' is not supported: ask for 'n' choices");
    read_alternatives(generation, "logprobs");
    generation->echoes = flag_field(exchange, exchange->body, "echo", false);
    generation->request.score_prompt = generation->echoes && generation->request.logprobs;
    json_object *suffix = typed_field(exchange, exchange->body, "suffix", json_type_string);
    if (json_object_get_string_len(suffix) && generation->echoes)
        REFUSE(exchange, "'echo' cannot go with 'suffix'");
    if (json_object_get_string_len(suffix))
        read_infill(generation, string_field(exchange, exchange->body, "prompt"), suffix);
    else
        prompts_read(exchange, &generation->prompts, "prompt", prompt_read_items);
}

static struct slice piece_of(const struct generation *generation, quern_token token) {
    struct slice piece;
    piece.data = quern_token_text(generation->exchange->model->tokenizer, token, &piece.size);
    return piece;
}

static size_t count_characters(struct slice piece) {
    size_t count = 0;
    for (size_t i = 0; i < piece.size; i++)
        count += (piece.data[i] & 0xc0) != 0x80;
    return count;
}

/* Tokens are keys here, so those that split a character are spelt out, as OpenAI does. */
static void put_token(struct generation *generation, quern_token token) {
    struct slice piece = piece_of(generation, token);
    if (is_utf8(piece.data, piece.size)) {
        put(generation->out, ",%.*s", (int)piece.size, piece.data);
        return;
    }
    put(generation->out, ",'bytes:");
    for (size_t i = 0; i < piece.size; i++) {
        char escape[8];
        snprintf(escape, sizeof escape, "\\\\x%02x", (unsigned char)piece.data[i]);
        put(generation->out, "%-s", escape);
    }
    put(generation->out, "'");
}

/* The alternatives and then the token itself. Of several with one text, the likeliest stays. */
static void put_alternatives(struct generation *generation, const quern_choice *token) {
    size_t count = 1 + (size_t)generation->request.alternatives;
    struct slice pieces[1 + QUERN_MAX_ALTERNATIVES];
    put(generation->out, ",{");
    for (size_t i = 0; i < count; i++) {
        quern_choice entry = token[(i + 1) % count];
        struct slice piece = pieces[i] = piece_of(generation, entry.token);
        size_t first = 0;
        while (first < i && !slice_equals(pieces[first], piece))
            first++;
        if (first < i)
            continue;
        put_token(generation, entry.token);
        put(generation->out, ":%g", entry.logprob);
    }
    put(generation->out, "}");
}

/* In characters of the prompt and the reply. The tokenizer may have put a BOS or a space first. */
static void put_offsets(struct generation *generation, struct reply_choice *choice) {
    const quern_prompt *prompt = choice->prompt;
    size_t length = count_characters((struct slice){prompt->text, prompt->size}), added = 0;
    if (!choice->tokens_sent && generation->request.score_prompt) {
        for (size_t i = 0; i < prompt->count; i++)
            added += count_characters(piece_of(generation, prompt->tokens[i]));
        added -= min_size(added, length);
    } else if (!choice->tokens_sent) {
        choice->text_offset = length;
    }
    for (size_t i = choice->tokens_sent; i < choice->token_count; i++) {
        size_t size =
            count_characters(piece_of(generation, token_at(generation, choice, i)->token));
        size_t unseen = min_size(size, added);
        put(generation->out, ",%zu", choice->text_offset);
        choice->text_offset += size - unseen;
        added -= unseen;
    }
}

/* A token that ends the reply is listed too: evaluation harnesses drop the last entry unseen. */
static void put_scores(struct generation *generation, struct reply_choice *choice) {
    struct json_writer *out = generation->out;
    put(out, ",'logprobs':{'tokens':[");
    for (size_t i = choice->tokens_sent; i < choice->token_count; i++)
        put_token(generation, token_at(generation, choice, i)->token);
    put(out, "],'token_logprobs':[");
    for (size_t i = choice->tokens_sent; i < choice->token_count; i++)
        put(out, ",%g", token_at(generation, choice, i)->logprob);
    put(out, "],'top_logprobs':[");
    for (size_t i = choice->tokens_sent; i < choice->token_count; i++) {
        const quern_choice *token = token_at(generation, choice, i);
        if (isnan(token->logprob))
            put(out, ",null");
        else
            put_alternatives(generation, token);
    }
    put(out, "],'text_offset':[");
    put_offsets(generation, choice);
    put(out, "]}");
    choice->tokens_sent = choice->token_count;
}

static void put_choice(struct generation *generation, struct reply_choice *choice) {
    put(generation->out, ",{");
    put_joined(generation, "text", choice, QUERN_PART_CONTENT);
    put_finish_reason(generation, choice);
    if (generation->request.logprobs)
        put_scores(generation, choice);
    else
        put(generation->out, ",'logprobs':null");
    put(generation->out, ",'index':%zu}", choice->index);
}

static void write_whole(struct generation *generation) {
    open_completion(generation, ID_PREFIX, OBJECT);
    for (size_t i = 0; i < generation->choice_count; i++)
        put_choice(generation, &generation->choices[i]);
    close_completion(generation);
}

static void write_event(struct generation *generation, enum stream_event event,
                        struct reply_choice *choice) {
    if (event == STREAM_END || event == STREAM_FAILURE)
        end_completion_stream(generation, ID_PREFIX, OBJECT);
    if (event != STREAM_BLOCK_TEXT && event != STREAM_CHOICE_END)
        return;
    open_completion(generation, ID_PREFIX, OBJECT);
    put_choice(generation, choice);
    close_chunk(generation, choice);
}

const struct protocol completions_protocol = {
    .read = read_request, .write_whole = write_whole, .write_event = write_event};
