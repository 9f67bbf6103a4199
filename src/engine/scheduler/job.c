#include "engine/scheduler/job.h"

#include "backend/cpu/softmax.h"
#include "base/memory.h"
#include "base/options.h"
#include "engine/sampler.h"
#include "model/adapter/adapter.h"
#include "os/clock.h"

#include <math.h>
#include <string.h>

static quern_job *job_new(const quern_context *context, const quern_adapter *adapter, size_t tokens,
                          quern_error *error) {
    quern_job *job =
        adapter_serves(adapter, context->model, error) ? mem_alloc(1, sizeof *job, error) : NULL;
    if (!job ||
        !mem_reserve(&job->tokens, &job->token_capacity, tokens + 1, sizeof *job->tokens, error)) {
        free(job);
        return NULL;
    }
    job->adapter = adapter_keep(adapter);
    atomic_init(&job->owners, 1);
    return job;
}

void quern_job_free(quern_job *job) {
    if (!job || atomic_fetch_sub(&job->owners, 1) > 1)
        return;
    quern_adapter_free(job->adapter);
    quern_sampler_free(job->sampler);
    quern_grammar_free(job->grammar);
    image_spans_free(&job->spans);
    free(job->tokens);
    free(job->texts);
    free(job->embeddings);
    free(job->choices);
    free(job->progress);
    free(job);
}

static bool check_request(const quern_context *context, const quern_request *request,
                          quern_error *error) {
    if (!request->count)
        return FAIL(error, "the prompt has no tokens");
    if (request->count > context->limit)
        return FAIL(error, "a prompt of %zu tokens exceeds the available context size of %zu",
                    request->count, context->limit);
    if (request->alternatives < 0 || request->alternatives > QUERN_MAX_ALTERNATIVES)
        return FAIL(error, "a token can have 0 to %d alternatives, not %d", QUERN_MAX_ALTERNATIVES,
                    request->alternatives);
    if ((unsigned)request->caching > QUERN_CACHE_PRIVATE)
        return FAIL(error, "the request's caching needs a newer libquern");
    if (request->score_prompt && request->image_count)
        return FAIL(error, "a prompt with images cannot be scored");
    if (request->checkpoint > request->count)
        return FAIL(error, "the checkpoint is past the end of a prompt of %zu tokens",
                    request->count);
    return OPTIONS_ARE_KNOWN(quern_request, request, error) && context_predicts(context, error) &&
           context_knows(context, request->prompt, request->count, error);
}

/* Prompts never part within a span, so a checkpoint there moves to its end. */
static bool take_images(quern_job *job, const quern_model *model, const quern_request *request,
                        quern_error *error) {
    if (!image_spans_find(&job->spans, model, text_content(job->tokens, job->count),
                          request->images, request->image_count, error))
        return false;
    const struct media_span *span = span_from(job_content(job, job->count), job->checkpoint);
    if (span && span->first < job->checkpoint)
        job->checkpoint = span_end(span);
    return true;
}

quern_job *job_for_request(const quern_context *context, const quern_request *request,
                           quern_error *error) {
    quern_job *job = check_request(context, request, error)
                         ? job_new(context, request->adapter, request->count, error)
                         : NULL;
    if (!job)
        return NULL;
    const quern_model *model = context->model;
    memcpy(job->tokens, request->prompt, request->count * sizeof *job->tokens);
    job->count = job->prompt_count = request->count;
    job->max_count = job->count + min_size(request->max_tokens, context->limit - job->count);
    job->checkpoint = request->checkpoint ? (size_t)request->checkpoint : stable_part(job->count);
    job->reported = request->score_prompt ? 1 : job->count;
    job->prompt_events = job->count - job->reported;
    job->alternatives = (size_t)request->alternatives;
    job->logprobs = request->logprobs || request->score_prompt || job->alternatives;
    job->caching = request->caching;
    job->post_sampling = request->post_sampling;
    job->slot = request->slot;
    job->reports_progress = request->reports_progress;
    quern_sampler_options sampling = request->sampling;
    sampling.reply_start = job->count;
    if (take_images(job, model, request, error) &&
        (job->sampler = quern_sampler_new(model, &sampling, error)) &&
        (request->min_tokens <= 0 ||
         sampler_set_min_length(job->sampler, model->tokenizer,
                                job->count + (size_t)request->min_tokens, error)) &&
        (!request->grammar ||
         (job->grammar = quern_grammar_new(model->tokenizer, request->grammar, error)))) {
        sampler_rest(job->sampler); /* it may wait long, among many */
        return job;
    }
    quern_job_free(job);
    return NULL;
}

quern_job *job_for_texts(const quern_context *context, const quern_adapter *adapter,
                         const quern_text *texts, size_t count, enum quern_pooling pooling,
                         quern_error *error) {
    size_t tokens = 0;
    for (size_t i = 0; i < count; tokens += texts[i++].count)
        if (!context_knows(context, texts[i].tokens, texts[i].count, error))
            return NULL;
    quern_job *job = embed_admits(context, texts, count, &pooling, error)
                         ? job_new(context, adapter, tokens, error)
                         : NULL;
    if (!job)
        return NULL;
    job->texts = mem_alloc(count, sizeof *job->texts, error);
    job->embeddings = mem_alloc(pooling == QUERN_POOLING_NONE ? tokens : count,
                                embedding_width(context, pooling) * sizeof(float), error);
    if (!job->texts || !job->embeddings) {
        quern_job_free(job);
        return NULL;
    }
    quern_token *copy = job->tokens;
    for (size_t i = 0; i < count; copy += texts[i++].count) {
        job->texts[i] = texts[i];
        job->texts[i].tokens = memcpy(copy, texts[i].tokens, texts[i].count * sizeof *copy);
        job->count = max_size(job->count, texts[i].count);
    }
    job->tokens_left = tokens;
    job->embedding = (struct embedding_run){.texts = job->texts,
                                            .count = count,
                                            .pooling = pooling,
                                            .adapter = adapter,
                                            .out = job->embeddings};
    job->end = count ? QUERN_EVENT_NONE : QUERN_EVENT_END;
    return job;
}

