/* What the requests of Ollama's API share: the model, its options, and how long it stays loaded. */
#include "os/clock.h"
#include "server/admission.h"
#include "server/foreign.h"
#include "server/protocols/ollama/ollama.h"

#include <math.h>

/* The members of the new body that are only for these routes. */
#define REQUEST_KEY "ollama_request"
#define ARRIVAL_KEY "ollama_arrival"
#define ADMISSION_KEY "ollama_admission"

json_object *ollama_request(const struct exchange *exchange) {
    return any_field(exchange->body, REQUEST_KEY);
}

double ollama_arrival(const struct exchange *exchange) {
    return json_object_get_double(any_field(exchange->body, ARRIVAL_KEY));
}

double ollama_admission(const struct exchange *exchange) {
    return json_object_get_double(any_field(exchange->body, ADMISSION_KEY));
}

const char *ollama_model_name(const struct exchange *exchange) {
    const char *name = json_member_string(ollama_request(exchange), "model");
    return name && *name ? name : NULL;
}

void ollama_set(struct exchange *exchange, const char *key, json_object *value) {
    check_memory(exchange, json_add(exchange->body, key, value, NULL));
}

void ollama_copy(struct exchange *exchange, const char *key, json_object *from, const char *name) {
    if (any_field(from, name))
        ollama_set(exchange, key, json_object_get(any_field(from, name)));
}

/* Go's form, such as "1h30m", or a number of seconds. NAN if it is neither. */
static double parse_duration(const char *text) {
    static const struct {
        const char *name;
        double seconds;
    } units[] = {{"ns", 1e-9}, {"us", 1e-6}, {"µs", 1e-6}, {"ms", 1e-3},
                 {"s", 1},     {"m", 60},    {"h", 3600}};
    double sign = *text == '-' ? -1 : 1, total = 0;
    text += *text == '-' || *text == '+';
    const char *start = text;
    do {
        char *end;
        double count = strtod(text, &end);
        if (end == text || end != text + strspn(text, "0123456789."))
            return NAN;
        if (text == start && !*end)
            return sign * count;
        size_t i = 0;
        while (i < COUNT_OF(units) && !starts_with(end, units[i].name))
            i++;
        if (i == COUNT_OF(units))
            return NAN;
        total += count * units[i].seconds;
        text = end + strlen(units[i].name);
    } while (*text);
    return sign * total;
}

static void read_keep_alive(struct exchange *exchange, json_object *value) {
    double seconds =
        is_string(value) ? parse_duration(json_object_get_string(value)) : json_number(value);
    if (!isnan(seconds))
        exchange->keep_seconds = seconds < 0 ? INFINITY : seconds;
    else if (value)
        REFUSE(exchange, "'keep_alive' must be a number of seconds, or a duration such as \"5m\"");
}

/* Those that are left out choose how the hardware is used, or are unknown to Ollama too. */
static void read_options(struct exchange *exchange, json_object *options) {
    static const char *const same[] = {
        "frequency_penalty", "min_p",         "mirostat",       "mirostat_eta", "mirostat_tau",
        "presence_penalty",  "repeat_last_n", "repeat_penalty", "seed",         "stop",
        "temperature",       "tfs_z",         "top_k",          "top_p",        "typical_p"};
    for (size_t i = 0; i < COUNT_OF(same); i++)
        ollama_copy(exchange, same[i], options, same[i]);
    ollama_copy(exchange, "n_keep", options, "num_keep");
    /* -2 fills the context, as no limit does here. */
    int64_t limit = integer_field(exchange, options, "num_predict", -2, INT64_MAX, -1);
    if (any_field(options, "num_predict"))
        ollama_set(exchange, "max_tokens", json_object_new_int64(limit < 0 ? -1 : limit));
}

json_object *ollama_translate(struct exchange *exchange) {
    json_object *request = exchange->body;
    exchange->body = json_object_new_object();
    ollama_set(exchange, REQUEST_KEY, request);
    if (is_refused(exchange))
        return NULL;
    ollama_set(exchange, ARRIVAL_KEY, json_object_new_double(clock_seconds()));
    text_field(exchange, request, "model", NULL);
    read_keep_alive(exchange, any_field(request, "keep_alive"));
    read_options(exchange, typed_field(exchange, request, "options", json_type_object));
    return is_refused(exchange) ? NULL : request;
}

bool ollama_admit(struct exchange *exchange) {
    json_object *options = any_field(ollama_request(exchange), "options");
    int64_t context = integer_field(exchange, options, "num_ctx", INT64_MIN, INT64_MAX, 0);
    if (is_refused(exchange) || !admit_model(exchange, ollama_model_name(exchange), false))
        return false;
    ollama_set(exchange, ADMISSION_KEY, json_object_new_double(clock_seconds()));
    /* A smaller one only says where Ollama would start to cut the prompt. */
    if (context > (int64_t)exchange->model->context_size)
        warn_of_field(exchange, "num_ctx");
    check_foreign_fields(exchange, "/");
    return !is_refused(exchange);
}

void refuse_ollama_model(struct exchange *exchange, const char *name) {
    if (name)
        refuse(exchange, HTTP_NOT_FOUND, "model '%.200s' not found", name);
    else
        REFUSE(exchange, "'model' is missing");
}
