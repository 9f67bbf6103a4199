#include "tools/calibration/text/self_text.h"

#include "api/model.h"
#include "chat/template/turns.h"
#include "engine/runner.h"
#include "model/model.h"
#include "tokenizer/encoder.h"
#include "tools/calibration/text/prompts.h"

#define TASK "writing text"
enum { SLOTS = 16, MAX_REPLY = 400, MAX_PASSAGE = 768, TYPICAL_PASSAGE = 300, MICRO_BATCH = 256 };
/* A model with fewer weights takes under 1 GB as Q8_0. */
#define SMALL_MODEL 900000000

/* A template that writes today's date gets this in place of the builtin. */
static const char fixed_date[] =
    "{% macro strftime_now(format) %}{{ format | replace('%Y', '2025') | replace('%m', '03') | "
    "replace('%B', 'March') | replace('%b', 'Mar') | replace('%d', '14') | replace('%-d', '14') | "
    "replace('%A', 'Friday') | replace('%H', '10') | replace('%M', '30') | replace('%S', '00') }}"
    "{% endmacro %}\n";

/* A document or a conversation that is being written. Its slot is free if it has no sequence. */
struct passage {
    quern_sequence *sequence;
    quern_sampler *sampler;
    struct buffer text;
    struct token_list tokens;
    size_t evaluated, limit;
    const char *ending; /* for a reply that is cut short */
};

struct self_chat {
    quern_chat *compiled;
    bool works; /* the model has this template, and it has not failed */
};

struct self_writer {
    quern_model *model;
    quern_context *context;
    const quern_tokenizer *tokenizer;
    struct self_chat chat, tool_chat;
    struct passage passages[SLOTS];
    size_t started;
    struct buffer text;
    size_t written, wanted; /* tokens */
    const quern_reporter *reporter;
    quern_error *error;
};

/* Opening the model */

/* NULL for a model that is quantized already. */
static const char *fast_type(const struct blueprint *blueprint) {
    for (size_t i = 0; i < blueprint->checkpoint->tensor_count; i++)
        if (blueprint->checkpoint->tensors[i].type->unpack)
            return NULL;
    return blueprint->tensors.parameters < SMALL_MODEL ? "Q8_0" : "Q5_0";
}

/* The choices depend on the model alone, and never on the machine. */
static bool choose_options(const char *source, quern_model_options *options,
                           quern_context_options *context, quern_error *error) {
    struct checkpoint *checkpoint = model_open_checkpoint(source, options, error);
    if (!checkpoint)
        return false;
    struct blueprint blueprint;
    const struct model_config *config = &blueprint.config;
    bool ok = blueprint_read(&blueprint, checkpoint, options, error) &&
              (!config->is_encoder ||
               FAIL(error, "this %s model embeds or ranks, and cannot write a calibration text",
                    config->family->name));
    if (ok) {
        struct kv_layout layouts[MAX_KV_CACHES];
        options->quant = fast_type(&blueprint);
        *context =
            (quern_context_options){.context = (int32_t)min_size(config->context, MAX_PASSAGE),
                                    .micro_batch = MICRO_BATCH,
                                    .key_type = "q8_0",
                                    .value_type = "q8_0"};
        if (!kv_layouts_for(config, context, layouts, NULL))
            context->key_type = context->value_type = NULL;
    }
    blueprint_release(&blueprint);
    checkpoint_free(checkpoint);
    return ok || FAIL_IN(error, "%s", source);
}

static bool open_model(struct self_writer *writer, const char *source,
                       const quern_model_options *given) {
    /* Warnings would be about a copy of the model that the user never sees. */
    quern_model_options options = {
        .hub_file = given->hub_file,
        .isa = given->isa,
        .threads = given->threads,
        .reporter = {.progress = given->reporter.progress, .user = given->reporter.user},
        .overrides = given->overrides,
        .override_count = given->override_count,
        .no_mmproj = true};
    quern_context_options context;
    if (!choose_options(source, &options, &context, writer->error))
        return false;
    struct model_opening opening = {
        .request.context = context, .sequences = SLOTS, .logit_rows = SLOTS};
    writer->model = model_open(source, &options, &opening, writer->error);
    if (!writer->model)
        return false;
    writer->tokenizer = writer->model->tokenizer;
    writer->context = quern_context_new(writer->model, &context, writer->error);
    return writer->context != NULL;
}

/* Documents can do the work of a template that fails. */
static bool drop_chat(struct self_writer *writer, struct self_chat *chat,
                      const quern_error *cause) {
    chat->works = false;
    if (!may_pass_over(cause, writer->error))
        return false;
    report_warning(writer->reporter, "the calibration text leaves out conversations%s: %s",
                   chat == &writer->tool_chat ? " with tools" : "", cause->message);
    return true;
}

