/* Threads. A mutex, a condition or an os_once is ready when zeroed, and needs no freeing. */
#ifndef QUERN_OS_THREAD_H
#define QUERN_OS_THREAD_H

#include "os/types.h"

#include <stdbool.h>

/* Returns 0, or a value for strerror. */
int os_thread_start(os_thread *thread, void *(*run)(void *argument), void *argument);
void os_thread_join(os_thread thread);
/* Only a hint. */
void os_thread_place(os_thread thread, const os_processor_set *processors);
void os_yield(void);
void os_run_once(os_once *once, void (*run)(void));

void os_lock(os_mutex *mutex);
void os_unlock(os_mutex *mutex);

/* Both may return early. The deadline is by clock_seconds, and false means that it has passed. */
void os_wait(os_condition *condition, os_mutex *mutex);
bool os_wait_until(os_condition *condition, os_mutex *mutex, double deadline);
/* Wakes every thread that waits. */
void os_wake(os_condition *condition);
void os_wake_one(os_condition *condition);

#endif
