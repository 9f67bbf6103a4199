/* What the answers of Ollama's API share. */
#include "base/unicode.h"
#include "os/clock.h"
#include "server/protocols/ollama/ollama.h"

#include <stdio.h>

void put_ollama_refusal(struct exchange *exchange) {
    put(&exchange->out, "{'error':%s}", exchange->error.message);
}

void put_ollama_time(struct json_writer *out, const char *key, double time) {
    const double latest = 253402300799; /* the end of the year 9999 */
    char text[32];
    struct tm parts;
    strftime(text, sizeof text, "%Y-%m-%dT%H:%M:%SZ",
             os_utc_time((time_t)(time < 0        ? 0
                                  : time < latest ? time
                                                  : latest),
                         &parts));
    put(out, ",%s:%s", key, text);
}

/* In nanoseconds. Clients divide by it, so it is never 0. */
void put_ollama_duration(struct json_writer *out, const char *key, double duration) {
    put(out, ",%s:%zu", key, 1 + (size_t)(duration * 1e9));
}

void open_ollama_answer(struct exchange *exchange) {
    const char *name = ollama_model_name(exchange);
    put(&exchange->out, "{'model':%s", name ? name : exchange->model ? exchange->model->name : "");
    put_ollama_time(&exchange->out, "created_at", (double)time(NULL));
}

void put_ollama_durations(struct exchange *exchange) {
    double arrival = ollama_arrival(exchange);
    put_ollama_duration(&exchange->out, "total_duration", clock_seconds() - arrival);
    put_ollama_duration(&exchange->out, "load_duration", ollama_admission(exchange) - arrival);
}

/* A call's arguments keep the model's white space. And Python's client also ends a line at three
 * characters that JSON leaves as they are. */
void end_ollama_line(struct json_writer *out, size_t start) {
    struct json_writer line = {0};
    struct slice text = slice_of_buffer(&out->text);
    for (size_t at = start; at < text.size;) {
        struct character next = character_at(text, at);
        char escape[16];
        if (next.code == 0x85 || next.code == 0x2028 || next.code == 0x2029)
            put_bytes(&line, escape, (size_t)snprintf(escape, sizeof escape, "\\u%04x", next.code));
        else if (next.code != '\n' && next.code != '\r')
            put_bytes(&line, text.data + at, next.size);
        at += next.size;
    }
    out->text.size = start;
    put_writer(out, &line);
    put(out, "\n");
}
