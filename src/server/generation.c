#include "server/generation.h"

#include "os/clock.h"
#include "os/process.h"
#include "server/admission.h"
#include "server/protocols/lora_field.h"

#include <math.h>
#include <string.h>
#include <time.h>

/* A wait is on one job, so it is shorter when there are others to look at. */
enum { WAIT_MILLISECONDS = 50, SHARED_WAIT_MILLISECONDS = 5, EVENTS_IN_A_TURN = 64 };

/* What a reply takes from the memory budget, with its answer, as its buffers double. */
enum {
    TOKEN_BYTES = 64,
    LOGPROB_BYTES = 300,
    GRAMMAR_BYTES_PER_BYTE = 48,
    ADMITTED_BYTES = 1 << 16
};

static void make_id(char *id, size_t length) {
    static const char letters[] = "0123456789ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz";
    os_random(id, length);
    for (size_t i = 0; i < length; i++)
        id[i] = letters[(unsigned char)id[i] % strlen(letters)];
}

static void announce(struct generation *generation, enum stream_event event,
                     struct reply_choice *choice) {
    if (generation->is_streamed && (event == STREAM_FAILURE || !is_refused(generation->exchange)))
        generation->protocol->write_event(generation, event, choice);
}

static bool start_block(struct generation *generation, struct reply_choice *choice,
                        quern_part part) {
    if (choice->block_count)
        announce(generation, STREAM_BLOCK_END, choice);
    if (!mem_reserve(&choice->blocks, &choice->block_capacity, choice->block_count + 1,
                     sizeof *choice->blocks, NULL))
        return false;
    struct reply_block *block = &choice->blocks[choice->block_count++];
    *block = (struct reply_block){.kind = part.kind};
    if (part.kind == QUERN_PART_TOOL_NAME) {
        block->kind = QUERN_PART_TOOL_ARGUMENTS;
        make_id(block->id, CALL_ID_LENGTH);
        choice->calls++;
        if (!(block->name = mem_copy_string(part.text, part.size, NULL)))
            return false;
    }
    if (!buffer_append_string(&block->text, "", NULL))
        return false;
    announce(generation, STREAM_BLOCK_START, choice);
    return true;
}

static bool add_part(struct generation *generation, struct reply_choice *choice, quern_part part) {
    if ((!choice->block_count || last_block(choice)->kind != part.kind) &&
        !start_block(generation, choice, part))
        return false;
    if (part.kind == QUERN_PART_TOOL_NAME)
        return true;
    struct reply_block *block = &choice->blocks[choice->block_count - 1];
    if (!buffer_append(&block->text, part.text, part.size, NULL))
        return false;
    announce(generation, STREAM_BLOCK_TEXT, choice);
    block->sent = generation->is_streamed ? block->text.size : 0;
    return true;
}

/* Cuts off what lies past the limits on lines. */
static void limit_lines(const struct generation *generation, struct reply_choice *choice,
                        quern_part *part) {
    bool is_late = generation->max_seconds > 0 &&
                   choice->latest - choice->first_token > generation->max_seconds;
    size_t size = 0;
    for (; size < part->size && !choice->is_cut_short; size++) {
        char byte = part->text[size];
        bool is_blank = byte == ' ' || byte == '\t';
        if (!is_blank && choice->indent < (size_t)generation->min_indent) {
            choice->is_cut_short = true;
            break;
        }
        if (byte == '\n') {
            choice->indent = 0;
            choice->has_new_line = true;
            choice->is_cut_short = is_late;
        } else if (choice->indent != SIZE_MAX) {
            choice->indent = is_blank ? choice->indent + 1 : SIZE_MAX;
        }
    }
    part->size = size;
}

static void read_reply(struct generation *generation, struct reply_choice *choice,
                       quern_token token, bool is_cut) {
    quern_error error;
    if (is_cut ? !quern_reply_cut(choice->reply, &error)
               : !quern_reply_add(choice->reply, token, &error))
        refuse_with(generation->exchange, HTTP_FAILED, &error);
    for (quern_part part; quern_reply_next(choice->reply, &part);) {
        if (part.kind == QUERN_PART_CONTENT)
            limit_lines(generation, choice, &part);
        if (part.size || !choice->is_cut_short)
            check_memory(generation->exchange, add_part(generation, choice, part));
    }
}

static bool admit_token(struct generation *generation) {
    const quern_request *request = &generation->request;
    uint64_t entries = request->logprobs ? 1 + (uint64_t)request->alternatives : 0;
    uint64_t bytes = TOKEN_BYTES +
                     entries * (generation->is_streamed ? 2 * sizeof(quern_choice) : LOGPROB_BYTES);
    if (generation->unspent_bytes < bytes) {
        generation->unspent_bytes += ADMITTED_BYTES;
        admit_bytes(generation->exchange, ADMITTED_BYTES);
    }
    generation->unspent_bytes -= bytes;
    return !is_refused(generation->exchange);
}

