#include "server/http/replays.h"

#include "os/clock.h"
#include "server/admission.h"

enum {
    MAX_ID_BYTES = 1024,
    MAX_STREAM_BYTES = 4 << 20, /* past which its older half goes */
    /* Of those that have ended, the newest are kept. */
    MAX_ENDED = 256,
    KEPT_SECONDS = 300,
    READ_BYTES = 64 << 10
};
#define WAIT_SECONDS 0.1

/* All but is_cancelled is under the lock. */
struct stream_replay {
    struct stream_replay *older;
    char *id, *key;
    const char *type; /* of the content; NULL until the stream has begun */
    struct buffer text;
    size_t dropped; /* bytes before the text */
    size_t users;   /* the list, the writer and the readers */
    time_t started, ended;
    atomic_bool is_cancelled;
};

struct replay_reader {
    struct exchange *exchange;
    struct stream_replay *replay;
    size_t offset;
};

static void release(struct stream_replay *replay) {
    if (--replay->users)
        return;
    free(replay->id);
    free(replay->key);
    buffer_free(&replay->text);
    free(replay);
}

static void remove_at(struct stream_replay **link) {
    struct stream_replay *replay = *link;
    *link = replay->older;
    replay->is_cancelled = true;
    release(replay);
}

static void remove_old(const struct exchange *exchange) {
    struct replays *replays = exchange->replays;
    uint64_t max_bytes = registry_replay_bytes(exchange->registry);
    size_t count = 0, bytes = 0;
    for (struct stream_replay **link = &replays->newest; *link;) {
        const struct stream_replay *replay = *link;
        /* One that never began was refused. */
        if (replay->ended && (!replay->type || difftime(time(NULL), replay->ended) > KEPT_SECONDS ||
                              ++count > MAX_ENDED || (bytes += replay->text.capacity) > max_bytes))
            remove_at(link);
        else
            link = &(*link)->older;
    }
}

/* The link to it, or else the empty one at the list's end. */
static struct stream_replay **find(const struct exchange *exchange, const char *id) {
    remove_old(exchange);
    struct stream_replay **link = &exchange->replays->newest;
    while (*link && (strcmp((*link)->id, id) != 0 || strcmp((*link)->key, exchange->key) != 0))
        link = &(*link)->older;
    return link;
}

struct stream_replay *replay_start(struct exchange *exchange, const char *id) {
    if (strlen(id) > MAX_ID_BYTES)
        REFUSE(exchange, "X-Conversation-Id is longer than the limit of %d bytes", MAX_ID_BYTES);
    if (is_refused(exchange) || !admit_bytes(exchange, MAX_STREAM_BYTES))
        return NULL;
    struct stream_replay *replay = mem_alloc(1, sizeof *replay, NULL);
    if (!check_memory(exchange, replay) || !replay)
        return NULL;
    replay->users = 1;
    replay->started = time(NULL);
    replay->id = mem_format(NULL, "%s", id);
    replay->key = mem_format(NULL, "%s", exchange->key);
    if (!check_memory(exchange, replay->id && replay->key)) {
        release(replay);
        return NULL;
    }
    struct replays *replays = exchange->replays;
    os_lock(&replays->lock);
    struct stream_replay **former = find(exchange, id);
    if (*former)
        remove_at(former);
    replay->users++;
    replay->older = replays->newest;
    replays->newest = replay;
    os_unlock(&replays->lock);
    exchange->is_cancelled = &replay->is_cancelled;
    return replay;
}

void replay_record(struct stream_replay *replay, struct exchange *exchange) {
    struct buffer *text = &replay->text, *piece = &exchange->out.text;
    os_lock(&exchange->replays->lock);
    replay->type = exchange->content_type;
    if (text->size && text->size + piece->size >= MAX_STREAM_BYTES) {
        size_t half = text->size / 2;
        memmove(text->data, text->data + half, text->size -= half);
        replay->dropped += half;
    }
    /* A stream with a hole in it must not go on. */
    exchange->out.failed |= piece->size && !buffer_append(text, piece->data, piece->size, NULL);
    os_wake(&exchange->replays->changed);
    os_unlock(&exchange->replays->lock);
}

void replay_end(struct exchange *exchange, struct stream_replay *replay) {
    exchange->is_cancelled = NULL;
    os_lock(&exchange->replays->lock);
    replay->ended = time(NULL);
    release(replay);
    remove_old(exchange);
    os_wake(&exchange->replays->changed);
    os_unlock(&exchange->replays->lock);
}

void replays_free(struct replays *replays) {
    while (replays->newest)
        remove_at(&replays->newest);
}