static bool open_chat(struct self_writer *writer, const char *template, struct self_chat *chat) {
    if (!template)
        return true;
    char *dated = mem_format(writer->error, "%s%s",
                             strstr(template, "strftime_now") ? fixed_date : "", template);
    if (!dated)
        return false;
    quern_error cause = {0};
    chat->compiled = quern_chat_new(writer->tokenizer, dated, &cause);
    chat->works = chat->compiled != NULL;
    free(dated);
    return chat->works || drop_chat(writer, chat, &cause);
}

static bool open_chats(struct self_writer *writer) {
    const char *usual = writer->tokenizer->chat_template, *tools = writer->tokenizer->tool_template;
    return open_chat(writer, usual, &writer->chat) &&
           open_chat(writer, tools || !writer->chat.works ? tools : usual, &writer->tool_chat);
}

/* Prompts. Each of these leaves the passage with no tokens if the model cannot take its prompt. */

static const char *spelling(const struct self_writer *writer, quern_token token) {
    return quern_token_text(writer->tokenizer, token, NULL);
}

/* The whole text will be tokenized at once, so each passage must spell out its BOS. */
static bool set_prompt(struct self_writer *writer, struct passage *passage, const char *prompt) {
    const quern_tokenizer *tokenizer = writer->tokenizer;
    const char *bos = tokenizer->add_bos ? spelling(writer, tokenizer->bos) : "";
    return buffer_append_string(&passage->text, starts_with(prompt, bos) ? "" : bos,
                                writer->error) &&
           buffer_append_string(&passage->text, prompt, writer->error) &&
           encode_text(
               tokenizer,
               (struct marked_text){.text = slice_of_buffer(&passage->text), .parse_control = true},
               &passage->tokens, writer->error);
}

static bool set_conversation(struct self_writer *writer, struct passage *passage,
                             const struct calibration_prompt *prompt) {
    struct self_chat *chat = prompt->tools ? &writer->tool_chat : &writer->chat;
    if (!chat->works)
        return true;
    /* Only half may reason, which fills a reply. One template takes the date as a variable. */
    quern_conversation conversation = {
        .messages = prompt->messages,
        .tools = prompt->tools,
        .variables = writer->started % 2
                         ? "{\"enable_thinking\":true,\"datetime\":\"Mar 14 2025\"}"
                         : "{\"enable_thinking\":false,\"datetime\":\"Mar 14 2025\"}"};
    quern_prompt rendered;
    quern_error cause = {0};
    if (!quern_chat_render(chat->compiled, &conversation, &rendered, &cause))
        return drop_chat(writer, chat, &cause);
    const char *end = chat_turn_marks(chat->compiled)->end;
    passage->ending = *end ? end : passage->ending;
    bool ok = set_prompt(writer, passage, rendered.text);
    free(rendered.text);
    free(rendered.tokens);
    return ok;
}

/* Generation */

static void passage_clear(struct passage *passage) {
    quern_sequence_free(passage->sequence);
    quern_sampler_free(passage->sampler);
    buffer_free(&passage->text);
    free(passage->tokens.items);
    *passage = (struct passage){0};
}

static bool count_tokens(struct self_writer *writer, size_t start, size_t *count) {
    quern_token *tokens = NULL;
    bool ok =
        quern_tokenize(writer->tokenizer, writer->text.data + start, writer->text.size - start,
                       QUERN_PARSE_SPECIAL, &tokens, count, writer->error);
    free(tokens);
    return ok;
}

/* Moves the passage to the text, less any bytes that are no whole character. */
static bool finish(struct self_writer *writer, struct passage *passage, const char *ending) {
    size_t first = writer->text.size, count = 0;
    bool ok = buffer_append_string(&passage->text, ending, writer->error) &&
              buffer_append_string(&passage->text, "\n", writer->error);
    struct slice text = slice_of_buffer(&passage->text);
    for (size_t start = 0, end; ok && start < text.size; start = end) {
        bool is_valid;
        end = utf8_run_end(text, start, &is_valid);
        if (is_valid)
            ok = buffer_append(&writer->text, text.data + start, end - start, writer->error);
    }
    passage_clear(passage);
    ok = ok && count_tokens(writer, first, &count);
    writer->written += count;
    /* Tokens may merge where passages meet, so the last count is of the whole. */
    return ok && (writer->written < writer->wanted || count_tokens(writer, 0, &writer->written));
}