static void keep_token(struct generation *generation, struct reply_choice *choice,
                       const quern_event *event) {
    size_t alternatives = (size_t)generation->request.alternatives;
    if (!admit_token(generation) ||
        !check_memory(generation->exchange,
                      mem_reserve(&choice->tokens, &choice->token_capacity, choice->token_count + 1,
                                  (1 + alternatives) * sizeof *choice->tokens, NULL)))
        return;
    quern_choice *kept = choice->tokens + choice->token_count++ * (1 + alternatives);
    *kept = event->choice;
    memcpy(kept + 1, event->alternatives, alternatives * sizeof *kept);
}

static void end_choice(struct generation *generation, struct reply_choice *choice, bool is_cut) {
    quern_job_free(choice->job);
    choice->job = NULL;
    read_reply(generation, choice, QUERN_NO_TOKEN, is_cut);
    const char *stop = quern_reply_stop(choice->reply);
    choice->ending = choice->is_cut_short ? ENDING_LIMIT
                     : stop && *stop      ? ENDING_STOP
                     : is_cut && !stop    ? ENDING_LIMIT
                     : choice->calls      ? ENDING_CALLS
                                          : ENDING_TURN;
    generation->ended++;
    if (choice->block_count)
        announce(generation, STREAM_BLOCK_END, choice);
    announce(generation, STREAM_CHOICE_END, choice);
}

/* Queues the sequence so far, as much of it as the context keeps. */
static void submit(struct generation *generation, struct reply_choice *choice,
                   const quern_token *tokens, size_t count) {
    const struct served_model *model = generation->exchange->model;
    quern_request request = generation->request;
    request.prompt = tokens;
    request.count = count;
    prompts_place_images(&generation->prompts, choice->index / generation->copies, &request);
    request.max_tokens =
        min_size(request.max_tokens - choice->generated, model->context_size - count);
    request.sampling.seed += choice->index % generation->copies + choice->forgotten;
    request.grammar = quern_reply_grammar(choice->reply);
    if (choice->generated) {
        request.min_tokens -= (int32_t)min_size(choice->generated, (size_t)request.min_tokens);
        request.score_prompt = request.reports_progress = false;
        request.checkpoint = 0;
    }
    quern_error error;
    if (!(choice->job = quern_job_generate(model->scheduler, &request, &error)))
        refuse_with(generation->exchange, HTTP_BAD_REQUEST, &error);
}

static size_t end_of_images(const struct generation *generation,
                            const struct reply_choice *choice) {
    quern_request request = {0};
    prompts_place_images(&generation->prompts, choice->index / generation->copies, &request);
    if (!request.image_count)
        return 0;
    size_t count;
    quern_image_tokens(request.images[request.image_count - 1].image, &count);
    return request.images[request.image_count - 1].first + count;
}

/* Forgets the oldest tokens that need not be kept, and evaluates the rest again. So, unlike a
 * rotation of the KV cache, it works for every model. False if nothing can go. */
static bool shift_context(struct generation *generation, struct reply_choice *choice) {
    const struct served_model *model = generation->exchange->model;
    const quern_prompt *prompt = choice->prompt;
    size_t total = prompt->count + choice->generated;
    size_t kept = generation->kept_tokens < 0 ? prompt->count
                                              : (size_t)generation->kept_tokens +
                                                    quern_tokenizer_adds_bos(model->tokenizer);
    kept = max_size(kept, end_of_images(generation, choice));
    /* A grammar would start again from its root. */
    if (!generation->may_shift || quern_reply_grammar(choice->reply) ||
        kept + 2 > total - choice->forgotten)
        return false;
    size_t rest = total - choice->forgotten - kept;
    choice->forgotten += generation->forgotten_tokens > 0
                             ? min_size((size_t)generation->forgotten_tokens, rest - 1)
                             : rest / 2;
    size_t count = total - choice->forgotten;
    quern_token *tokens = mem_alloc(count, sizeof *tokens, NULL);
    for (size_t i = 0; tokens && i < count; i++) {
        size_t at = i < kept ? i : i + choice->forgotten;
        tokens[i] = at < prompt->count
                        ? prompt->tokens[at]
                        : token_at(generation, choice, choice->token_count - (total - at))->token;
    }
    quern_job_free(choice->job);
    choice->job = NULL;
    choice->earlier_drafts = choice->draft_counts;
    if (check_memory(generation->exchange, tokens))
        submit(generation, choice, tokens, count);
    free(tokens);
    return true;
}

