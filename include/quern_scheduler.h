/* Continuous batching: many requests on one model at once, with a prefix cache. A request's tokens
 * do not depend on the others, nor on what was cached. */
#ifndef QUERN_SCHEDULER_H
#define QUERN_SCHEDULER_H

#include "quern_adapter.h"
#include "quern_draft.h"
#include "quern_grammar.h"
#include "quern_image.h"

#ifdef __cplusplus
extern "C" {
#endif

/* May be used from many threads at once. */
typedef struct quern_scheduler quern_scheduler;
/* Belongs to one thread at a time, which need not be the one that made it. */
typedef struct quern_job quern_job;

typedef struct quern_scheduler_options {
    int32_t parallel;         /* the most jobs that run together; by default 8 */
    const char *cache_folder; /* keeps prefixes that leave memory, across restarts; may be NULL */
    uint64_t cache_folder_bytes;
    quern_reporter reporter; /* hears warnings, on the scheduler's thread */
    quern_draft_options draft;
    uint64_t memory_bytes; /* for caches and running jobs; by default half of what is free */
    uint64_t reserved[16];
} quern_scheduler_options;

/* Starts a thread, which has the context and its model until the scheduler is freed. The context's
 * limit bounds the tokens that all running jobs hold together, and shared ones count once. */
quern_scheduler *quern_scheduler_new(quern_context *context, const quern_scheduler_options *options,
                                     quern_error *error);
/* Free its jobs first. */
void quern_scheduler_free(quern_scheduler *scheduler);

typedef struct quern_scheduler_status {
    int32_t parallel, running, waiting;
    uint64_t held_tokens; /* by running jobs */
    /* Since the start. */
    uint64_t steps, prompt_tokens, cached_tokens, generated_tokens, pauses;
    double busy_seconds;
    uint64_t drafts, drafted_tokens, accepted_tokens;
    double prompt_seconds, generation_seconds; /* the two parts of busy_seconds */
    uint64_t step_jobs;                        /* the jobs in each step, summed */
    uint64_t longest_sequence;
    uint64_t cache_bytes;   /* now, in KV-cache pages, recurrent states and logits */
    uint64_t busy_slots[4]; /* a bit for each slot that a running job has, from the lowest */
    uint64_t read_bytes;    /* since the start, as quern_model_bytes_read counts them */
    uint64_t reserved[6];
} quern_scheduler_status;

/* Never waits for a step. */
quern_scheduler_status quern_scheduler_describe(quern_scheduler *scheduler);

#define QUERN_MAX_ALTERNATIVES 20

/* How a request takes part in the prefix cache. Its tokens are the same in each case. */
enum quern_caching {
    QUERN_CACHE_SHARED,
    QUERN_CACHE_NO_REUSE, /* it evaluates its whole prompt, which later requests may reuse */
    QUERN_CACHE_PRIVATE   /* likewise, but nothing of it is shared, kept or written to disk */
};

/* Start from all zeros, as with options. */
typedef struct quern_request {
    const quern_token *prompt;
    size_t count;
    size_t max_tokens; /* may be 0; generation also ends when the context is full */
    quern_sampler_options sampling;
    const char *grammar; /* GBNF, or NULL */
    bool logprobs;       /* the model's own, from before sampling */
    bool score_prompt;   /* report the prompt's tokens after the first, with log-probabilities */
    int32_t alternatives;
    int32_t min_tokens; /* the model cannot end a shorter reply, unless its grammar is complete */
    enum quern_caching caching;
    /* A model that cannot go back keeps a checkpoint after this many tokens of the prompt, from
     * which later prompts resume. A chat's is quern_chat_border; by default all but the last 16. */
    uint64_t checkpoint;
    int32_t slot;          /* from 1 to `parallel`, or 0 for any; it only labels the request */
    bool reports_progress; /* with QUERN_EVENT_PROGRESS */
    /* A reply's log-probabilities are then those of the distribution that it was drawn from, after
     * sampling. The alternatives past the tokens that were kept are QUERN_NO_TOKEN. */
    bool post_sampling;
    const quern_adapter *adapter; /* or NULL; prefixes are shared only among equal ones */
    /* In ascending order. The prompt must have each image's tokens at its place. */
    const quern_placed_image *images;
    size_t image_count;
    uint64_t reserved[10];
} quern_request;

/* These copy what they need, and fail only over what they are given or for lack of memory. */
quern_job *quern_job_generate(quern_scheduler *scheduler, const quern_request *request,
                              quern_error *error);
quern_job *quern_job_embed(quern_scheduler *scheduler, const quern_text *texts, size_t count,
                           enum quern_pooling pooling, quern_error *error);
quern_job *quern_job_embed_adapted(quern_scheduler *scheduler, const quern_adapter *adapter,
                                   const quern_text *texts, size_t count,
                                   enum quern_pooling pooling, quern_error *error);
/* Cancels it if need be, and never waits for a step. */
void quern_job_free(quern_job *job);

typedef struct quern_choice {
    quern_token token;
    float logprob;
} quern_choice;

enum quern_event_kind {
    QUERN_EVENT_NONE, /* the time ran out */
    QUERN_EVENT_PROMPT_TOKEN,
    QUERN_EVENT_TOKEN,
    /* Each of these three is the last, and repeats. */
    QUERN_EVENT_END,   /* after a token that ends a reply, or with the embeddings */
    QUERN_EVENT_LIMIT, /* max_tokens, or a full context */
    QUERN_EVENT_FAILURE,
    QUERN_EVENT_PROGRESS /* when the job starts, and after each step of its prompt */
};

typedef struct quern_event {
    enum quern_event_kind kind;
    quern_choice choice;
    quern_choice alternatives[QUERN_MAX_ALTERNATIVES]; /* as many as asked, the likeliest first */
    size_t cached_tokens;                              /* of the prompt */
    const float *embeddings;    /* as quern_embed writes them; they last as long as the job */
    quern_draft_counts guesses; /* so far */
    uint64_t evaluated_tokens;  /* of the prompt, cached ones included, with QUERN_EVENT_PROGRESS */
    int64_t slot;
    uint64_t reserved[14];
} quern_event;

/* Waits up to that long for the job's next event. A failure's cause goes to `error`. */
quern_event quern_job_next(quern_job *job, int32_t milliseconds, quern_error *error);

#ifdef __cplusplus
}
#endif

#endif
