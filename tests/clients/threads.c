/* threads MODEL
 * Answers one conversation on many threads at once, sharing all that the headers allow, and then
 * alone. It prints a line of tokens for each answer, the lone one first. */
#include <quern_chat.h>
#include <quern_scheduler.h>

#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>

enum { THREADS = 6, REPLY = 24 };

struct answer {
    pthread_t thread;
    quern_token tokens[REPLY];
};

static const quern_sampler_options sampling = {.seed = 1, .temperature = 1, .ignore_eos = true};
static _Thread_local quern_error error;
static const char *source;
static quern_model *shared_model;
static quern_chat *chat;
static quern_scheduler *scheduler;

static void check(bool ok) {
    if (!ok) {
        fprintf(stderr, "%s\n", error.message);
        exit(1);
    }
}

static quern_model *open_model(void) {
    quern_model *model = quern_model_open(source, &(quern_model_options){.threads = 2}, &error);
    check(model);
    return model;
}

static quern_prompt render(void) {
    const quern_conversation conversation = {
        .messages = "[{\"role\": \"user\", \"content\": \"what is a quern\"}]"};
    quern_prompt prompt;
    check(quern_chat_render(chat, &conversation, &prompt, &error));
    quern_free(prompt.text);
    return prompt;
}

/* Its sampler comes from the model that the scheduler is running. */
static void *answer_by_own_model(void *user) {
    struct answer *answer = user;
    quern_model *model = open_model();
    quern_prompt prompt = render();
    quern_sampler_options own = sampling;
    own.reply_start = prompt.count;
    quern_sampler *sampler = quern_sampler_new(shared_model, &own, &error);
    quern_context *context = sampler ? quern_context_new(model, NULL, &error) : NULL;
    quern_sequence *sequence = context ? quern_sequence_new(context, &error) : NULL;
    check(sequence);
    quern_input input = {sequence, prompt.tokens, prompt.count, 1};
    for (size_t i = 0, count; i < REPLY; i++) {
        check(quern_step(context, &input, 1, &error));
        const quern_token *history = quern_sequence_tokens(sequence, &count);
        answer->tokens[i] = quern_sample(sampler, quern_logits(context, 0), history, count);
        input = (quern_input){sequence, &answer->tokens[i], 1, 1};
    }
    quern_free(prompt.tokens);
    quern_sequence_free(sequence);
    quern_context_free(context);
    quern_sampler_free(sampler);
    quern_model_free(model);
    return NULL;
}

static void *answer_by_scheduler(void *user) {
    struct answer *answer = user;
    quern_prompt prompt = render();
    const quern_request request = {prompt.tokens, prompt.count, REPLY, .sampling = sampling};
    quern_job *job = quern_job_generate(scheduler, &request, &error);
    check(job);
    quern_free(prompt.tokens);
    for (size_t i = 0; i < REPLY; i++) {
        quern_event event = quern_job_next(job, INT32_MAX, &error);
        check(event.kind == QUERN_EVENT_TOKEN);
        answer->tokens[i] = event.choice.token;
    }
    quern_job_free(job);
    return NULL;
}

static void print(const struct answer *answer) {
    for (size_t i = 0; i < REPLY; i++)
        printf("%d%c", answer->tokens[i], i + 1 < REPLY ? ' ' : '\n');
}

int main(int argc, char **argv) {
    if (argc != 2)
        return 2;
    source = argv[1];
    shared_model = open_model();
    quern_context *context = quern_context_new(shared_model, NULL, &error);
    check(context && (scheduler = quern_scheduler_new(context, NULL, &error)) &&
          (chat = quern_chat_new(quern_model_tokenizer(shared_model), NULL, &error)));

    /* These come first, so that they race for whatever is set up on first use. */
    struct answer answers[THREADS], alone;
    for (size_t i = 0; i < THREADS; i++)
        if (pthread_create(&answers[i].thread, NULL,
                           i % 2 ? answer_by_scheduler : answer_by_own_model, &answers[i]) != 0)
            exit(1);
    for (size_t i = 0; i < THREADS; i++)
        pthread_join(answers[i].thread, NULL);
    answer_by_own_model(&alone);
    print(&alone);
    for (size_t i = 0; i < THREADS; i++)
        print(&answers[i]);

    quern_chat_free(chat);
    quern_scheduler_free(scheduler);
    quern_context_free(context);
    quern_model_free(shared_model);
    return 0;
}