static void take_event(struct generation *generation, struct reply_choice *choice,
                       const quern_event *event) {
    if (event->kind == QUERN_EVENT_PROMPT_TOKEN) {
        keep_token(generation, choice, event);
        return;
    }
    choice->latest = clock_seconds();
    choice->slot = (int32_t)event->slot - 1;
    if (event->kind == QUERN_EVENT_PROGRESS) {
        choice->cached = event->cached_tokens;
        choice->evaluated = (size_t)event->evaluated_tokens;
        generation->protocol->write_progress(generation, choice);
        return;
    }
    choice->draft_counts.drafted = choice->earlier_drafts.drafted + event->guesses.drafted;
    choice->draft_counts.accepted = choice->earlier_drafts.accepted + event->guesses.accepted;
    if (!choice->generated) {
        choice->cached = event->cached_tokens;
        choice->evaluated = choice->prompt->count;
        choice->first_token = choice->latest;
        quern_part echo = {QUERN_PART_CONTENT, choice->prompt->text, choice->prompt->size};
        check_memory(generation->exchange,
                     !generation->echoes || add_part(generation, choice, echo));
    }
    if (event->kind == QUERN_EVENT_TOKEN) {
        choice->generated++;
        keep_token(generation, choice, event);
        read_reply(generation, choice, event->choice.token, false);
        choice->reasoned += choice->block_count && last_block(choice)->kind == QUERN_PART_REASONING;
    }
    bool is_full =
        event->kind == QUERN_EVENT_LIMIT && choice->generated < generation->request.max_tokens;
    choice->is_truncated |= is_full;
    if (is_full && shift_context(generation, choice))
        return;
    if (event->kind != QUERN_EVENT_TOKEN || quern_reply_stop(choice->reply) || choice->is_cut_short)
        end_choice(generation, choice, event->kind == QUERN_EVENT_LIMIT || choice->is_cut_short);
}

/* Returns whether there were any. */
static bool take_events(struct generation *generation, struct reply_choice *choice, int32_t wait) {
    int taken = 0;
    for (; choice->job && taken < EVENTS_IN_A_TURN && !is_refused(generation->exchange); taken++) {
        quern_error error;
        quern_event event = quern_job_next(choice->job, taken ? 0 : wait, &error);
        if (event.kind == QUERN_EVENT_NONE)
            break;
        if (event.kind == QUERN_EVENT_FAILURE)
            refuse_with(generation->exchange, HTTP_FAILED, &error);
        else
            take_event(generation, choice, &event);
    }
    return taken > 0;
}

/* A schema's patterns become automata, one at a time, of up to this size. */
enum { PATTERN_BYTES = 12 << 20 };

static void start_choice(struct generation *generation, struct reply_choice *choice,
                         size_t parallel) {
    struct exchange *exchange = generation->exchange;
    const quern_prompt *prompt = generation->reply.prompt = choice->prompt;
    const char *texts[] = {generation->reply.schema, generation->reply.tools};
    for (size_t i = 0; !choice->index && i < COUNT_OF(texts); i++)
        if (texts[i] && strstr(texts[i], "\"pattern") &&
            !admit_reading_bytes(exchange, PATTERN_BYTES))
            return;
    quern_error error;
    if (!(choice->reply =
              quern_reply_new(exchange->model->tokenizer, &generation->reply, &error))) {
        refuse_with(exchange, HTTP_BAD_REQUEST, &error);
        return;
    }
    /* Later choices take the place of earlier ones. */
    const char *grammar = quern_reply_grammar(choice->reply);
    if (grammar && choice->index < parallel &&
        !admit_bytes(exchange, GRAMMAR_BYTES_PER_BYTE * (uint64_t)strlen(grammar)))
        return;
    choice->start = clock_seconds();
    submit(generation, choice, prompt->tokens, prompt->count);
    if (generation->request.score_prompt)
        keep_token(generation, choice, &(quern_event){.choice = {prompt->tokens[0], NAN}});
}

/* No more are queued than can run together, so that a large batch lets other requests through. */
static void start_choices(struct generation *generation) {
    size_t parallel = (size_t)served_model_status(generation->exchange->model).parallel;
    while (generation->started < generation->choice_count && !is_refused(generation->exchange) &&
           generation->started - generation->ended < parallel)
        start_choice(generation, &generation->choices[generation->started++], parallel);
}

static void ping_if_silent(struct generation *generation) {
    double now = clock_seconds(), interval = generation->exchange->options->ping_seconds;
    bool is_due =
        !generation->out->text.size && interval > 0 && now - generation->last_write >= interval;
    if (is_due && generation->protocol->write_ping)
        generation->protocol->write_ping(generation);
    else if (is_due)
        put(generation->out, ":\n\n");
    if (generation->out->text.size)
        generation->last_write = now;
}

