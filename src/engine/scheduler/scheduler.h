/* The kinds of scheduler that the library does not offer: for a single client, and in a group. */
#ifndef QUERN_ENGINE_SCHEDULER_SCHEDULER_H
#define QUERN_ENGINE_SCHEDULER_SCHEDULER_H

#include "engine/scheduler/group.h"
#include "engine/scheduler/job.h"

/* All zeros gives what quern_scheduler_new does. */
struct scheduler_setting {
    /* The most tokens of a prompt in a step of a single client, which takes the steps on its own
     * thread. Nothing is handed between threads, so no reader competes with the thread pool for a
     * core, and a reply ends at the very token at which the client says so. Only the latest
     * checkpoint and sequence are kept, as `quern fit` assumes. */
    size_t single_chunk;
    struct scheduler_group *group; /* that has started; its models must be freed before it stops */
    bool keeps_slots;              /* for scheduler_slot_action */
    bool bounds_older;    /* the kept sequences beyond each slot's latest, to older_bytes */
    uint64_t older_bytes; /* by which the prefix cache may also pass the context's limit */
    /* 0, or what one job can be sure to get. One whose images need more is refused. */
    uint64_t max_job_bytes;
    quern_scheduler_status status; /* to count on from */
};

quern_scheduler *scheduler_new(quern_context *context, const quern_scheduler_options *options,
                               struct scheduler_setting setting, quern_error *error);
/* The most tokens, within the context's limit, that one job can hold in that much memory. */
size_t scheduler_longest_sequence(const quern_scheduler *scheduler, uint64_t bytes);
/* For a single client: runs a request until its last event. *sequence, which may be NULL, first
 * goes to the prefix cache. It is then the job's, without the last token, and is only lent until
 * the next job. */
quern_event scheduler_run(quern_scheduler *scheduler, const quern_request *request,
                          const struct job_listener *listener, quern_sequence **sequence,
                          quern_error *error);

#endif
