/* The system's own types, which only src/os/ looks into. Another system adds its own here. */
#ifndef QUERN_OS_TYPES_H
#define QUERN_OS_TYPES_H

#include <pthread.h>
#include <sched.h>

#define OS_LIBRARY_SUFFIX ".so"

/* The initialisers of these three are all zeros, in glibc and in musl. */
typedef pthread_mutex_t os_mutex;
typedef pthread_cond_t os_condition;
typedef pthread_once_t os_once;

typedef pthread_t os_thread;
typedef cpu_set_t os_processor_set;

#endif
