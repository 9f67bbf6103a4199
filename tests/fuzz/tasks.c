/* The input is a letter for the format, which is h, w or any other, and then a file of tasks. */
#include "fuzz.h"
#include "tools/tasks/task_set.h"

static bool is_within(struct slice part, const struct buffer *file) {
    return !part.size ||
           (part.data >= file->data && part.data + part.size <= file->data + file->size);
}

static void check_tasks(const struct task_set *set, const struct buffer *file) {
    bool *is_taken = mem_alloc(set->answer_count, sizeof(bool), &fault);
    CHECK(is_taken && set->count);
    for (const struct task *task = set->tasks; task < set->tasks + set->count; task++) {
        CHECK(task->answer_count && task->answer_count <= MAX_TASK_ANSWERS);
        CHECK(is_within(task->before, file) && is_within(task->after, file));
        for (size_t i = task->first_answer; i < task->first_answer + task->answer_count; i++) {
            CHECK(i < set->answer_count && !is_taken[i] && is_within(set->answers[i].text, file));
            is_taken[i] = true;
        }
    }
    free(is_taken);
}

void fuzz_tasks(struct slice input) {
    if (!input.size)
        return;
    enum task_format format = *input.data == 'h'   ? HELLASWAG
                              : *input.data == 'w' ? WINOGRANDE
                                                   : MULTIPLE_CHOICE;
    struct buffer file = {0};
    struct task_set set = {0};
    CHECK(buffer_append(&file, input.data + 1, input.size - 1, &fault));
    if (succeeded(task_set_parse(&set, format, &file, &fault))) {
        check_tasks(&set, &file);
        task_set_select(&set, input.size % 5);
        check_tasks(&set, &file);
    }
    task_set_free(&set);
    buffer_free(&file);
}
