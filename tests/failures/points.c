#include "points.h"

#include <execinfo.h>
#include <stdatomic.h>
#include <stdint.h>
#include <stdio.h>
#include <sys/uio.h>

enum { MAX_FRAMES = 128, EVERY_POINT = -1 };

extern const char __executable_start[], etext[]; /* NOLINT: the linker's names */

static struct { int report, thread, number; } plan;
static atomic_bool is_live;
static atomic_int thread_count;
static _Thread_local int thread = -1, point_count;

void points_start(int report, int which_thread, int number) {
    plan.report = report;
    plan.thread = which_thread;
    plan.number = number;
    is_live = true;
}

void points_stop(void) {
    is_live = false;
}

bool points_are_live(void) {
    return is_live;
}

bool is_in_program(const void *address) {
    return (uintptr_t)address >= (uintptr_t)__executable_start &&
           (uintptr_t)address < (uintptr_t)etext;
}

/* A frame of the program is an offset for addr2line. One of a library keeps what is the same
 * wherever that is loaded. */
static void describe(const char *kind, int number) {
    void *frames[MAX_FRAMES];
    char line[64 + 12 * MAX_FRAMES];
    int size = sprintf(line, "%s %d %d", kind, thread, number);
    for (int i = 0, count = backtrace(frames, MAX_FRAMES); i < count; i++) {
        uintptr_t address = (uintptr_t)frames[i];
        size += is_in_program(frames[i])
                    ? sprintf(line + size, " %#tx", (const char *)frames[i] - __executable_start)
                    : sprintf(line + size, " lib%x", (unsigned)(address % 4096));
    }
    struct iovec parts[] = {{line, (size_t)size}, {"\n", 1}};
    writev(plan.report, parts, 2);
}

bool fails_here(const char *kind) {
    if (!is_live)
        return false;
    if (thread < 0)
        thread = thread_count++;
    int number = point_count++;
    bool fails = thread == plan.thread && number == plan.number;
    if (fails || plan.number == EVERY_POINT)
        describe(kind, number);
    return fails;
}
