#include "tools/tasks/task_set.h"

#include "base/bytes.h"
#include "base/text_file.h"
#include "engine/sampling/random.h"

enum { HELLASWAG_ENDINGS = 4, HELLASWAG_LINES = 2 + HELLASWAG_ENDINGS };
enum { CSV_INDEX, CSV_SENTENCE, CSV_FIRST, CSV_SECOND, CSV_ANSWER, CSV_FIELDS };

void task_set_free(struct task_set *set) {
    free(set->tasks);
    free(set->answers);
    *set = (struct task_set){0};
}

static bool add_task(struct task_set *set, struct task task, const struct task_answer *answers,
                     quern_error *error) {
    task.first_answer = set->answer_count;
    if (!mem_reserve(&set->tasks, &set->capacity, set->count + 1, sizeof task, error) ||
        !mem_reserve(&set->answers, &set->answer_capacity, set->answer_count + task.answer_count,
                     sizeof *answers, error))
        return false;
    memcpy(set->answers + set->answer_count, answers, task.answer_count * sizeof *answers);
    set->answer_count += task.answer_count;
    set->tasks[set->count++] = task;
    return true;
}

static bool is_blank(const char *text) {
    return !text[strspn(text, " \t\n")];
}

/* The one digit that a text holds, or -1. */
static int lone_digit(const char *text) {
    text += strspn(text, " \t");
    return *text >= '0' && *text <= '9' && is_blank(text + 1) ? *text - '0' : -1;
}

/* A task is its context, the right ending's number from 0, and the endings, each on a line. */
static bool parse_hellaswag(struct task_set *set, char *rest, quern_error *error) {
    for (size_t line = 1; rest && !is_blank(rest); line += HELLASWAG_LINES) {
        const char *lines[HELLASWAG_LINES];
        for (size_t i = 0; i < HELLASWAG_LINES; i++) {
            if (!rest || !*rest)
                return FAIL(error, "line %zu: this HellaSwag task has only %zu of its 6 lines",
                            line, i);
            lines[i] = cut_field(&rest, '\n');
        }
        int right = lone_digit(lines[1]);
        if (right < 0 || right >= HELLASWAG_ENDINGS)
            return FAIL(error, "line %zu: '%.40s' is not the right ending's number, from 0 to 3",
                        line + 1, lines[1]);
        struct task_answer endings[HELLASWAG_ENDINGS];
        for (int i = 0; i < HELLASWAG_ENDINGS; i++)
            endings[i] =
                (struct task_answer){.text = slice_of(lines[2 + i]), .is_right = i == right};
        struct task task = {
            .before = slice_of(lines[0]), .answer_count = HELLASWAG_ENDINGS, .place = line};
        if (!add_task(set, task, endings, error))
            return false;
    }
    return true;
}

/* As cut_field, and it undoes CSV's quoting. NULL if the closing quote is missing. */
static char *cut_csv_field(char **rest) {
    char *field = *rest, *from = field + 1, *to = field;
    if (*field != '"')
        return cut_field(rest, ',');
    for (; *from != '"' || from[1] == '"'; from += 1 + (*from == '"')) {
        if (!*from)
            return NULL;
        *to++ = *from;
    }
    *rest = from + 1;
    const char *tail = cut_field(rest, ',');
    memmove(to, tail, strlen(tail) + 1);
    return field;
}

static bool parse_winogrande_row(struct task_set *set, char *row, size_t line, quern_error *error) {
    const char *fields[CSV_FIELDS];
    for (size_t i = 0; i < CSV_FIELDS; i++) {
        if (!row)
            return FAIL(error, "a Winogrande task has 5 fields, and this has %zu", i);
        if (!(fields[i] = cut_csv_field(&row)))
            return FAIL(error, "a quote is not closed");
    }
    const char *sentence = fields[CSV_SENTENCE], *gap = strchr(sentence, '_');
    int right = lone_digit(fields[CSV_ANSWER]);
    if (line == 1 && right < 0 && !gap)
        return true; /* the columns' names */
    if (!gap)
        return FAIL(error, "the sentence has no _");
    if (right != 1 && right != 2)
        return FAIL(error, "the answer is '%.40s', and must be 1 or 2", fields[CSV_ANSWER]);
    struct task_answer options[] = {{.text = slice_of(fields[CSV_FIRST]), .is_right = right == 1},
                                    {.text = slice_of(fields[CSV_SECOND]), .is_right = right == 2}};
    struct task task = {.before = {sentence, (size_t)(gap - sentence)},
                        .after = slice_of(gap + 1),
                        .answer_count = COUNT_OF(options),
                        .place = line};
    return add_task(set, task, options, error);
}

static bool parse_winogrande(struct task_set *set, char *rest, quern_error *error) {
    for (size_t line = 1; rest; line++) {
        char *row = cut_field(&rest, '\n');
        set->ends_mid_line = !is_blank(row);
        if (!is_blank(row) && !parse_winogrande_row(set, row, line, error))
            return FAIL_IN(error, "line %zu", line);
    }
    return true;
}

static bool take_bytes(struct slice *rest, uint64_t size, struct slice *bytes, quern_error *error) {
    if (size > rest->size)
        return FAIL(error, "the file is cut short, or is not llama.cpp's multiple-choice format");
    *bytes = slice_range(*rest, 0, (size_t)size);
    *rest = slice_range(*rest, (size_t)size, rest->size);
    return true;
}

