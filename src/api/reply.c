/* quern_reply_new, which sets a reply up from its chat. The rest is in chat/reply/reply.c. */
#include "base/options.h"
#include "chat/reply/state.h"
#include "tokenizer/encoder.h"

quern_reply *quern_reply_new(const quern_tokenizer *tokenizer, const quern_reply_options *options,
                             quern_error *error) {
    options = options ? options : &(quern_reply_options){0};
    if (!OPTIONS_ARE_KNOWN(quern_reply_options, options, error))
        return NULL;
    quern_reply *reply = mem_alloc(1, sizeof *reply, error);
    if (!reply)
        return NULL;
    reply->tokenizer = tokenizer;
    reply->reasoning_is_content = options->reasoning_is_content;
    reply->shows_controls = options->show_control_tokens;
    reply->expected_ending = REPLY_ENDED_SOMEHOW;
    reply->end_text = "";
    if (options->chat) {
        const struct turn_marks *marks = chat_turn_marks(options->chat);
        reply->end_text = marks->end;
        reply->format = *chat_reply_format(options->chat);
        reply_follow_prompt(reply, marks, options->prompt);
        reply_format_encode(&reply->format, tokenizer);
    }
    if (buffer_append(&reply->text, "", 0, error) && reply_set_stops(reply, options, error) &&
        reply_set_ends(reply, options, error) && reply_set_tools(reply, options, error) &&
        reply_set_grammar(reply, options, error) && reply_add_header(reply, error))
        return reply;
    quern_reply_free(reply);
    return NULL;
}
