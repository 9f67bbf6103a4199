/* One request: what it wants, how far it has come, and the events that its reader waits for. */
#ifndef QUERN_ENGINE_SCHEDULER_JOB_H
#define QUERN_ENGINE_SCHEDULER_JOB_H

#include "engine/embed.h"
#include "engine/images/spans.h"
#include "engine/speculative/draft.h"
#include "os/thread.h"
#include "quern_scheduler.h"

#include <stdatomic.h>

/* Follows one job. Either function ends it by returning false. */
struct job_listener {
    /* Gets the prefix that was reused, and then the sequence after each step of the prompt, and
     * after each piece of an image's encoding. */
    bool (*on_prompt)(void *user, const quern_sequence *sequence);
    bool (*on_token)(void *user, quern_token token);
    void *user;
};

struct quern_job {
    /* The scheduler's. */
    quern_job *next;
    quern_sequence *sequence; /* NULL while it waits */
    size_t checkpoints[2];    /* lengths at which to keep a fork, ascending */
    size_t last_shared;       /* the tokens that it shared with older jobs when it last ran */
    int32_t slot;             /* from 1, once it has started */
    bool has_started;
    bool is_suspect; /* it was in a step that failed, and runs alone until its next token */
    struct draft draft;
    struct crop_encoding *encoding; /* NULL, or that of the span with the next index */
    size_t encoded_span;
    const struct job_listener *listener; /* NULL if its reader is another thread */

    /* The prompt, and then the reply so far. */
    quern_token *tokens;
    size_t count, token_capacity, prompt_count, max_count;
    struct image_spans spans;
    size_t checkpoint; /* where the next prompt is expected to part from this one */
    size_t reported;   /* the position of the next token to score or to sample */
    quern_sampler *sampler;
    quern_grammar *grammar;
    bool logprobs, post_sampling, reports_progress;
    size_t alternatives;
    enum quern_caching caching;
    quern_adapter *adapter; /* kept, for texts too; may be NULL */

    /* Or texts to embed, whose tokens are those above. `count` is the longest one's. */
    quern_text *texts;
    struct embedding_run embedding;
    size_t tokens_left;
    float *embeddings;

    /* Shared with the reader. */
    atomic_int owners;
    os_mutex lock;
    os_condition changed;
    quern_choice *choices; /* for each event, its token and then the alternatives */
    size_t choice_capacity, written, read, prompt_events, cached_tokens;
    size_t *progress; /* the prompt's evaluated tokens, for each such event */
    size_t progress_capacity, progress_written, progress_read;
    quern_draft_counts draft_counts;
    enum quern_event_kind end;
    quern_error failure;
};

/* These only read the context, so any thread may call them. A new job has one owner. */
quern_job *job_for_request(const quern_context *context, const quern_request *request,
                           quern_error *error);
quern_job *job_for_texts(const quern_context *context, const quern_adapter *adapter,
                         const quern_text *texts, size_t count, enum quern_pooling pooling,
                         quern_error *error);

/* Its first `count` tokens, as the prefix cache compares them. */
static inline struct sequence_content job_content(const quern_job *job, size_t count) {
    struct sequence_content content = adapted_content(job->tokens, count, job->adapter);
    content.spans = job->spans.items;
    content.span_count = job->spans.count;
    return content;
}

/* Whether its reader has gone. Ask only once the scheduler owns it too. */
static inline bool job_is_abandoned(const quern_job *job) {
    return atomic_load(&job->owners) == 1;
}

/* Scores or samples the token at `reported` from its logits. It may end the job. Different jobs
 * may advance on different threads at once. */
void job_advance(quern_job *job, const quern_context *context, const float *logits);
/* It may end the job, for lack of memory. */
void job_report_progress(quern_job *job, size_t evaluated);
/* With QUERN_EVENT_FAILURE, set `failure` first. */
void job_end(quern_job *job, enum quern_event_kind kind);

#endif
