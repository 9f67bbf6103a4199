#include "server/foreign.h"

#include "os/text.h"
#include "os/thread.h"

#include <math.h>
#include <stdio.h>

/* Absent, null and empty values are always off. False counts as 0, and true as 1. */
struct foreign_field {
    const char *name;        /* or "OUTER.INNER" */
    double off_from, off_to; /* the numbers that turn it off */
    const char *off_text;
    const char *read_by; /* patterns of the routes that do read it, or NULL */
    const char *advice;  /* makes it a refusal */
};

#define LLAMA_ROUTES "/completion* /infill"
#define COMPLETION_ROUTES "*/completion* /infill"
#define NO_MEDIA "only text is written"
#define IMAGE_PLACES "an image goes in a message, or in the multimodal_data of a prompt's object"

static const struct foreign_field fields[] = {
    /* Samplers. */
    {.name = "adaptive_target", .off_from = -INFINITY, .off_to = -0x1p-126},
    {.name = "do_sample", .off_from = 1, .off_to = 1},
    {.name = "length_penalty", .off_from = 1, .off_to = 1},
    {.name = "logits_processors"},
    {.name = "no_repeat_ngram_size"},
    {.name = "tfs_z", .off_from = 1, .off_to = INFINITY},
    {.name = "top_a"},
    {.name = "use_beam_search"},
    /* Where a reply ends. */
    {.name = "include_stop_str_in_output"},
    {.name = "n_indent", .read_by = LLAMA_ROUTES},
    {.name = "t_max_predict_ms", .off_from = -INFINITY, .read_by = LLAMA_ROUTES},
    /* What an answer shows. */
    {.name = "background"},
    {.name = "best_of", .off_to = 1, .read_by = "/v1/completions"},
    {.name = "echo", .read_by = "/v1/completions"},
    {.name = "include_reasoning", .off_from = 1, .off_to = 1},
    {.name = "logprobs", .read_by = COMPLETION_ROUTES},
    {.name = "n", .off_to = 1, .read_by = COMPLETION_ROUTES},
    {.name = "n_probs", .read_by = LLAMA_ROUTES},
    {.name = "post_sampling_probs", .read_by = LLAMA_ROUTES},
    {.name = "preserved_tokens"},
    {.name = "prompt_logprobs", .off_from = NAN},
    {.name = "reasoning_budget_message"},
    {.name = "response_fields", .read_by = LLAMA_ROUTES},
    {.name = "return_token_ids"},
    {.name = "return_tokens_as_token_ids"},
    {.name = "store", .read_by = "/responses*"},
    {.name = "top_logprobs", .read_by = "/chat/completions*"},
    /* What the model is given. */
    {.name = "documents", .read_by = "/rerank*"},
    {.name = "input_extra", .read_by = "/infill"},
    {.name = "input_prefix", .read_by = "/infill"},
    {.name = "input_suffix", .read_by = "/infill"},
    {.name = "mcp_servers"},
    {.name = "suffix", .read_by = "/v1/completions"},
    {.name = "system_prompt"},
    {.name = "verbosity", .off_text = "medium"},
    {.name = "web_search_options"},
    /* Embeddings and reranking. */
    {.name = "input_type"},
    {.name = "instruction"},
    {.name = "max_tokens_per_doc"},
    {.name = "prompt_name"},
    {.name = "rank_fields", .off_text = "text"},
    {.name = "task"},
    {.name = "embed_dtype", .off_text = "float32", .advice = "embeddings are float32"},
    {.name = "endianness", .off_text = "little", .advice = "base64 is little-endian"},
    {.name = "output_dimension", .advice = "use 'dimensions'"},
    {.name = "output_dtype", .off_text = "float", .advice = "embeddings are float32"},
    /* Constraints and inputs that an answer cannot go without. */
    {.name = "allowed_token_ids", .advice = "use 'logit_bias' or a 'grammar'"},
    {.name = "audio", .advice = NO_MEDIA},
    {.name = "bad_words", .advice = "ban tokens with 'logit_bias'"},
    {.name = "chat_template", .advice = "start the server with --chat-template"},
    {.name = "grammar_lazy", .advice = "a 'grammar' holds from the first token"},
    {.name = "image_data", .advice = IMAGE_PLACES},
    {.name = "images", .advice = IMAGE_PLACES},
    {.name = "multimodal_data", .advice = IMAGE_PLACES},
    {.name = "modalities", .off_text = "text", .advice = NO_MEDIA},
    {.name = "prompt_embeds", .advice = "give a text or token ids"},
};

