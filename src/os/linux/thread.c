#include "os/thread.h"

int os_thread_start(os_thread *thread, void *(*run)(void *argument), void *argument) {
    return pthread_create(thread, NULL, run, argument);
}

void os_thread_join(os_thread thread) {
    pthread_join(thread, NULL);
}

void os_thread_place(os_thread thread, const os_processor_set *processors) {
    pthread_setaffinity_np(thread, sizeof *processors, processors);
}

void os_yield(void) {
    sched_yield();
}

void os_run_once(os_once *once, void (*run)(void)) {
    pthread_once(once, run);
}

void os_lock(os_mutex *mutex) {
    pthread_mutex_lock(mutex);
}

void os_unlock(os_mutex *mutex) {
    pthread_mutex_unlock(mutex);
}

void os_wait(os_condition *condition, os_mutex *mutex) {
    pthread_cond_wait(condition, mutex);
}

bool os_wait_until(os_condition *condition, os_mutex *mutex, double deadline) {
    struct timespec until = {.tv_sec = (time_t)deadline};
    until.tv_nsec = (long)((deadline - (double)until.tv_sec) * 1e9);
    return !pthread_cond_clockwait(condition, mutex, CLOCK_MONOTONIC, &until);
}

void os_wake(os_condition *condition) {
    pthread_cond_broadcast(condition);
}

void os_wake_one(os_condition *condition) {
    pthread_cond_signal(condition);
}
