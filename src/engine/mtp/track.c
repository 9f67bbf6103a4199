#include "engine/mtp/track.h"

#include "base/memory.h"
#include "engine/mtp/assistant.h"

static size_t row_width(const quern_sequence *sequence) {
    return sequence->context->model->mtp->config.mtp.hidden_width;
}

/* The position of the first token that the head has not read. */
static size_t next_token(const struct mtp_track *track) {
    return track->first + (track->sequence ? track->sequence->count : 0);
}

static void clear(quern_sequence *sequence) {
    struct mtp_track *track = &sequence->mtp;
    sequence->context->mtp.tracks -= track->rows != NULL;
    quern_sequence_free(track->sequence);
    free(track->rows);
    *track = (struct mtp_track){0};
}

bool mtp_is_assistant(const quern_context *context) {
    return context->model->mtp->config.family->assists;
}

static struct mtp_exchange exchange_for(quern_context *context, size_t count) {
    struct mtp_feed *feed = &context->mtp;
    const struct mtp_config *reader = feed->users ? &feed->head->model->config.mtp : NULL;
    if (!reader || !mem_reserve(&feed->rows, &feed->row_capacity, count,
                                reader->hidden_width * sizeof(float), NULL))
        return (struct mtp_exchange){0};
    return (struct mtp_exchange){.wanted = feed->rows, .reader = reader};
}

/* Only the last token gets logits, and only if its row is wanted. */
static bool step(quern_sequence *own, const quern_token *tokens, size_t count,
                 struct mtp_exchange exchange, quern_error *error) {
    quern_context *head = own->context;
    float *wanted = exchange.wanted;
    exchange.reader = &head->model->config.mtp;
    for (size_t taken; count; count -= taken, tokens += taken) {
        taken = min_size(count, head->micro_batch);
        exchange.wanted = taken == count ? wanted : NULL;
        head->runner.forward.mtp = exchange;
        const quern_input input = {
            .sequence = own, .tokens = tokens, .count = taken, .logit_rows = !!exchange.wanted};
        if (!quern_step(head, &input, 1, error))
            return false;
        exchange.given += taken * exchange.reader->hidden_width;
    }
    return true;
}

/* Has the head read the next `count` of the tokens. */
static bool read_tokens(quern_sequence *sequence, const quern_token *tokens, size_t count,
                        struct mtp_exchange exchange, quern_error *error) {
    struct mtp_track *track = &sequence->mtp;
    track->row_count = 0;
    if (mtp_is_assistant(sequence->context)) {
        track->first += count;
        if (!exchange.wanted)
            return true;
        exchange.given += (count - 1) * row_width(sequence);
        return assistant_predict(sequence, tokens[track->first - 1], exchange, error);
    }
    if (!track->sequence)
        track->sequence = quern_sequence_new(sequence->context->mtp.head, error);
    if (track->sequence &&
        step(track->sequence, tokens + next_token(track), count, exchange, error))
        return true;
    clear(sequence);
    return false;
}

static bool read_rows_of(quern_sequence *sequence, const float *rows, size_t count) {
    return read_tokens(sequence, sequence->tokens, count, (struct mtp_exchange){.given = rows},
                       NULL);
}

/* Without `rows`, it adds zeros. */
static void append(quern_sequence *sequence, const float *rows, size_t count) {
    struct mtp_track *track = &sequence->mtp;
    size_t width = row_width(sequence), bytes = width * sizeof(float);
    if (!track->rows && (track->rows = mem_alloc(MAX_UNREAD_ROWS, bytes, NULL)))
        sequence->context->mtp.tracks++;
    if (!track->rows) {
        clear(sequence);
        return;
    }
    float *end = track->rows + track->row_count * width;
    rows ? memcpy(end, rows, count * bytes) : memset(end, 0, count * bytes);
    track->row_count += count;
}

