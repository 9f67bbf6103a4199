/* A scheduler for a single client, which takes the steps on its own thread. Nothing is handed
 * between threads, so no reader competes with the thread pool for a core, and a reply ends at the
 * very token at which the client says so. */
#ifndef QUERN_ENGINE_SCHEDULER_SCHEDULER_H
#define QUERN_ENGINE_SCHEDULER_SCHEDULER_H

#include "engine/scheduler/job.h"

/* As quern_scheduler_new, unless `single_chunk` is set: the most tokens of a prompt in a step of a
 * single client. Then only the latest checkpoint and sequence are kept, as `quern fit` assumes. */
quern_scheduler *scheduler_new(quern_context *context, const quern_scheduler_options *options,
                               size_t single_chunk, quern_error *error);
/* Runs a request until its last event. *sequence, which may be NULL, first goes to the prefix
 * cache. It is then the job's, without the last token, and is only lent until the next job. */
quern_event scheduler_run(quern_scheduler *scheduler, const quern_request *request,
                          const struct job_listener *listener, quern_sequence **sequence,
                          quern_error *error);

#endif
