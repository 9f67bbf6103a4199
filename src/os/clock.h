/* Time. */
#ifndef QUERN_OS_CLOCK_H
#define QUERN_OS_CLOCK_H

#include <time.h>

/* Seconds from an arbitrary start. It never goes back. */
double clock_seconds(void);
/* A signal may cut it short. */
void os_sleep(double seconds);
/* The date and time now, in the user's zone. Safe from many threads. Returns `parts`. */
struct tm *os_local_time(struct tm *parts);
/* The same for a time since 1970, in UTC. */
struct tm *os_utc_time(time_t seconds, struct tm *parts);

#endif
