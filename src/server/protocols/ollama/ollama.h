/* Ollama's API. */
#ifndef QUERN_SERVER_PROTOCOLS_OLLAMA_OLLAMA_H
#define QUERN_SERVER_PROTOCOLS_OLLAMA_OLLAMA_H

#include "server/routes.h"

#define OLLAMA_STREAM_TYPE "application/x-ndjson"

/* answer.c */

route_handler put_ollama_refusal;
/* Members of the object that is open. A time is in Unix seconds, and a duration in seconds. */
void put_ollama_time(struct json_writer *out, const char *key, double time);
void put_ollama_duration(struct json_writer *out, const char *key, double duration);
/* Opens an answer, or a line of a stream, with the model's name and the time. */
void open_ollama_answer(struct exchange *exchange);
/* How long the request has taken, and how much of that it waited for its model. */
void put_ollama_durations(struct exchange *exchange);
/* Ends the JSON that starts at `start`, and makes it one line to any client. */
void end_ollama_line(struct json_writer *out, size_t start);

/* request.c */

/* Replaces the body with one of the common form, which has the request's options, and reads
 * keep_alive. Returns the request as it came, or NULL after a refusal. */
json_object *ollama_translate(struct exchange *exchange);
json_object *ollama_request(const struct exchange *exchange);
/* Adds to the new body. It takes over `value`. */
void ollama_set(struct exchange *exchange, const char *key, json_object *value);
/* The same for a member of `from`, if it has one. */
void ollama_copy(struct exchange *exchange, const char *key, json_object *from, const char *name);
/* NULL if the request names none. */
const char *ollama_model_name(const struct exchange *exchange);
/* Waits for the model, and then checks the new body against it. */
bool ollama_admit(struct exchange *exchange);
void refuse_ollama_model(struct exchange *exchange, const char *name);
double ollama_arrival(const struct exchange *exchange);
double ollama_admission(const struct exchange *exchange);

route_handler serve_ollama_chat, serve_ollama_generate, serve_ollama_embed, serve_ollama_embeddings,
    serve_ollama_tags, serve_ollama_ps, serve_ollama_show;

#endif
