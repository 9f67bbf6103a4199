/* A scheduler for one client, which takes the steps on its own thread. Nothing is handed between
 * threads, so no reader competes with the thread pool for a core, and a reply ends at the very
 * token at which the client says so. */
#ifndef QUERN_ENGINE_SCHEDULER_SCHEDULER_H
#define QUERN_ENGINE_SCHEDULER_SCHEDULER_H

#include "engine/scheduler/job.h"

struct job_result {
    bool reached_limit; /* max_tokens, or a full context */
    size_t cached_tokens;
    quern_draft_counts draft_counts;
    const quern_sequence *sequence; /* without the last token; it lasts until the next job */
};

/* Its prefix cache keeps only the latest job's checkpoint and sequence, as `quern fit` assumes. A
 * step takes up to `prompt_chunk` tokens of a prompt. Free it with quern_scheduler_free. */
quern_scheduler *scheduler_new_single(quern_context *context, const quern_draft_options *draft,
                                      size_t prompt_chunk, quern_error *error);
/* Gives the prefix cache a sequence, which may be NULL. */
void scheduler_keep(quern_scheduler *scheduler, quern_sequence *sequence);
/* Runs a request to its end. */
bool scheduler_run(quern_scheduler *scheduler, const quern_request *request,
                   const struct job_listener *listener, struct job_result *result,
                   quern_error *error);

#endif