static bool generation_advance(void *state) {
    struct generation *generation = state;
    if (generation->is_over)
        return false;
    struct reply_choice *waiting = NULL;
    bool moved = false;
    for (size_t i = generation->started; i-- > 0;) {
        waiting = generation->choices[i].job ? &generation->choices[i] : waiting;
        moved |= take_events(generation, &generation->choices[i], 0);
    }
    if (waiting && !moved)
        take_events(generation, waiting,
                    generation->started - generation->ended > 1 ? SHARED_WAIT_MILLISECONDS
                                                                : WAIT_MILLISECONDS);
    start_choices(generation);
    check_memory(generation->exchange, !generation->out->failed);
    bool is_wanted = check_client(generation->exchange);
    generation->is_over = !is_wanted || generation->ended == generation->choice_count;
    if (generation->is_over)
        announce(generation, is_wanted ? STREAM_END : STREAM_FAILURE, generation->choices);
    else if (generation->is_streamed)
        ping_if_silent(generation);
    return !generation->is_over;
}

static struct generation *read_request(struct exchange *exchange, const struct protocol *protocol,
                                       bool will_run) {
    const struct served_model *model = exchange->model;
    if (model->info->is_encoder)
        refuse(exchange, HTTP_UNSUPPORTED, "this %s model embeds or ranks, and cannot generate",
               model->info->architecture);
    struct generation *generation = mem_alloc(1, sizeof *generation, NULL);
    if (check_memory(exchange, generation) && generation && !is_refused(exchange)) {
        *generation = (struct generation){
            .exchange = exchange,
            .out = &exchange->out,
            .protocol = protocol,
            .prompts = {.takes_images = true, .images = {.may_overflow = !will_run}},
            .copies = 1,
            .created = (size_t)time(NULL)};
        make_id(generation->id, ID_LENGTH);
        read_settings(generation);
        generation->request.adapter = generation->adapter = read_adapters(exchange);
        protocol->read(generation);
    }
    if (!is_refused(exchange))
        return generation;
    generation_free(generation);
    return NULL;
}

struct generation *generation_read(struct exchange *exchange, const struct protocol *protocol) {
    return read_request(exchange, protocol, false);
}

static void make_choices(struct generation *generation) {
    struct exchange *exchange = generation->exchange;
    size_t count = generation->prompts.count * generation->copies;
    if (count > MAX_PROMPTS)
        REFUSE(exchange, "%zu choices are more than the limit of %d", count, MAX_PROMPTS);
    else if ((generation->choices = mem_alloc(count, sizeof(struct reply_choice), NULL)))
        generation->choice_count = count;
    check_memory(exchange, generation->choices);
    for (size_t i = 0; generation->choices && i < count; i++)
        generation->choices[i] =
            (struct reply_choice){.index = i,
                                  .prompt = &generation->prompts.items[i / generation->copies],
                                  .indent = SIZE_MAX,
                                  .is_truncated = generation->drops_input};
}

static void release_stream(void *generation) {
    generation_free(generation);
}

void generate(struct exchange *exchange, const struct protocol *protocol) {
    struct generation *generation = read_request(exchange, protocol, true);
    if (!generation)
        return;
    prompts_check(exchange, &generation->prompts, generation->request.max_tokens > 0, "");
    make_choices(generation);
    if (exchange->is_cancelled) /* perhaps while the model was loading */
        check_client(exchange);
    start_choices(generation);
    release_reading_bytes(exchange);
    if (generation->is_streamed && !is_refused(exchange)) {
        exchange->content_type =
            protocol->stream_type ? protocol->stream_type : "text/event-stream";
        exchange->stream = (struct stream){
            .advance = generation_advance, .release = release_stream, .state = generation};
        generation->last_write = clock_seconds();
        announce(generation, STREAM_START, generation->choices);
        return;
    }
    while (!is_refused(exchange) && generation_advance(generation))
        continue;
    if (!is_refused(exchange))
        protocol->write_whole(generation);
    generation_free(generation);
}

void count_input_tokens(struct exchange *exchange, const struct protocol *protocol) {
    struct generation *generation = generation_read(exchange, protocol);
    if (generation)
        put(&exchange->out, "{'object':'response.input_tokens','input_tokens':%zu}",
            generation->prompts.items->count);
    generation_free(generation);
}

void generation_free(struct generation *generation) {
    if (!generation)
        return;
    for (size_t i = 0; i < generation->choice_count; i++) {
        struct reply_choice *choice = &generation->choices[i];
        quern_job_free(choice->job);
        quern_reply_free(choice->reply);
        for (size_t j = 0; j < choice->block_count; j++) {
            free(choice->blocks[j].name);
            buffer_free(&choice->blocks[j].text);
        }
        free(choice->blocks);
        free(choice->tokens);
    }
    free(generation->choices);
    quern_adapter_free(generation->adapter);
    prompts_free(&generation->prompts);
    buffer_free(&generation->biases.text);
    buffer_free(&generation->tools.text);
    buffer_free(&generation->schema.text);
    json_object_put(generation->tool_origins);
    free(generation);
}
