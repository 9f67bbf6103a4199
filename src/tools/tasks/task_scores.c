#include "tools/tasks/task_scores.h"

#include "backend/constants.h"
#include "backend/cpu/softmax.h"
#include "tools/perplexity.h"

/* With more tokens than this after the prefix, Winogrande scores only what follows the answer. */
#define SHORT_ENDING 3

/* A task's text with one of its answers. The tokens from `first` up to `end` are scored. */
struct candidate {
    quern_token *tokens;
    size_t count, first, end;
    size_t shared; /* how many are evaluated once for the whole task */
    quern_sequence *sequence;
    size_t done, goal; /* how many the sequence has, and is to get next */
    double sum;
};

struct task_scorer {
    const struct task_run *run;
    struct candidate *candidates; /* task after task */
    size_t count, vocabulary;
};

static bool tokenize(const struct task_run *run, const struct task *task, size_t answer,
                     bool is_whole, struct candidate *out, quern_error *error) {
    struct slice middle = run->set->answers[task->first_answer + answer].text;
    struct buffer text = {0};
    bool ok = buffer_append(&text, task->before.data, task->before.size, error) &&
              buffer_append(&text, " ", run->set->format != WINOGRANDE, error) &&
              buffer_append(&text, middle.data, middle.size, error) &&
              (!is_whole || !task->after.size ||
               buffer_append(&text, task->after.data, task->after.size, error)) &&
              quern_tokenize(quern_model_tokenizer(run->model), text.data, text.size,
                             QUERN_ADD_SPECIAL, &out->tokens, &out->count, error);
    buffer_free(&text);
    return ok;
}

/* It leaves each candidate a token, even if one is the start of another. */
static size_t common_prefix(const struct candidate *own, size_t count) {
    for (size_t size = 0;; size++)
        for (size_t i = 0; i < count; i++)
            if (size + 1 >= own[i].count || own[i].tokens[size] != own[0].tokens[size])
                return size;
}

/* Winogrande asks which answer makes the rest of the sentence likelier, less its full stop. */
static bool narrow_to_the_rest(const struct task_run *run, const struct task *task, size_t prefix,
                               struct candidate own[2], quern_error *error) {
    struct candidate starts[2] = {0};
    bool ok = true, skips_answers = true;
    for (size_t i = 0; ok && i < 2; i++) {
        ok = tokenize(run, task, i, false, &starts[i], error);
        free(starts[i].tokens);
        skips_answers &= own[i].count - prefix > SHORT_ENDING && starts[i].count < own[i].count;
    }
    for (size_t i = 0; ok && i < 2; i++) {
        own[i].first = skips_answers ? max_size(starts[i].count, 1) : own[i].first;
        own[i].end -= own[i].end > own[i].first + 1;
    }
    return ok;
}

static bool prepare_task(const struct task_run *run, const struct task *task, struct candidate *own,
                         quern_error *error) {
    size_t count = task->answer_count, limit = (size_t)quern_context_limit(run->context);
    for (size_t i = 0; i < count; i++) {
        if (!tokenize(run, task, i, true, &own[i], error))
            return false;
        if (own[i].count < 2)
            return FAIL(error, "the task is too short to score");
        if (own[i].count > limit)
            return FAIL(error, "the task has %zu tokens, and the context (-c) only %zu",
                        own[i].count, limit);
    }
    size_t prefix = common_prefix(own, count), first = max_size(prefix, 1);
    for (size_t i = 0; i < count; i++) {
        own[i].first = first; /* nothing predicts a text's first token */
        own[i].end = own[i].count;
    }
    if (run->set->format == WINOGRANDE && !narrow_to_the_rest(run, task, prefix, own, error))
        return false;
    for (size_t i = 0; i < count; i++)
        first = min_size(first, own[i].first);
    for (size_t i = 0; i < count; i++)
        own[i].shared = first - 1;
    return true;
}

static void add_scores(const struct task_scorer *scorer, struct candidate *candidate,
                       const quern_input *input, size_t first_row) {
    candidate->done += input->count;
    const quern_token *next = candidate->tokens + candidate->done - input->logit_rows + 1;
    for (size_t i = 0; i < input->logit_rows; i++) {
        const float *logits = quern_logits(scorer->run->context, first_row + i);
        candidate->sum += logits[next[i]] - log_sum_exp(logits, scorer->vocabulary, NULL);
    }
}

