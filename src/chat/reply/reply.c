/* quern_reply.h: a reply's tokens go in, and its reasoning, content and tool calls come out. */
#include "chat/reply/state.h"

void quern_reply_free(quern_reply *reply) {
    if (!reply)
        return;
    for (size_t i = 0; i < reply->stop_count; i++) {
        free(reply->stops[i].text);
        free(reply->stops[i].borders);
    }
    free(reply->stops);
    json_object_put(reply->tool_list);
    free(reply->tools);
    free(reply->grammar);
    buffer_free(&reply->text);
    free(reply->end_tokens.items);
    free(reply->tokens);
    buffer_free(&reply->held);
    buffer_free(&reply->output);
    free(reply->parts);
    free(reply);
}

const char *quern_reply_grammar(const quern_reply *reply) {
    return reply->grammar;
}

bool quern_reply_add(quern_reply *reply, quern_token token, quern_error *error) {
    if (reply->parts_taken == reply->part_count)
        reply->parts_taken = reply->part_count = reply->output.size = 0;
    if (!reply->ending && !reply->is_stopped) {
        reply_take_token(reply, token);
        reply_parse(reply);
    }
    return !reply->failed || FAIL_FOR_MEMORY(error);
}

bool quern_reply_cut(quern_reply *reply, quern_error *error) {
    if (reply->expected_ending != REPLY_ENDED_TURN)
        reply->expected_ending = REPLY_CUT;
    return quern_reply_add(reply, QUERN_NO_TOKEN, error);
}

bool quern_reply_next(quern_reply *reply, quern_part *part) {
    if (reply->parts_taken == reply->part_count)
        return false;
    const struct queued_part *next = &reply->parts[reply->parts_taken++];
    *part = (quern_part){next->kind, reply->output.data + next->start, next->size};
    return true;
}

const char *quern_reply_stop(const quern_reply *reply) {
    return reply->stop;
}