static void receive(quern_sequence *sequence, size_t position, const float *rows, size_t count) {
    struct mtp_track *track = &sequence->mtp;
    size_t width = row_width(sequence);
    /* After a restored state, for one, the head starts late. */
    if (next_token(track) + track->row_count <= position) {
        clear(sequence);
        track->first = position + 1;
    }
    /* A checkpoint that has taken over a track evaluates some tokens again. */
    size_t known = min_size(next_token(track) + track->row_count - 1 - position, count);
    rows += known * width;
    count -= known;
    if (track->row_count + count > MAX_UNREAD_ROWS && count &&
        !read_rows_of(sequence, track->rows, track->row_count))
        return;
    size_t at_once = count > MAX_UNREAD_ROWS ? count - 1 : 0;
    if (count && (!at_once || read_rows_of(sequence, rows, at_once)))
        append(sequence, rows + at_once * width, count - at_once);
}

static void rewind_track(quern_sequence *sequence, size_t count) {
    struct mtp_track *track = &sequence->mtp;
    if (!count || count < track->first) {
        clear(sequence);
    } else if (count >= next_token(track)) {
        track->row_count = min_size(track->row_count, count + 1 - next_token(track));
    } else {
        sequence_rewind(track->sequence, count - track->first);
        track->first = count - track->sequence->count;
        /* The row for the next token was not kept, and one token matters little to the head. */
        track->row_count = 0;
        append(sequence, NULL, 1);
    }
}

static void fork_track(quern_sequence *copy, const quern_sequence *sequence) {
    const struct mtp_track *track = &sequence->mtp;
    if (track->sequence && !(copy->mtp.sequence = quern_sequence_fork(track->sequence, NULL)))
        return;
    copy->mtp.first = track->first;
    if (track->row_count)
        append(copy, track->rows, track->row_count);
}

bool mtp_feed_join(quern_context *context, quern_error *error) {
    static const struct mtp_hooks hooks = {
        .exchange = exchange_for, .receive = receive, .rewind = rewind_track, .fork = fork_track};
    struct mtp_feed *feed = &context->mtp;
    const struct kv_layout *layout = context->runner.layouts;
    const quern_context_options options = {.context = (int32_t)context->limit,
                                           .micro_batch = (int32_t)context->micro_batch,
                                           .key_type = kv_type_name(layout->key_type),
                                           .value_type = kv_type_name(layout->value_type)};
    if (!feed->head && !(feed->head = quern_context_new(context->model->mtp, &options, error)))
        return false;
    feed->hooks = &hooks;
    feed->users++;
    return true;
}

void mtp_track_move(quern_sequence *checkpoint, quern_sequence *sequence, size_t count) {
    clear(checkpoint);
    checkpoint->mtp = sequence->mtp;
    sequence->mtp = (struct mtp_track){0};
    rewind_track(checkpoint, count);
}

bool mtp_track_reaches(const quern_sequence *sequence, size_t count) {
    const struct mtp_track *track = &sequence->mtp;
    return track->row_count && next_token(track) + track->row_count == count &&
           (!mtp_is_assistant(sequence->context) ||
            (count == sequence->count + 1 && assistant_can_read(sequence)));
}

bool mtp_track_predict(quern_sequence *sequence, const quern_token *tokens, size_t count,
                       struct shortlist shortlist, float *row, quern_error *error) {
    const struct mtp_track *track = &sequence->mtp;
    return read_tokens(
        sequence, tokens, count - next_token(track),
        (struct mtp_exchange){.given = track->rows, .wanted = row, .shortlist = shortlist}, error);
}

bool mtp_predict_further(quern_sequence *own, quern_token token, struct shortlist shortlist,
                         float *row, quern_error *error) {
    const struct mtp_exchange exchange = {.given = row, .wanted = row, .shortlist = shortlist};
    bool is_models = own->context->mtp.head;
    return is_models ? assistant_predict(own, token, exchange, error)
                     : step(own, &token, 1, exchange, error);
}

void mtp_track_drop_drafts(quern_sequence *sequence, size_t count) {
    struct mtp_track *track = &sequence->mtp;
    if (next_token(track) > count)
        sequence_rewind(track->sequence, count - track->first);
}
