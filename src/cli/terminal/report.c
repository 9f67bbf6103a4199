#include "cli/terminal/report.h"

#include "os/clock.h"
#include "os/terminal.h"

#include <stdarg.h>
#include <stdio.h>
#include <string.h>

#define BAR_SECONDS 0.2 /* between drawings, and before the first */
#define LINE_SECONDS 10.0

enum { BAR_CELLS = 24 };

static struct {
    char task[128]; /* empty between tasks */
    uint64_t done_at_start;
    double started, shown;
    bool bar_is_visible;
    bool line_is_open; /* results on the terminal have left the cursor after some text */
} progress;

/* This and erase_progress write nothing in a server, whose threads may all print notes. */
static void close_line(void) {
    if (!progress.line_is_open)
        return;
    fputc('\n', stderr);
    progress.line_is_open = false;
}

void erase_progress(void) {
    if (!progress.bar_is_visible)
        return;
    fputs("\r\033[K", stderr);
    progress.bar_is_visible = false;
}

/* A bar that wrapped could not be erased, so the task's name gives way. */
static void draw_bar(double fraction, const char *status) {
    static const char full[BAR_CELLS + 1] = "########################";
    int columns = os_terminal_columns(stderr);
    columns = columns ? columns : 80;
    close_line();
    int room = columns - BAR_CELLS - (int)strlen(status) - 5;
    if (room > 0)
        fprintf(stderr, "\r%.*s [%-*.*s] %s\033[K", room, progress.task, BAR_CELLS,
                (int)(fraction * BAR_CELLS), full, status);
    else
        fprintf(stderr, "\r%.*s\033[K", columns - 1, status);
    progress.bar_is_visible = true;
}

static void show_progress(void *user, const char *task, uint64_t done, uint64_t total) {
    (void)user;
    if (done >= total) {
        erase_progress();
        progress.task[0] = '\0';
        return;
    }
    double now = clock_seconds();
    if (strncmp(task, progress.task, sizeof progress.task - 1) != 0) {
        snprintf(progress.task, sizeof progress.task, "%s", task);
        progress.done_at_start = done;
        progress.started = progress.shown = now;
    }
    bool on_terminal = os_is_terminal(stderr);
    if (now - progress.shown < (on_terminal ? BAR_SECONDS : LINE_SECONDS) ||
        done <= progress.done_at_start)
        return;
    progress.shown = now;

    double fraction = (double)done / (double)total;
    long left = (long)((now - progress.started) * (double)(total - done) /
                       (double)(done - progress.done_at_start));
    char status[64];
    snprintf(status, sizeof status, "%d%%, %ld:%02ld left", (int)(100 * fraction), left / 60,
             left % 60);
    if (on_terminal)
        draw_bar(fraction, status);
    else
        print_note("%s: %s", task, status);
}

static bool warnings_are_muted;

void mute_warnings(bool muted) {
    warnings_are_muted = muted;
}

static void show_warning(void *user, const char *message) {
    (void)user;
    if (!warnings_are_muted)
        print_note("quern: warning: %s", message);
}

const quern_reporter terminal_reporter = {.progress = show_progress, .warning = show_warning};

void print_note(const char *format, ...) {
    erase_progress();
    close_line();
    va_list arguments;
    va_start(arguments, format);
    char line_format[1024]; /* one call, so that no other thread's text comes before the break */
    snprintf(line_format, sizeof line_format, "%s\n", format);
    vfprintf(stderr, line_format, arguments);
    va_end(arguments);
}

void print_error(const char *message) {
    print_note("quern: %s", message);
}

bool flush_results(quern_error *error) {
    if (fflush(stdout) != 0)
        return FAIL_FOR_ERRNO(error, "cannot write to standard output");
    return !ferror(stdout) || FAIL(error, "cannot write to standard output");
}

bool flush_partial_line(quern_error *error) {
    progress.line_is_open = os_is_terminal(stdout) && os_is_terminal(stderr);
    return flush_results(error);
}

void end_partial_line(void) {
    if (progress.line_is_open || !os_is_terminal(stdout) || !os_is_terminal(stderr))
        putchar('\n');
    progress.line_is_open = false;
}
