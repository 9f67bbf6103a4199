/* Samples a reply, and prints it as it comes. */
#include "cli/turn.h"
#include "os/clock.h"

#include <stdio.h>
#include <string.h>

static bool print_part(struct generator *generator, struct turn *turn, quern_part part,
                       quern_error *error) {
    bool is_reasoning = part.kind == QUERN_PART_REASONING;
    if (is_reasoning != turn->is_reasoning)
        fputs(is_reasoning ? "<think>\n" : "\n</think>\n\n", stdout);
    turn->is_reasoning = is_reasoning;
    size_t dropped = generator->starts_text && part.text[0] == ' ';
    generator->starts_text = false;
    fwrite(part.text + dropped, 1, part.size - dropped, stdout);
    return buffer_append(is_reasoning ? &turn->answer->reasoning : &turn->answer->content,
                         part.text + dropped, part.size - dropped, error);
}

/* With QUERN_NO_TOKEN, prints what was held back, and the stop string. */
static bool emit(struct generator *generator, quern_token token, struct turn *turn,
                 quern_error *error) {
    bool ok = quern_reply_add(turn->reply, token, error);
    for (quern_part part; ok && quern_reply_next(turn->reply, &part);)
        ok = print_part(generator, turn, part, error);
    const char *stop = quern_reply_stop(turn->reply);
    enum quern_part_kind kind = turn->is_reasoning ? QUERN_PART_REASONING : QUERN_PART_CONTENT;
    if (ok && stop && *stop && token == QUERN_NO_TOKEN)
        ok = print_part(generator, turn, (quern_part){kind, stop, strlen(stop)}, error);
    return ok && flush_partial_line(error);
}

static bool generate(struct generator *generator, quern_draft *draft, struct turn *turn,
                     quern_error *error) {
    int32_t max = generator->settings->max_tokens;
    size_t limit = (size_t)quern_context_limit(generator->context), count;
    double start = clock_seconds();
    const float *logits = quern_logits(generator->context, 0);
    quern_token end = QUERN_NO_TOKEN;
    for (bool ended = max == 0; !ended && !*turn->interrupted;) {
        const quern_token *history = quern_draft_tokens(draft, &count);
        if (count == limit) {
            turn->filled_context = true;
            break;
        }
        quern_token token = quern_sample_within(generator->sampler, generator->grammar, logits,
                                                history, count, error);
        if (token == QUERN_NO_TOKEN)
            return false;
        ended = quern_token_ends_reply(generator->tokenizer, token);
        if (ended)
            end = token;
        else if (!emit(generator, token, turn, error))
            return false;
        ended |= (int64_t)++turn->generated == max || quern_reply_stop(turn->reply);
        if (ended)
            break;
        /* The last token of a reply is never appended. */
        size_t more = max < 0 ? SIZE_MAX : (size_t)max - turn->generated - 1;
        if (!(logits = quern_draft_append(draft, token, more, error)))
            return false;
        turn->timed++;
        turn->reply_seconds = clock_seconds() - start;
    }
    if (!emit(generator, QUERN_NO_TOKEN, turn, error))
        return false;
    if (generator->settings->show_special) /* here, so that it stays out of the history */
        fputs(quern_token_text(generator->tokenizer, end, NULL), stdout);
    return flush_partial_line(error);
}

bool turn_write_reply(struct generator *generator, struct turn *turn, quern_error *error) {
    quern_draft *draft =
        quern_draft_new(generator->drafter, &generator->sequence, generator->sampler, error);
    bool ok = draft && generate(generator, draft, turn, error) && quern_draft_finish(draft, error);
    if (ok)
        turn->guesses = quern_draft_describe(draft);
    quern_draft_free(draft);
    return ok;
}
