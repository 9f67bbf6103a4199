#include "os/clock.h"

double clock_seconds(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (double)now.tv_sec + (double)now.tv_nsec * 1e-9;
}

void os_sleep(double seconds) {
    struct timespec span = {.tv_sec = (time_t)seconds};
    span.tv_nsec = (long)((seconds - (double)span.tv_sec) * 1e9);
    nanosleep(&span, NULL);
}

struct tm *os_local_time(struct tm *parts) {
    return localtime_r(&(time_t){time(NULL)}, parts);
}

struct tm *os_utc_time(time_t seconds, struct tm *parts) {
    return gmtime_r(&seconds, parts);
}
