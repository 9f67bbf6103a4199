/* The ring over MPI. MPI's own waits spin, so this polls and sleeps. */
#include "backend/ring.h"

#include <mpi.h>
#include <pthread.h>
#include <stdio.h>

enum { MESSAGE_TAG, HEARTBEAT_TAG };
enum { DEFAULT_TIMEOUT = 60 };
/* A nap is this share of the wait so far, and so is the delay that it adds. */
#define NAP_SHARE 256
#define LONGEST_NAP_NS 5000000L

/* A process starts MPI only once. */
static struct {
    struct ring ring;
    int next, previous;
    quern_ranks_options options;
    pthread_t watcher;
    pthread_mutex_t lock; /* held for each call of MPI */
    pthread_cond_t left;
    bool is_leaving;
} self = {.lock = PTHREAD_MUTEX_INITIALIZER, .left = PTHREAD_COND_INITIALIZER};

static int64_t nanoseconds(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (int64_t)now.tv_sec * 1000000000 + now.tv_nsec;
}

static void nap_unlocked(int64_t start) {
    int64_t nap = (nanoseconds() - start) / NAP_SHARE;
    pthread_mutex_unlock(&self.lock);
    nanosleep(&(struct timespec){.tv_nsec = nap < LONGEST_NAP_NS ? nap : LONGEST_NAP_NS}, NULL);
    pthread_mutex_lock(&self.lock);
}

/* A probe may look before it reads the network, so one that finds nothing is repeated. */
static bool has_arrived(int tag, MPI_Status *status) {
    int arrived = 0;
    for (int i = 0; i < 2 && !arrived; i++)
        MPI_Iprobe(self.previous, tag, MPI_COMM_WORLD, &arrived, status);
    return arrived;
}

/* After this, MPI_Wait has nothing to spin for. */
static void nap_until_done(MPI_Request request) {
    int done = 0;
    for (int64_t start = nanoseconds(); !done;) {
        MPI_Request_get_status(request, &done, MPI_STATUS_IGNORE);
        if (!done)
            nap_unlocked(start);
    }
}

static void ring_send(struct ring *ring, const uint8_t *bytes, size_t size) {
    (void)ring;
    MPI_Request request;
    pthread_mutex_lock(&self.lock);
    MPI_Isend(bytes, (int)size, MPI_BYTE, self.next, MESSAGE_TAG, MPI_COMM_WORLD, &request);
    nap_until_done(request);
    MPI_Wait(&request, MPI_STATUS_IGNORE);
    pthread_mutex_unlock(&self.lock);
}

static size_t ring_await(struct ring *ring) {
    (void)ring;
    MPI_Status status;
    int size;
    pthread_mutex_lock(&self.lock);
    for (int64_t start = nanoseconds(); !has_arrived(MESSAGE_TAG, &status);)
        nap_unlocked(start);
    MPI_Get_count(&status, MPI_BYTE, &size);
    pthread_mutex_unlock(&self.lock);
    return (size_t)size;
}

static void ring_receive(struct ring *ring, uint8_t *bytes, size_t size) {
    (void)ring;
    MPI_Request request;
    pthread_mutex_lock(&self.lock);
    MPI_Irecv(bytes, (int)size, MPI_BYTE, self.previous, MESSAGE_TAG, MPI_COMM_WORLD, &request);
    nap_until_done(request);
    MPI_Wait(&request, MPI_STATUS_IGNORE);
    pthread_mutex_unlock(&self.lock);
}

/* Sends a heartbeat, and tells whether any has come. */
static bool beat(void) {
    MPI_Request request;
    MPI_Isend(NULL, 0, MPI_BYTE, self.next, HEARTBEAT_TAG, MPI_COMM_WORLD, &request);
    MPI_Request_free(&request);
    bool heard = false; /* NOLINT(clang-analyzer-optin.mpi.MPI-Checker): freed, not awaited */
    for (; has_arrived(HEARTBEAT_TAG, MPI_STATUS_IGNORE); heard = true)
        MPI_Recv(NULL, 0, MPI_BYTE, self.previous, HEARTBEAT_TAG, MPI_COMM_WORLD,
                 MPI_STATUS_IGNORE);
    return heard;
}

/* mpirun notices a process that dies, but not one that freezes or loses its network. Silence is
 * counted in beats, so that suspending the whole job does no harm. */
static void *watch(void *unused) {
    pthread_mutex_lock(&self.lock);
    for (int32_t silent = 0; !self.is_leaving;) {
        silent = beat() ? 0 : silent + 1;
        if (silent > self.options.timeout) {
            quern_error error;
            snprintf(error.message, sizeof error.message,
                     "rank %d is lost: nothing has come from it for %d seconds", self.previous,
                     self.options.timeout);
            if (self.options.on_loss)
                self.options.on_loss(error.message);
            MPI_Abort(MPI_COMM_WORLD, 1);
        }
        struct timespec until;
        clock_gettime(CLOCK_MONOTONIC, &until);
        until.tv_sec++;
        pthread_cond_clockwait(&self.left, &self.lock, CLOCK_MONOTONIC, &until);
    }
    pthread_mutex_unlock(&self.lock);
    return unused;
}

static void ring_leave(struct ring *ring) {
    (void)ring;
    pthread_mutex_lock(&self.lock);
    self.is_leaving = true;
    pthread_cond_signal(&self.left);
    pthread_mutex_unlock(&self.lock);
    pthread_join(self.watcher, NULL);
    MPI_Finalize();
}

const char *quern_ring_join_2(const quern_ranks_options *options, struct ring **ring) {
    int started, threading, rank, size;
    MPI_Initialized(&started);
    if (started)
        return "this process has already started MPI";
    MPI_Init_thread(NULL, NULL, MPI_THREAD_SERIALIZED, &threading);
    if (threading < MPI_THREAD_SERIALIZED)
        return "this MPI cannot be called from several threads";
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &size);
    self.ring = (struct ring){rank, size, ring_send, ring_await, ring_receive, ring_leave};
    self.next = (rank + 1) % size;
    self.previous = (rank + size - 1) % size;
    self.options = *options;
    if (self.options.timeout <= 0)
        self.options.timeout = DEFAULT_TIMEOUT;
    *ring = &self.ring;
    return pthread_create(&self.watcher, NULL, watch, NULL) ? "cannot start a thread" : NULL;
}