void job_end(quern_job *job, enum quern_event_kind kind) {
    os_lock(&job->lock);
    job->end = kind;
    os_wake(&job->changed);
    os_unlock(&job->lock);
}

/* Ties go to the lower id. Places that the vocabulary cannot fill have no token. */
static void find_likeliest(const float *logits, size_t vocabulary, quern_choice *best,
                           size_t count) {
    for (size_t i = 0; i < count; i++)
        best[i] = (quern_choice){QUERN_NO_TOKEN, -INFINITY};
    for (size_t token = 0; count && token < vocabulary; token++) {
        if (logits[token] <= best[count - 1].logprob)
            continue;
        size_t place = count - 1;
        for (; place && logits[token] > best[place - 1].logprob; place--)
            best[place] = best[place - 1];
        best[place] = (quern_choice){(quern_token)token, logits[token]};
    }
}

static bool report(quern_job *job, quern_token token, const float *logits, size_t vocabulary) {
    size_t stride = 1 + job->alternatives;
    quern_choice choices[1 + QUERN_MAX_ALTERNATIVES] = {{.token = token}};
    if (job->logprobs && job->post_sampling && job->written >= job->prompt_events) {
        sampler_describe_pick(job->sampler, choices, job->alternatives);
    } else if (job->logprobs) {
        double total = log_sum_exp(logits, vocabulary, NULL);
        choices->logprob = logits[token];
        find_likeliest(logits, vocabulary, choices + 1, job->alternatives);
        for (size_t i = 0; i < stride; i++)
            choices[i].logprob = (float)(choices[i].logprob - total);
    }
    os_lock(&job->lock);
    bool ok = mem_reserve(&job->choices, &job->choice_capacity, (job->written + 1) * stride,
                          sizeof *choices, &job->failure);
    if (ok)
        memcpy(job->choices + job->written++ * stride, choices, stride * sizeof *choices);
    job->draft_counts = job->draft.counts;
    os_wake(&job->changed);
    os_unlock(&job->lock);
    return ok;
}

static bool sample(quern_job *job, const float *logits) {
    quern_token token = quern_sample_within(job->sampler, job->grammar, logits, job->tokens,
                                            job->count, &job->failure);
    if (token == QUERN_NO_TOKEN ||
        !mem_reserve(&job->tokens, &job->token_capacity, job->count + 1 + QUERN_MAX_DRAFT,
                     sizeof token, &job->failure))
        return false;
    job->tokens[job->count++] = token;
    return true;
}

/* Whether the reply goes on after its latest token. A listener hears of every token. */
static bool goes_on(const quern_job *job, const quern_tokenizer *tokenizer) {
    quern_token token = job->tokens[job->count - 1];
    return (!job->listener || job->listener->on_token(job->listener->user, token)) &&
           !quern_token_ends_reply(tokenizer, token);
}

void job_advance(quern_job *job, const quern_context *context, const float *logits) {
    const quern_model *model = context->model;
    bool samples = job->reported == job->count;
    if (samples && job->count == job->max_count) {
        job_end(job, QUERN_EVENT_LIMIT);
        return;
    }
    if ((samples && !sample(job, logits)) ||
        !report(job, job->tokens[job->reported++], logits, model->config.vocabulary))
        job_end(job, QUERN_EVENT_FAILURE);
    else if (samples && !goes_on(job, model->tokenizer))
        job_end(job, QUERN_EVENT_END);
    else if (samples && job->count == job->max_count)
        job_end(job, QUERN_EVENT_LIMIT);
}

/* A job that is paused may go back, which is no news. */
void job_report_progress(quern_job *job, size_t evaluated) {
    size_t count = job->progress_written;
    if (!job->reports_progress || (count && evaluated <= job->progress[count - 1]))
        return;
    os_lock(&job->lock);
    if (mem_reserve(&job->progress, &job->progress_capacity, count + 1, sizeof *job->progress,
                    &job->failure))
        job->progress[job->progress_written++] = evaluated;
    else
        job->end = QUERN_EVENT_FAILURE;
    os_wake(&job->changed);
    os_unlock(&job->lock);
}

quern_event quern_job_next(quern_job *job, int32_t milliseconds, quern_error *error) {
    double deadline = clock_seconds() + milliseconds / 1e3;
    os_lock(&job->lock);
    while (!job->end && job->read == job->written && job->progress_read == job->progress_written &&
           os_wait_until(&job->changed, &job->lock, deadline))
        continue;
    quern_event event = {
        .kind = job->end, .embeddings = job->embeddings, .guesses = job->draft_counts};
    if (job->end || job->written || job->progress_written) {
        event.cached_tokens = job->cached_tokens;
        event.slot = job->slot;
    }
    if (job->progress_read < job->progress_written) {
        event.kind = QUERN_EVENT_PROGRESS;
        event.evaluated_tokens = job->progress[job->progress_read++];
    } else if (job->read < job->written) {
        event.kind = job->read < job->prompt_events ? QUERN_EVENT_PROMPT_TOKEN : QUERN_EVENT_TOKEN;
        const quern_choice *choices = job->choices + job->read++ * (1 + job->alternatives);
        event.choice = *choices;
        memcpy(event.alternatives, choices + 1, job->alternatives * sizeof *choices);
    }
    os_unlock(&job->lock);
    if (event.kind == QUERN_EVENT_FAILURE && error)
        *error = job->failure;
    return event;
}
