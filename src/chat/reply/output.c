/* The queue of parts. Stop strings are looked for here, and so only in the content. */
#include "chat/reply/state.h"

bool reply_set_stops(quern_reply *reply, const quern_reply_options *options, quern_error *error) {
    if (!(reply->stops = mem_alloc(options->stop_count, sizeof *reply->stops, error)))
        return false;
    for (size_t i = 0; i < options->stop_count; i++) {
        const char *text = options->stops[i];
        if (!*text || (*text & 0xc0) == 0x80) /* which could only cut a character */
            continue;
        struct stop_string *stop = &reply->stops[reply->stop_count++];
        stop->size = strlen(text);
        if (!(stop->text = mem_copy_string(text, stop->size, error)) ||
            !(stop->borders = mem_alloc(stop->size + 1, sizeof *stop->borders, error)))
            return false;
        for (size_t end = 1, border = 0; end < stop->size; end++) {
            while (border && text[end] != text[border])
                border = stop->borders[border];
            stop->borders[end + 1] = border += text[end] == text[border];
        }
    }
    return true;
}

const char *reply_find_stop(const quern_reply *reply, struct slice text) {
    for (size_t i = 0; i < reply->stop_count; i++)
        if (slice_equals(text, (struct slice){reply->stops[i].text, reply->stops[i].size}))
            return reply->stops[i].text;
    return NULL;
}

static void queue(quern_reply *reply, enum quern_part_kind kind, struct slice text) {
    size_t start = reply->output.size, count = reply->part_count;
    if (!text.size || reply->is_stopped)
        return;
    reply_append(reply, &reply->output, text);
    reply->failed |=
        !mem_reserve(&reply->parts, &reply->part_capacity, count + 1, sizeof *reply->parts, NULL);
    if (reply->failed)
        return;
    if (count > reply->parts_taken && reply->parts[count - 1].kind == kind)
        reply->parts[count - 1].size += text.size;
    else
        reply->parts[reply->part_count++] =
            (struct queued_part){.kind = kind, .start = start, .size = text.size};
}

/* Queues the held content but for its last `kept` bytes. */
static void release(quern_reply *reply, size_t kept) {
    struct buffer *held = &reply->held;
    size_t start = reply->held_unshown;
    if (held->size > start + kept) {
        reply->held_unshown = held->size - kept;
        queue(reply, QUERN_PART_CONTENT,
              (struct slice){held->data + start, reply->held_unshown - start});
    }
    if (!kept)
        held->size = reply->held_unshown = 0;
}

void reply_emit(quern_reply *reply, enum quern_part_kind kind, struct slice text) {
    release(reply, 0);
    for (size_t i = 0; i < reply->stop_count; i++)
        reply->stops[i].matched = 0;
    queue(reply, kind, text);
}

/* The stop string that ends first wins, and of several the longest. Returns how many of the latest
 * bytes belong to one, or may. */
static size_t match_stops(quern_reply *reply, char byte) {
    const struct stop_string *found = NULL;
    size_t longest = 0;
    for (struct stop_string *stop = reply->stops; stop < reply->stops + reply->stop_count; stop++) {
        while (stop->matched && byte != stop->text[stop->matched])
            stop->matched = stop->borders[stop->matched];
        stop->matched += byte == stop->text[stop->matched];
        longest = max_size(longest, stop->matched);
        if (stop->matched == stop->size && (!found || stop->size > found->size))
            found = stop;
    }
    if (!found)
        return longest;
    release(reply, found->size);
    reply->stop = found->text;
    reply->is_stopped = true;
    return found->size;
}

void reply_emit_content(quern_reply *reply, struct slice text, bool is_shown) {
    for (size_t i = 0; i < text.size && !reply->is_stopped && !reply->failed; i++) {
        reply_append(reply, &reply->held, slice_range(text, i, i + 1));
        reply->held_unshown += !is_shown;
        release(reply, match_stops(reply, text.data[i]));
    }
}
