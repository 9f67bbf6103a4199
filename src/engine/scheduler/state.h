/* What the scheduler's files share. Call these with the group's turn. */
#ifndef QUERN_ENGINE_SCHEDULER_STATE_H
#define QUERN_ENGINE_SCHEDULER_STATE_H

#include "base/memory.h"
#include "engine/memory/footprint.h"
#include "engine/scheduler/group.h"
#include "engine/scheduler/job.h"

enum {
    MAX_PARALLEL = 256,
    /* A row of logits is up to a megabyte. */
    MAX_SCORED_ROWS = 64
};

struct quern_scheduler {
    struct scheduler_group *group, own_group;
    quern_scheduler *next; /* in the group */
    quern_context *context;
    struct prefix_cache prefix_cache;
    quern_drafter *drafter;
    quern_job *jobs; /* in order of arrival */
    quern_job *running[MAX_PARALLEL];
    size_t running_count, prompt_chunk;
    size_t max_held; /* tokens, by running jobs together */
    bool keeps_slots;
    bool awaits_tower;                /* and so did nothing in its last round */
    uint64_t slot_uses[MAX_PARALLEL]; /* by the group's clock */

    /* In bytes. The budget is charged with what it holds, or with what its running jobs will hold
     * once their prompts are read if that is more. */
    uint64_t charged, planned;
    uint64_t max_job_bytes; /* as in struct scheduler_setting */
    uint64_t read_bytes;    /* the model's, when the status last counted them */
    bool is_short;          /* a job waits for memory alone */
    enum shortage shortage; /* that the group's handler last heard of */

    os_mutex lock; /* for the rest */
    quern_job *arrivals;
    quern_scheduler_status status;
};

static inline void add_to_status(quern_scheduler *scheduler, uint64_t *counter, size_t amount) {
    os_lock(&scheduler->lock);
    *counter += amount;
    os_unlock(&scheduler->lock);
}

static inline void append_jobs(quern_job **list, quern_job *jobs) {
    while (*list)
        list = &(*list)->next;
    *list = jobs;
}

/* running.c */

/* Drops the jobs that are over, and lists those that run in this round. */
void choose_running(quern_scheduler *scheduler);
/* Gives a running job its sequence, unless it had better wait for another job's. */
void start_job(quern_scheduler *scheduler, quern_job *job);
/* Keeps a fork if the job's sequence has come to a checkpoint. It may free the step's logits. */
void keep_checkpoint(quern_scheduler *scheduler, const quern_job *job);
/* Tells the job's reader how much of the prompt is evaluated. */
void note_progress(quern_job *job);
void fail_stalled_job(quern_scheduler *scheduler);

/* round.c */

/* Gives each running job its share of one step. */
void scheduler_round(quern_scheduler *scheduler);

/* images.c */

/* Whether a running job has an image left to read. */
bool needs_tower(const quern_scheduler *scheduler);
/* What the images that the job has yet to read take at their peak. */
uint64_t images_footprint(const quern_context *context, const quern_job *job, bool with_tower);
/* What a step of one input takes beyond the micro-batch that was planned for. */
uint64_t oversize_footprint(const quern_context *context, size_t tokens);
/* Call it in each round, for a job that has its sequence. If it is true, the job's share goes to
 * its encoding. It may end the job. */
bool must_encode(quern_scheduler *scheduler, quern_job *job);
/* About the multiply-adds of a prompt's token. */
uint64_t token_work(const quern_model *model);
/* Moves the end of the job's next input: before a span that is not encoded, or past one that
 * cannot be cut. */
size_t end_among_images(const quern_job *job, size_t end);
void release_encoding(quern_scheduler *scheduler, quern_job *job);

/* room.c */

/* What a job holds once it has read its tokens, less the pages of the first `shared`. */
uint64_t job_footprint(const quern_scheduler *scheduler, const quern_job *job, size_t shared);
/* The same for a reply that reaches `count` tokens, and shares none. */
uint64_t usual_job_footprint(const quern_scheduler *scheduler, size_t count);
/* Raises the plan by `bytes`, if other schedulers' kept sequences and the budget can give them. */
bool plan_room(quern_scheduler *scheduler, uint64_t bytes);
/* Charges for `bytes` beyond what it holds now, and evicts kept sequences if need be. That may
 * free the last step's results. */
bool make_room(quern_scheduler *scheduler, uint64_t bytes);
/* Corrects the charge, after a change in what it holds or plans. */
void settle_room(quern_scheduler *scheduler);
/* Takes from the budget, by evicting what members other than `spared` keep if that is enough. */
bool take_by_evicting(struct scheduler_group *group, const quern_scheduler *spared, uint64_t bytes);

#endif