/* Takes the next prompt. The slot stays free if that is passed over, or leaves no room to reply. */
static bool start(struct self_writer *writer, struct passage *passage) {
    const struct calibration_prompt *prompt =
        &calibration_prompts[writer->started++ % calibration_prompt_count];
    if (writer->started / calibration_prompt_count > writer->wanted)
        return FAIL(writer->error, "the model's tokenizer finds no tokens in ordinary text");
    passage->ending = spelling(writer, writer->tokenizer->eos);
    if (!(prompt->opening ? set_prompt(writer, passage, prompt->opening)
                          : set_conversation(writer, passage, prompt)))
        return false;
    size_t count = passage->tokens.count, room = (size_t)quern_context_limit(writer->context);
    if (!count) {
        passage_clear(passage);
        return true;
    }
    if (count >= room)
        return finish(writer, passage, "");
    passage->limit = min_size(count + MAX_REPLY, room);
    /* Rare tokens are worth more to calibration than a coherent text is. */
    quern_sampler_options sampling = {.seed = writer->started, .temperature = 1, .top_k = 2000};
    passage->sampler = quern_sampler_new(writer->model, &sampling, writer->error);
    passage->sequence =
        passage->sampler ? quern_sequence_new(writer->context, writer->error) : NULL;
    return passage->sequence != NULL;
}

/* Starts only as many passages as are likely to be needed. */
static bool fill_slots(struct self_writer *writer) {
    size_t expected = 0;
    for (size_t i = 0; i < SLOTS; i++)
        expected += writer->passages[i].sequence ? TYPICAL_PASSAGE : 0;
    for (struct passage *passage = writer->passages; passage < writer->passages + SLOTS; passage++)
        while (!passage->sequence && writer->written + expected < writer->wanted) {
            if (!start(writer, passage))
                return false;
            expected += passage->sequence ? TYPICAL_PASSAGE : 0;
        }
    return true;
}

static bool extend(struct self_writer *writer, struct passage *passage, const float *logits) {
    struct token_list *tokens = &passage->tokens;
    quern_token token = quern_sample(passage->sampler, logits, tokens->items, tokens->count);
    if (quern_token_ends_reply(writer->tokenizer, token))
        return finish(writer, passage, spelling(writer, token));
    passage->evaluated = tokens->count;
    return token_list_add(tokens, token, writer->error) &&
           buffer_append_string(&passage->text, spelling(writer, token), writer->error) &&
           (tokens->count < passage->limit || finish(writer, passage, passage->ending));
}

/* All passages advance by a token together, so the order in which they end is fixed. */
static bool step(struct self_writer *writer) {
    quern_input inputs[SLOTS];
    struct passage *running[SLOTS];
    size_t count = 0;
    for (struct passage *passage = writer->passages; passage < writer->passages + SLOTS; passage++)
        if (passage->sequence) {
            inputs[count] = (quern_input){.sequence = passage->sequence,
                                          .tokens = passage->tokens.items + passage->evaluated,
                                          .count = passage->tokens.count - passage->evaluated,
                                          .logit_rows = 1};
            running[count++] = passage;
        }
    bool ok = !count || quern_step(writer->context, inputs, count, writer->error);
    for (size_t i = 0; ok && i < count && writer->written < writer->wanted; i++)
        ok = extend(writer, running[i], quern_logits(writer->context, i));
    return ok;
}

static bool write_passages(struct self_writer *writer) {
    bool ok = true;
    for (size_t shown = 0; ok && writer->written < writer->wanted;) {
        size_t done = writer->written;
        for (size_t i = 0; i < SLOTS; i++)
            done += writer->passages[i].evaluated;
        shown = max_size(shown, min_size(done, writer->wanted - 1));
        report_progress(writer->reporter, TASK, shown, writer->wanted);
        ok = fill_slots(writer) && step(writer);
    }
    report_progress(writer->reporter, TASK, writer->wanted, writer->wanted);
    return ok;
}

bool self_text_write(const char *source, const quern_model_options *options, size_t tokens,
                     struct buffer *text, quern_error *error) {
    struct self_writer writer = {.wanted = tokens, .reporter = &options->reporter, .error = error};
    bool ok = open_model(&writer, source, options) && open_chats(&writer) &&
              write_passages(&writer) &&
              buffer_append(text, slice_of_buffer(&writer.text).data, writer.text.size, error);
    for (size_t i = 0; i < SLOTS; i++)
        passage_clear(&writer.passages[i]);
    buffer_free(&writer.text);
    quern_chat_free(writer.chat.compiled);
    quern_chat_free(writer.tool_chat.compiled);
    quern_context_free(writer.context);
    quern_model_free(writer.model);
    return ok;
}
