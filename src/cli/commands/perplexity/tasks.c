#include "cli/commands/perplexity/tasks.h"

#include "cli/terminal/piped_input.h"
#include "tools/tasks/task_scores.h"

#include <stdio.h>

/* llama-perplexity gives a task this many times -c. */
#define CONTEXT_FACTOR 4
/* The normal distribution's 97.5th percentile. */
#define Z_95 1.95996398454

#define TASKS(field) FIELD(struct task_settings, field)

const struct option task_options[] = {
    {OPTION("--hellaswag", NULL, "score the HellaSwag tasks of -f"), TASKS(is_wanted[HELLASWAG])},
    {OPTION("--hellaswag-tasks", "N", "how many of them; 0 for all"), TASKS(counts[HELLASWAG]),
     .initial = "400"},
    {OPTION("--winogrande", NULL, "score the Winogrande tasks of -f"),
     TASKS(is_wanted[WINOGRANDE])},
    {OPTION("--winogrande-tasks", "N", "how many of them; 0 for all"), TASKS(counts[WINOGRANDE]),
     .initial = "0"},
    {OPTION("--multiple-choice", NULL, "score the tasks of -bf, such as MMLU's or ARC's"),
     TASKS(is_wanted[MULTIPLE_CHOICE])},
    {OPTION("--multiple-choice-tasks", "N", "how many of them; 0 for all"),
     TASKS(counts[MULTIPLE_CHOICE]), .initial = "0"},
    {0}};

struct task_tally {
    const struct task_set *set;
    size_t done, right, answers;
};

/* Scripts read these figures by llama.cpp's layout and streams, so those are kept exactly. */

/* With Wilson's score interval. */
static void print_hellaswag(size_t done, size_t right) {
    double count = (double)done, share = (double)right / count, square = Z_95 * Z_95;
    double middle = ((double)right + square / 2) / (count + square);
    double reach = Z_95 * sqrt(count * share * (1 - share) + square / 4) / (count + square);
    if (done == 1)
        printf("\ntask\tacc_norm\t95%% confidence interval\n");
    printf("%zu\t%.8f%%\t[%.4f%%, %.4f%%]\n", done, 100 * share, 100 * fmax(middle - reach, 0),
           100 * (middle + reach));
}

static bool print_task(void *user, const struct task *task, const double *scores, size_t chosen,
                       quern_error *error) {
    struct task_tally *tally = user;
    const struct task_answer *answers = tally->set->answers + task->first_answer;
    tally->done++;
    tally->right += answers[chosen].is_right;
    tally->answers += task->answer_count;
    double percent = 100.0 * (double)tally->right / (double)tally->done;
    erase_progress();
    if (tally->set->format == HELLASWAG)
        print_hellaswag(tally->done, tally->right);
    else if (tally->set->format == WINOGRANDE)
        printf("%zu\t%.4f\t%10.6f  %10.6f  %zu  %d\n", tally->done, percent, scores[0], scores[1],
               chosen + 1, answers[0].is_right ? 1 : 2);
    else
        printf("%s%zu\t%.8f\n", tally->done == 1 ? "\ntask\tacc_norm\n" : "", tally->done, percent);
    return flush_results(error);
}

static void print_share(const char *label, size_t part, size_t whole, size_t tasks) {
    double share = (double)part / (double)whole;
    double deviation = tasks > 1 ? sqrt(share * (1 - share) / (double)(tasks - 1)) : 0;
    print_note("%s: %.4f +/- %.4f", label, 100 * share, 100 * deviation);
}

static bool print_totals(const struct task_tally *tally, quern_error *error) {
    erase_progress();
    putchar('\n');
    if (!flush_results(error))
        return false;
    if (tally->set->format == WINOGRANDE) {
        char label[64];
        snprintf(label, sizeof label, "Final Winogrande score(%zu tasks)", tally->done);
        print_share(label, tally->right, tally->done, tally->done);
    } else if (tally->set->format == MULTIPLE_CHOICE) {
        print_share("Final result", tally->right, tally->done, tally->done);
        print_share("Random chance", tally->done, tally->answers, tally->done);
    }
    return true;
}

static void warn_of_unanswerable(const struct task_set *set) {
    size_t count = 0, example = 0;
    for (const struct task *task = set->tasks; task < set->tasks + set->count; task++) {
        bool has_right = false;
        for (size_t i = 0; i < task->answer_count; i++)
            has_right |= set->answers[task->first_answer + i].is_right;
        if (!has_right && !count++)
            example = task->place;
    }
    if (count)
        print_warning("no answer is marked as right in %zu of the tasks, such as task %zu", count,
                      example);
}

static bool score(const struct scoring_settings *settings, const struct task_set *set,
                  quern_error *error) {
    quern_context_options options = context_options_of(&settings->context);
    options.context = (int32_t)min_size((size_t)options.context * CONTEXT_FACTOR, INT32_MAX);
    /* For the division of memory: a batch's sequences share those positions. */
    struct scoring_settings loading = *settings;
    loading.context.options.context =
        (int32_t)divide_up((size_t)options.context, TASK_BATCH_ANSWERS);
    struct scoring scoring = {.sequences = options.context ? TASK_BATCH_ANSWERS : 1};
    bool ok = scoring_open(&scoring, &loading, error) &&
              (scoring.adapter = open_adapters(&settings->adapters, scoring.model, error)) &&
              (scoring.run.context = quern_context_new(scoring.model, &options, error));
    struct task_tally tally = {.set = set};
    struct task_run run = {.model = scoring.model,
                           .context = scoring.run.context,
                           .adapter = scoring.adapter,
                           .set = set,
                           .reporter = &terminal_reporter,
                           .on_task = print_task,
                           .user = &tally};
    ok = ok && tasks_score(&run, error) && print_totals(&tally, error);
    scoring_close(&scoring);
    return ok;
}

bool run_tasks(const struct scoring_settings *settings, enum task_format format, size_t count,
               quern_error *error) {
    const char *path = prompt_file(&settings->text);
    struct buffer file = {0};
    struct task_set set = {0};
    bool ok =
        read_prompt(&settings->text, format == MULTIPLE_CHOICE, &file, error) &&
        (task_set_parse(&set, format, &file, error) || FAIL_IN(error, "%s", path ? path : "-p"));
    if (ok) {
        size_t total = set.count;
        task_set_select(&set, count);
        warn_of_unread_input();
        warn_of_unanswerable(&set);
        print_note("%zu of %zu tasks", set.count, total);
    }
    ok = ok && score(settings, &set, error);
    task_set_free(&set);
    buffer_free(&file);
    return ok;
}
