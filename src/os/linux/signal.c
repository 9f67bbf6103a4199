#include "os/signal.h"

#include <semaphore.h>
#include <signal.h>
#include <string.h>
#include <unistd.h>

static struct sigaction former_interrupt;
static const char *last_words;
static int last_words_output;
static sem_t stop_asked;

static void catch_once(int number, void (*handler)(int number), struct sigaction *former) {
    struct sigaction once = {.sa_handler = handler, .sa_flags = SA_RESETHAND | SA_RESTART};
    sigaction(number, &once, former);
}

void os_catch_interrupt(void (*handler)(int number)) {
    catch_once(SIGINT, handler, &former_interrupt);
}

static void write_and_end(int number) {
    ssize_t written = write(last_words_output, last_words, strlen(last_words));
    (void)written;
    raise(number);
}

void os_write_on_interrupt(FILE *stream, const char *text) {
    last_words = text;
    last_words_output = fileno(stream);
    sigaction(SIGINT, NULL, &former_interrupt);
    if (former_interrupt.sa_handler == SIG_DFL)
        catch_once(SIGINT, write_and_end, NULL);
}

void os_release_interrupt(void) {
    sigaction(SIGINT, &former_interrupt, NULL);
}

static void ask_to_stop(int number) {
    (void)number;
    sem_post(&stop_asked);
}

void os_catch_stop(void) {
    sem_init(&stop_asked, 0, 0);
    catch_once(SIGINT, ask_to_stop, NULL);
    catch_once(SIGTERM, ask_to_stop, NULL);
}

void os_await_stop(void) {
    while (sem_wait(&stop_asked) != 0)
        continue;
}

void os_survive_broken_pipes(void) {
    signal(SIGPIPE, SIG_IGN);
}

void os_survive_file_size_limit(void) {
    signal(SIGXFSZ, SIG_IGN);
}
