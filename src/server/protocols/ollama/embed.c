/* Ollama's /api/embed, and the older /api/embeddings. */
#include "server/protocols/ollama/ollama.h"
#include "server/protocols/text_routes.h"
#include "tokenizer/encoder.h"
#include "tools/embedding.h"

/* With no text, a request only loads the model. */
static bool has_text(json_object *input) {
    return is_string(input)  ? json_object_get_string_len(input) > 0
           : is_array(input) ? length_of(input) > 0
                             : input != NULL;
}

static bool admit(struct exchange *exchange, json_object *request) {
    if (length_of(any_field(request, "images")))
        REFUSE(exchange, "'images' is not supported here: only text is embedded");
    return !is_refused(exchange) && ollama_admit(exchange);
}

void serve_ollama_embed(struct exchange *exchange) {
    json_object *request = ollama_translate(exchange), *input = any_field(request, "input");
    int64_t dimensions = integer_field(exchange, request, "dimensions", 0, INT32_MAX, 0);
    if (!admit(exchange, request))
        return;
    ollama_copy(exchange, "input", request, "input");
    ollama_copy(exchange, "truncate", request, "truncate");
    if (dimensions)
        ollama_copy(exchange, "dimensions", request, "dimensions");
    open_ollama_answer(exchange);
    put(&exchange->out, ",'embeddings':[");
    size_t tokens = has_text(input) ? put_embedding_arrays(exchange) : 0;
    put(&exchange->out, "],'prompt_eval_count':%zu", tokens);
    put_ollama_durations(exchange);
    put(&exchange->out, "}");
}

/* Ollama's older route leaves these models' vectors unscaled, and users' indexes hold them so. */
static bool stays_raw(const struct served_model *model) {
    const char *family = model->info->architecture;
    return starts_with(family, "nomic-bert") ||
           (strcmp(family, "bert") == 0 && model->tokenizer->spec.algorithm != ALGORITHM_WORDPIECE);
}

void serve_ollama_embeddings(struct exchange *exchange) {
    json_object *request = ollama_translate(exchange);
    json_object *prompt = typed_field(exchange, request, "prompt", json_type_string);
    if (!admit(exchange, request))
        return;
    ollama_copy(exchange, "input", request, "prompt");
    if (stays_raw(exchange->model))
        ollama_set(exchange, "embd_normalize", json_object_new_int(NORMALIZE_NONE));
    if (has_text(prompt))
        put_embedding_arrays(exchange);
    else
        put(&exchange->out, "[]");
    struct json_writer vector = exchange->out;
    exchange->out = (struct json_writer){0};
    put(&exchange->out, "{'embedding':");
    put_writer(&exchange->out, &vector);
    put(&exchange->out, "}");
}