static bool take_number(struct slice *rest, uint32_t *number, quern_error *error) {
    struct slice bytes;
    if (!take_bytes(rest, sizeof *number, &bytes, error))
        return false;
    *number = load_le32(bytes.data);
    return true;
}

static bool take_text(struct slice *rest, struct slice *text, quern_error *error) {
    uint32_t size;
    return take_number(rest, &size, error) && take_bytes(rest, size, text, error);
}

/* Their count, their texts, and then their labels. */
static bool take_answers(struct slice *rest, struct task_answer answers[MAX_TASK_ANSWERS],
                         size_t *count, quern_error *error) {
    uint32_t number;
    if (!take_number(rest, &number, error))
        return false;
    if ((*count = number) > MAX_TASK_ANSWERS)
        return FAIL(error, "it has %zu answers, and may have %d", *count, MAX_TASK_ANSWERS);
    for (size_t i = 0; i < *count; i++)
        if (!take_text(rest, &answers[i].text, error))
            return false;
    for (size_t i = 0; i < *count; i++) {
        if (!take_number(rest, &number, error))
            return false;
        answers[i].is_right = number == 1;
    }
    return true;
}

/* The second list of answers is TruthfulQA's with several right ones, which is not scored. */
static bool take_task(struct task_set *set, struct slice *rest, quern_error *error) {
    struct task_answer answers[MAX_TASK_ANSWERS], unscored[MAX_TASK_ANSWERS];
    struct task task = {.place = set->count + 1};
    if (!take_text(rest, &task.before, error) ||
        !take_answers(rest, answers, &task.answer_count, error) ||
        !take_answers(rest, unscored, &(size_t){0}, error))
        return false;
    if (!task.before.size || !task.answer_count)
        return FAIL(error, "it has no %s", task.before.size ? "answers" : "question");
    for (size_t i = 0; i < task.answer_count; i++)
        if (!answers[i].text.size)
            return FAIL(error, "answer %zu is empty", i + 1);
    return add_task(set, task, answers, error);
}

/* The count of tasks, an offset for each, and the tasks. All numbers have 32 bits. */
static bool parse_multiple_choice(struct task_set *set, struct slice rest, quern_error *error) {
    uint32_t count;
    struct slice offsets;
    if (!take_number(&rest, &count, error) ||
        !take_bytes(&rest, (uint64_t)count * sizeof count, &offsets, error))
        return false;
    while (set->count < count)
        if (!take_task(set, &rest, error))
            return FAIL_IN(error, "task %zu", set->count + 1);
    return true;
}

bool task_set_parse(struct task_set *set, enum task_format format, struct buffer *file,
                    quern_error *error) {
    bool ok = true;
    set->format = format;
    if (file->size && format == MULTIPLE_CHOICE) {
        ok = parse_multiple_choice(set, slice_of_buffer(file), error);
    } else if (file->size) {
        text_tidy(file);
        ok = text_check_no_nul(file->data, file->size, "it", error) &&
             (format == HELLASWAG ? parse_hellaswag : parse_winogrande)(set, file->data, error);
    }
    return ok && (set->count || FAIL(error, "there are no tasks"));
}

struct task_draws {
    struct twister twister;
    size_t made;
};

static uint32_t draw(struct task_draws *draws) {
    return twister_output(&draws->twister, 1, draws->made++);
}

/* Lemire's method, which is how GCC's C++ library draws below a bound. Other libraries differ. */
static size_t draw_exactly(struct task_draws *draws, uint32_t bound) {
    uint32_t unfair = (uint32_t)(((uint64_t)1 << 32) % bound);
    uint64_t product;
    do
        product = (uint64_t)draw(draws) * bound;
    while ((uint32_t)product < unfair);
    return (size_t)(product >> 32);
}

static size_t draw_in_floats(struct task_draws *draws, size_t bound) {
    float fraction = (float)draw(draws) * 0x1p-32f, place = fraction * (float)bound;
    return min_size((size_t)place, bound - 1);
}

/* HellaSwag is always shuffled, and the tasks that are left keep their order. */
static void select_in_front(struct task *tasks, size_t total, size_t count) {
    struct task_draws draws = {0};
    for (size_t i = 0; i < count; i++) {
        size_t skipped = draw_exactly(&draws, (uint32_t)(total - i));
        struct task chosen = tasks[i + skipped];
        memmove(tasks + i + 1, tasks + i, skipped * sizeof *tasks);
        tasks[i] = chosen;
    }
}

static void swap_tasks(struct task *a, struct task *b) {
    struct task first = *a;
    *a = *b;
    *b = first;
}

/* In the other formats, the last task that is left takes a chosen one's place. */
static void select_by_swaps(struct task *tasks, size_t total, size_t count) {
    struct task_draws draws = {0};
    for (size_t left = total; left > total - count; left--)
        swap_tasks(&tasks[draw_in_floats(&draws, left)], &tasks[left - 1]);
    for (size_t i = 0; i < total / 2; i++)
        swap_tasks(&tasks[i], &tasks[total - 1 - i]);
}

void task_set_select(struct task_set *set, size_t count) {
    /* llama.cpp overlooks a last row with no newline, so it is never drawn there. */
    size_t drawable = set->count - set->ends_mid_line;
    count = count ? min_size(count, set->count) : set->count;
    if (set->format == HELLASWAG)
        select_in_front(set->tasks, set->count, count);
    else if (count < drawable)
        select_by_swaps(set->tasks, drawable, count);
    set->count = count;
}