/* OpenAI's and Anthropic's own, in a conversation. Agents send them unasked, so none is refused. */
static const struct foreign_field conversation_fields[] = {
    {.name = "compaction"},
    {.name = "container"},
    {.name = "context_management"},
    {.name = "moderation"},
    {.name = "output_config.task_budget"},
    {.name = "reasoning.exclude"},
    {.name = "reasoning.experimental"},
    {.name = "reasoning.generate_summary"},
    {.name = "reasoning.mode", .off_text = "standard"},
    {.name = "reasoning.summary", .off_text = "none"},
    {.name = "text.verbosity", .off_text = "medium"},
    {.name = "thinking.display", .off_text = "summarized"},
    {.name = "thread"},
    {.name = "truncation", .off_text = "disabled"}};

/* An item of a list is off if it is the usual word. */
static bool item_is_off(const struct foreign_field *field, json_object *item) {
    return is_string(item) && field->off_text &&
           strcmp(json_object_get_string(item), field->off_text) == 0;
}

static bool is_off(const struct foreign_field *field, json_object *value) {
    switch (json_object_get_type(value)) {
    case json_type_null:
        return true;
    case json_type_string:
        return !json_object_get_string_len(value) || item_is_off(field, value);
    case json_type_object:
        return !json_object_object_length(value);
    case json_type_array:
        for (size_t i = 0; i < length_of(value); i++)
            if (!item_is_off(field, item_at(value, i)))
                return false;
        return true;
    default:
        return json_object_get_double(value) >= field->off_from &&
               json_object_get_double(value) <= field->off_to;
    }
}

static bool is_read_by(const struct foreign_field *field, const char *path) {
    char patterns[64], *rest = patterns;
    snprintf(patterns, sizeof patterns, "%s", field->read_by ? field->read_by : "");
    while (rest)
        if (os_matches(cut_field(&rest, ' '), path))
            return true;
    return false;
}

void check_foreign_fields(struct exchange *exchange, const char *path) {
    if (starts_with(path, "/api/")) /* Ollama's are checked once they have the common form */
        return;
    for (const struct foreign_field *field = fields; field < fields + COUNT_OF(fields); field++) {
        if (is_off(field, any_field(exchange->body, field->name)) || is_read_by(field, path))
            continue;
        if (field->advice)
            REFUSE(exchange, "'%s' is not supported: %s", field->name, field->advice);
        else
            warn_of_field(exchange, field->name);
    }
}

void check_conversation_fields(struct exchange *exchange) {
    for (size_t i = 0; i < COUNT_OF(conversation_fields); i++) {
        const char *name = conversation_fields[i].name, *dot = strchr(name, '.');
        char outer[32];
        snprintf(outer, sizeof outer, "%.*s", (int)strcspn(name, "."), name);
        json_object *value = any_field(exchange->body, outer);
        value = dot ? any_field(value, dot + 1) : value;
        /* Here even an empty object asks for something: the feature with its defaults. */
        if (json_object_is_type(value, json_type_object) || !is_off(&conversation_fields[i], value))
            warn_of_field(exchange, name);
    }
    if (lists_word(any_field(exchange->body, "include"), "message.output_text.logprobs"))
        warn_of_field(exchange, "include.logprobs");
}

static bool is_first_warning(const char *name) {
    static os_mutex lock;
    static const char *warned[2 * COUNT_OF(fields)];
    os_lock(&lock);
    size_t i = 0;
    while (i + 1 < COUNT_OF(warned) && warned[i] && strcmp(warned[i], name) != 0)
        i++;
    bool is_first = !warned[i];
    warned[i] = name;
    os_unlock(&lock);
    return is_first;
}

void warn_of_field(struct exchange *exchange, const char *name) {
    size_t length = strlen(name), size = strlen(exchange->ignored);
    for (const char *at = exchange->ignored; (at = strstr(at, name)); at++)
        if ((at == exchange->ignored || at[-1] == ' ') && (!at[length] || at[length] == ','))
            return;
    snprintf(exchange->ignored + size, sizeof exchange->ignored - size, "%s%s", size ? ", " : "",
             name);
    if (is_first_warning(name))
        report_warning(&exchange->options->reporter,
                       "a request's '%s' is ignored, since Quern lacks it here; later answers say "
                       "so only in their header " IGNORED_HEADER,
                       name);
}