/* Brings each candidate to its goal, in steps that are as full as they may be. */
static bool advance(const struct task_scorer *scorer, struct candidate *batch, size_t count,
                    quern_error *error) {
    size_t max_rows =
        max_size(STEP_LOGIT_BYTES / sizeof(float) / scorer->vocabulary, STEP_MIN_ROWS);
    for (;;) {
        quern_input inputs[MAX_TASK_ANSWERS];
        struct candidate *owners[MAX_TASK_ANSWERS];
        size_t used = 0, tokens = 0, rows = 0;
        for (struct candidate *own = batch; own < batch + count; own++) {
            size_t unscored = own->first - 1 - min_size(own->first - 1, own->done);
            size_t size = min_size(min_size(own->goal - own->done, STEP_MAX_TOKENS - tokens),
                                   unscored + max_rows - rows);
            if (!size)
                continue;
            inputs[used] = (quern_input){.sequence = own->sequence,
                                         .tokens = own->tokens + own->done,
                                         .count = size,
                                         .logit_rows = size - min_size(size, unscored)};
            tokens += size;
            rows += inputs[used].logit_rows;
            owners[used++] = own;
        }
        if (!used)
            return true;
        if (!quern_step(scorer->run->context, inputs, used, error))
            return false;
        for (size_t i = 0, row = 0; i < used; row += inputs[i++].logit_rows)
            add_scores(scorer, owners[i], &inputs[i], row);
    }
}

/* Each task's first candidate evaluates the shared prefix, and the others fork from it. */
static bool evaluate(const struct task_scorer *scorer, const struct task *tasks,
                     struct candidate *batch, size_t count, quern_error *error) {
    const struct task_run *run = scorer->run;
    bool ok = true;
    for (size_t i = 0, task = 0; ok && i < count; i += tasks[task++].answer_count) {
        batch[i].goal = batch[i].shared;
        ok = (batch[i].sequence = quern_sequence_new(run->context, error)) &&
             quern_sequence_set_adapter(batch[i].sequence, run->adapter, error);
    }
    ok = ok && advance(scorer, batch, count, error);
    for (size_t i = 0; ok && i < count; i++) {
        if (!batch[i].sequence)
            ok = (batch[i].sequence = quern_sequence_fork(batch[i - 1].sequence, error)) != NULL;
        batch[i].done = batch[i].shared;
        batch[i].goal = batch[i].end - 1;
    }
    ok = ok && advance(scorer, batch, count, error);
    for (size_t i = 0; i < count; i++)
        quern_sequence_free(batch[i].sequence);
    return ok;
}

/* As in llama.cpp, a tie goes to the first answer, but in Winogrande to the second. */
static bool report_task(const struct task_run *run, const struct task *task,
                        const struct candidate *own, quern_error *error) {
    double scores[MAX_TASK_ANSWERS];
    size_t chosen = 0;
    for (size_t i = 0; i < task->answer_count; i++) {
        scores[i] = own[i].sum / (double)(own[i].end - own[i].first);
        if (run->set->format == WINOGRANDE ? scores[i] >= scores[chosen]
                                           : scores[i] > scores[chosen])
            chosen = i;
    }
    return run->on_task(run->user, task, scores, chosen, error);
}

/* How many of the tasks go together. They take about as much KV cache as one full sequence. */
static size_t batch_size(const struct task_run *run, const struct task *tasks, size_t count,
                         const struct candidate *own, size_t *answers) {
    size_t taken = 0, positions = 0;
    for (*answers = 0; taken < count; *answers += tasks[taken++].answer_count) {
        size_t end = *answers + tasks[taken].answer_count;
        positions += own[*answers].shared;
        for (size_t i = *answers; i < end; i++)
            positions += own[i].end - own[i].shared + PAGE_POSITIONS;
        if (taken &&
            (end > TASK_BATCH_ANSWERS || positions > (size_t)quern_context_limit(run->context)))
            break;
    }
    return taken;
}

static bool score_all(const struct task_scorer *scorer, quern_error *error) {
    const struct task_run *run = scorer->run;
    const struct task *task = run->set->tasks, *end = task + run->set->count;
    for (struct candidate *own = scorer->candidates; task < end;) {
        size_t answers, count = batch_size(run, task, (size_t)(end - task), own, &answers);
        if (!evaluate(scorer, task, own, answers, error))
            return false;
        for (; count--; own += task++->answer_count)
            if (!report_task(run, task, own, error))
                return false;
        report_progress(run->reporter, "evaluating", (size_t)(task - run->set->tasks),
                        run->set->count);
    }
    return true;
}

bool tasks_score(const struct task_run *run, quern_error *error) {
    const struct task_set *set = run->set;
    struct task_scorer scorer = {
        .run = run, .vocabulary = (size_t)quern_model_describe(run->model)->vocabulary};
    for (size_t i = 0; i < set->count; i++)
        scorer.count += set->tasks[i].answer_count;
    if (!(scorer.candidates = mem_alloc(scorer.count, sizeof *scorer.candidates, error)))
        return false;
    bool ok = true;
    for (size_t i = 0, first = 0; ok && i < set->count; first += set->tasks[i++].answer_count)
        ok = prepare_task(run, &set->tasks[i], scorer.candidates + first, error) ||
             FAIL_IN(error, "%s %zu", set->format == MULTIPLE_CHOICE ? "task" : "line",
                     set->tasks[i].place);
    ok = ok && score_all(&scorer, error);
    for (size_t i = 0; i < scorer.count; i++)
        free(scorer.candidates[i].tokens);
    free(scorer.candidates);
    return ok;
}
