/* Saving and restoring slots, as llama.cpp's server does. A slot here is a label: on a running job,
 * and then on the sequence that the job leaves in the prefix cache. */
#ifndef QUERN_ENGINE_SCHEDULER_SLOTS_H
#define QUERN_ENGINE_SCHEDULER_SLOTS_H

#include "quern_scheduler.h"

enum slot_action { SLOT_DESCRIBE, SLOT_SAVE, SLOT_RESTORE, SLOT_ERASE };

struct slot_result {
    bool is_busy; /* a job has the slot, so nothing was done; try again later */
    size_t tokens;
};

/* Slots count from 1. It waits for the round in progress. A slot is empty unless the scheduler was
 * made with keeps_slots, and once its sequence has been evicted. Saving an empty one fails. A state
 * is restored only with the adapter that it was saved with. */
bool scheduler_slot_action(quern_scheduler *scheduler, enum slot_action action, int32_t slot,
                           const char *path, const quern_adapter *adapter,
                           struct slot_result *result, quern_error *error);

#endif
