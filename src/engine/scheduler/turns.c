/* A group's thread, and the turns in which it and others touch the members. */
#include "engine/scheduler/state.h"
#include "os/clock.h"

/* How often waiting jobs look for memory or a tower again, and how long they wait for memory if
 * nothing at all runs. */
#define RETRY_SECONDS 0.02
#define PATIENCE_SECONDS 30.0
/* For a failed job's request to give up what it holds. If that is not enough, the next fails. */
#define RELEASE_SECONDS 2.0

/* Turns are taken in order of arrival, since the group's thread asks again at once. */
void group_take_turn(struct scheduler_group *group) {
    os_lock(&group->lock);
    for (uint64_t own = group->turns_given++; group->turn != own;)
        os_wait(&group->turn_changed, &group->lock);
    os_unlock(&group->lock);
}

void group_end_turn(struct scheduler_group *group) {
    os_lock(&group->lock);
    group->turn++;
    os_wake(&group->turn_changed);
    os_unlock(&group->lock);
}

void group_wake(struct scheduler_group *group) {
    os_lock(&group->lock);
    group->has_news = true;
    os_wake(&group->changed);
    os_unlock(&group->lock);
}

static quern_scheduler *member_at(const struct scheduler_group *group, size_t index) {
    quern_scheduler *member = group->members;
    for (; member && index; index--)
        member = member->next;
    return member;
}

static enum shortage shortage_of(const quern_scheduler *member) {
    bool oldest_runs = member->running_count && member->running[0] == member->jobs;
    return !member->is_short ? SHORTAGE_NONE : oldest_runs ? SHORTAGE_OF_NEWER : SHORTAGE_OF_OLDEST;
}

/* Gives the member a round. False if there is no such member. */
static bool take_round(struct scheduler_group *group, size_t index, bool *ran, bool *waits) {
    group_take_turn(group);
    quern_scheduler *member = member_at(group, index);
    enum shortage before = SHORTAGE_NONE, now = SHORTAGE_NONE;
    if (member) {
        scheduler_round(member);
        before = member->shortage;
        now = member->shortage = shortage_of(member);
        bool is_stalled = member->is_short && !member->running_count;
        *ran |= member->running_count && !member->awaits_tower;
        *waits |= is_stalled || member->awaits_tower;
        if (member->running_count)
            group->last_progress = clock_seconds();
        if (is_stalled && clock_seconds() - group->last_progress > PATIENCE_SECONDS) {
            fail_stalled_job(member);
            group->last_progress = clock_seconds() - PATIENCE_SECONDS + RELEASE_SECONDS;
        }
    }
    group_end_turn(group);
    if ((before || now) && group->on_shortage && group->on_shortage(group->user, member, now))
        group->last_progress = clock_seconds();
    return member != NULL;
}

/* False once the group is to stop. */
static bool await_news(struct scheduler_group *group, bool ran, bool waits) {
    os_lock(&group->lock);
    if (waits && !ran && !group->has_news)
        os_wait_until(&group->changed, &group->lock, clock_seconds() + RETRY_SECONDS);
    while (!waits && !ran && !group->has_news && !group->stopping)
        os_wait(&group->changed, &group->lock);
    group->has_news = false;
    bool goes_on = !group->stopping;
    os_unlock(&group->lock);
    return goes_on;
}

static void *group_main(void *argument) {
    struct scheduler_group *group = argument;
    for (bool ran = false, waits = false; await_news(group, ran, waits);) {
        if (!waits)
            group->last_progress = clock_seconds();
        ran = waits = false;
        for (size_t i = 0; take_round(group, i, &ran, &waits); i++)
            continue;
    }
    return NULL;
}

bool group_start(struct scheduler_group *group, quern_error *error) {
    int status = os_thread_start(&group->thread, group_main, group);
    group->has_thread = status == 0;
    return status == 0 || FAIL(error, "cannot start a thread: %s", strerror(status));
}

void group_stop(struct scheduler_group *group) {
    os_lock(&group->lock);
    group->stopping = true;
    os_wake(&group->changed);
    os_unlock(&group->lock);
    if (group->has_thread)
        os_thread_join(group->thread);
    pool_free(group->pool);
}

bool group_take_bytes(struct scheduler_group *group, uint64_t bytes) {
    if (budget_take(&group->budget, bytes))
        return true;
    group_take_turn(group);
    bool taken = take_by_evicting(group, NULL, bytes);
    group_end_turn(group);
    return taken;
}

/* A model is loaded by threads of its own, so that its reading holds up no step. One that was given
 * another number of threads keeps them. */
static bool share_pool(struct scheduler_group *group, const quern_context *context,
                       quern_error *error) {
    struct pool *own = context->model->pool;
    if (!group->pool && !(group->pool = pool_new(pool_size(own), error)))
        return false;
    if (pool_size(own) == pool_size(group->pool))
        pool_delegate(own, group->pool);
    return true;
}

bool group_join(struct scheduler_group *group, quern_scheduler *scheduler, quern_error *error) {
    const quern_context *draft = scheduler->drafter->options.context;
    group_take_turn(group);
    /* A scheduler's own group ends before its model, which must then still have threads. */
    bool ok = group == &scheduler->own_group || (share_pool(group, scheduler->context, error) &&
                                                 (!draft || share_pool(group, draft, error)));
    quern_scheduler **link = &group->members;
    while (*link)
        link = &(*link)->next;
    *link = ok ? scheduler : NULL;
    group_end_turn(group);
    return ok;
}

void group_leave(struct scheduler_group *group, quern_scheduler *scheduler) {
    group_take_turn(group);
    quern_scheduler **link = &group->members;
    while (*link && *link != scheduler)
        link = &(*link)->next;
    if (*link) {
        choose_running(scheduler); /* drops its jobs, which have all been freed */
        *link = scheduler->next;
    }
    group_end_turn(group);
    group_wake(group); /* a pass that was under way may have skipped a member */
}
