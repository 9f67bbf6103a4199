#include "engine/scheduler/slots.h"

#include "engine/scheduler/state.h"

static bool restore(quern_scheduler *scheduler, int32_t slot, const char *path,
                    const quern_adapter *adapter, size_t *tokens, quern_error *error) {
    quern_context *context = scheduler->context;
    if (!context_identify(context, error))
        return false;
    /* A file that cannot be read counts as empty here, and restoring it says why. */
    struct sequence_content saved = state_content(context, path);
    *tokens = saved.count;
    state_content_free(saved);
    if (!make_room(scheduler, sequence_footprint(context, *tokens, 0, 0)))
        return FAIL(error, "the memory budget has no room now for a state of %zu tokens", *tokens);
    quern_sequence *sequence = quern_sequence_new(context, error);
    if (!sequence || !quern_sequence_set_adapter(sequence, adapter, error) ||
        !quern_sequence_restore(sequence, path, error)) {
        quern_sequence_free(sequence);
        return false;
    }
    *tokens = sequence->count;
    prefix_cache_keep_in_slot(&scheduler->prefix_cache, sequence, slot);
    scheduler->slot_uses[slot - 1] = ++scheduler->group->clock;
    return true;
}

static bool act(quern_scheduler *scheduler, enum slot_action action, int32_t slot, const char *path,
                const quern_adapter *adapter, struct slot_result *result, quern_error *error) {
    choose_running(scheduler); /* a job that has just ended gives up its slot */
    for (const quern_job *job = scheduler->jobs; job; job = job->next)
        if (job->slot == slot)
            *result = (struct slot_result){.is_busy = true, .tokens = job->count};
    if (result->is_busy)
        return true;
    const quern_sequence *sequence = prefix_cache_in_slot(&scheduler->prefix_cache, slot);
    result->tokens = sequence ? sequence->count : 0;
    if (action == SLOT_ERASE)
        prefix_cache_erase_slot(&scheduler->prefix_cache, slot);
    if (action == SLOT_SAVE)
        return sequence
                   ? quern_sequence_save(sequence, path, error)
                   : FAIL(error, "the slot is empty, or its tokens have left the prefix cache");
    return action != SLOT_RESTORE ||
           restore(scheduler, slot, path, adapter, &result->tokens, error);
}

bool scheduler_slot_action(quern_scheduler *scheduler, enum slot_action action, int32_t slot,
                           const char *path, const quern_adapter *adapter,
                           struct slot_result *result, quern_error *error) {
    *result = (struct slot_result){0};
    if (slot < 1 || slot > scheduler->status.parallel)
        return FAIL(error, "there are only %d slots", scheduler->status.parallel);
    group_take_turn(scheduler->group);
    bool ok = act(scheduler, action, slot, path, adapter, result, error);
    settle_room(scheduler);
    group_end_turn(scheduler->group);
    return ok;
}
