/* Schedulers that share a thread, a thread pool and a memory budget. They take rounds in turn. */
#ifndef QUERN_ENGINE_SCHEDULER_GROUP_H
#define QUERN_ENGINE_SCHEDULER_GROUP_H

#include "engine/memory/budget.h"
#include "quern_scheduler.h"

/* Which of a scheduler's jobs lack memory. */
enum shortage { SHORTAGE_NONE, SHORTAGE_OF_NEWER, SHORTAGE_OF_OLDEST };

/* Hears of each round with a shortage, and of the next, on the group's thread outside a turn.
 * Returns whether memory is on its way, so that a stalled job should go on waiting. */
typedef bool shortage_handler(void *user, const quern_scheduler *scheduler, enum shortage shortage);

/* Start from the first three fields, and stop it even after a failure. */
struct scheduler_group {
    struct budget budget;
    /* With none, there is no memory to wait for, so the oldest job runs even past the budget. */
    shortage_handler *on_shortage;
    void *user;

    /* These belong to whoever has the turn. */
    quern_scheduler *members;
    struct pool *pool;
    uint64_t clock; /* orders the uses of kept sequences */

    double last_progress; /* the group's thread's own */

    os_thread thread;
    os_mutex lock;
    os_condition changed, turn_changed;
    uint64_t turn, turns_given;
    bool has_thread, has_news, stopping;
};

bool group_start(struct scheduler_group *group, quern_error *error);
/* Free its schedulers first. */
void group_stop(struct scheduler_group *group);

/* Waits for the round in progress to end. Until group_end_turn, the caller may then touch every
 * member, with its context and its model. */
void group_take_turn(struct scheduler_group *group);
void group_end_turn(struct scheduler_group *group);
/* Tells the group's thread that there is work. */
void group_wake(struct scheduler_group *group);

/* Takes bytes of the budget for another use, and evicts kept sequences if that makes enough room.
 * The caller must not have the turn. */
bool group_take_bytes(struct scheduler_group *group, uint64_t bytes);

/* For a scheduler's own use. */
bool group_join(struct scheduler_group *group, quern_scheduler *scheduler, quern_error *error);
void group_leave(struct scheduler_group *group, quern_scheduler *scheduler);

#endif