static bool advance_reader(void *state) {
    struct replay_reader *reader = state;
    struct replays *replays = reader->exchange->replays;
    const struct stream_replay *replay = reader->replay;
    struct json_writer *out = &reader->exchange->out;
    os_lock(&replays->lock);
    if (!replay->ended && reader->offset == replay->dropped + replay->text.size)
        os_wait_until(&replays->changed, &replays->lock, clock_seconds() + WAIT_SECONDS);
    out->failed |= reader->offset < replay->dropped;
    size_t start = reader->offset - replay->dropped;
    size_t size = out->failed ? 0 : min_size(replay->text.size - start, READ_BYTES);
    if (size)
        put_bytes(out, replay->text.data + start, size);
    reader->offset += size;
    bool is_live = !replay->ended && !out->failed;
    os_unlock(&replays->lock);
    return is_live && check_client(reader->exchange);
}

static void release_reader(void *state) {
    struct replay_reader *reader = state;
    os_lock(&reader->exchange->replays->lock);
    release(reader->replay);
    os_unlock(&reader->exchange->replays->lock);
    free(reader);
}

static const char *asked_id(struct exchange *exchange) {
    const char *id = query_argument(exchange, "conv_id");
    if (!id)
        REFUSE(exchange, "'conv_id' is missing from the address");
    return id ? id : "";
}

void serve_replay(struct exchange *exchange) {
    const char *id = asked_id(exchange), *from = query_argument(exchange, "from");
    if (from && from[strspn(from, "0123456789")])
        REFUSE(exchange, "'from' must be a count of bytes");
    uint64_t offset = from ? strtoull(from, NULL, 10) : 0;
    struct replay_reader *reader = mem_alloc(1, sizeof *reader, NULL);
    check_memory(exchange, reader);
    os_lock(&exchange->replays->lock);
    struct stream_replay *replay = *find(exchange, id);
    if (!replay)
        refuse(exchange, HTTP_NOT_FOUND, "there is no stream of '%.100s'", id);
    else if (!replay->type)
        refuse(exchange, HTTP_UNAVAILABLE, "the stream has not begun yet");
    else if (offset < replay->dropped || offset > replay->dropped + replay->text.size)
        REFUSE(exchange, "the stream holds its bytes from %zu to %zu", replay->dropped,
               replay->dropped + replay->text.size);
    if (replay && reader && !is_refused(exchange)) {
        *reader = (struct replay_reader){exchange, replay, (size_t)offset};
        replay->users++;
        exchange->content_type = replay->type;
        exchange->stream = (struct stream){advance_reader, release_reader, reader};
    } else {
        free(reader);
    }
    os_unlock(&exchange->replays->lock);
}

void serve_replay_stop(struct exchange *exchange) {
    const char *id = asked_id(exchange);
    os_lock(&exchange->replays->lock);
    struct stream_replay **link = find(exchange, id);
    if (*link)
        remove_at(link);
    os_unlock(&exchange->replays->lock);
    if (!is_refused(exchange))
        exchange->status = HTTP_NO_CONTENT;
}

/* llama.cpp's page adds "::" and the model's name to a conversation's id. */
static bool is_asked_for(json_object *ids, const char *id) {
    for (size_t i = 0; i < length_of(ids); i++) {
        const char *asked = json_name(item_at(ids, i));
        if (*asked && starts_with(id, asked) &&
            (!id[strlen(asked)] || starts_with(id + strlen(asked), "::")))
            return true;
    }
    return false;
}

void serve_replay_lookup(struct exchange *exchange) {
    enum { MAX_IDS = 4096 };
    json_object *ids = typed_field(exchange, exchange->body, "conversation_ids", json_type_array);
    if (length_of(ids) > MAX_IDS) {
        REFUSE(exchange, "'conversation_ids' has more than the limit of %d ids", MAX_IDS);
        return;
    }
    put(&exchange->out, "[");
    os_lock(&exchange->replays->lock);
    remove_old(exchange);
    for (const struct stream_replay *replay = exchange->replays->newest; replay;
         replay = replay->older)
        if (strcmp(replay->key, exchange->key) == 0 && is_asked_for(ids, replay->id))
            put(&exchange->out,
                ",{'conversation_id':%s,'is_done':%i,'total_bytes':%zu,'started_at':%zu,"
                "'completed_at':%zu}",
                replay->id, replay->ended != 0, replay->dropped + replay->text.size,
                (size_t)replay->started, (size_t)replay->ended);
    os_unlock(&exchange->replays->lock);
    put(&exchange->out, "]");
}
