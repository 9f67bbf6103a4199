#include "cli/commands/bench/table.h"

#include "base/json.h"
#include "base/memory.h"
#include "cli/terminal/report.h"
#include "os/machine.h"
#include "quern.h"
#include "tools/statistics.h"

#include <stdio.h>
#include <string.h>
#include <time.h>

enum { TEXT_SIZE = 128 };

/* A lack of memory is noticed once, at the end. */
struct bench_record {
    json_object *fields;
    bool failed;
};

static void put_field(struct bench_record *record, const char *key, json_object *value) {
    record->failed |= !json_add(record->fields, key, value, NULL);
}

static void put_text(struct bench_record *record, const char *key, const char *text) {
    put_field(record, key, json_object_new_string(text));
}

static void put_integer(struct bench_record *record, const char *key, int64_t number) {
    put_field(record, key, json_object_new_int64(number));
}

static json_object *new_real(double number) {
    char text[TEXT_SIZE];
    snprintf(text, sizeof text, "%.6f", number);
    return json_object_new_double_s(number, text);
}

static void put_setup(struct bench_record *record, const struct bench_trial *trial) {
    const quern_model_info *info = quern_model_describe(trial->model);
    char text[TEXT_SIZE];
    put_text(record, "build_commit", "quern " QUERN_VERSION);
    record->failed |= !os_processor_name(text, sizeof text);
    put_text(record, "cpu_info", text);
    put_text(record, "gpu_info", info->device ? info->device_description : "");
    put_text(record, "backends", info->device ? info->device : "CPU");
    put_text(record, "isa", info->isa);
    put_text(record, "model_filename", trial->source);
    snprintf(text, sizeof text, "%s %s", info->architecture, info->file_type);
    put_text(record, "model_type", text);
    put_integer(record, "model_size", (int64_t)info->weight_bytes);
    put_integer(record, "model_n_params", (int64_t)info->parameters);
    put_integer(record, "n_batch", trial->batch);
    put_integer(record, "n_ubatch", trial->options.micro_batch);
    put_integer(record, "n_threads", info->threads);
    put_text(record, "type_k", trial->options.key_type);
    put_text(record, "type_v", trial->options.value_type);
    put_integer(record, "n_gpu_layers", info->gpu_layers);
    put_integer(record, "n_cpu_moe",
                (int64_t)min_size((size_t)trial->cpu_expert_layers, (size_t)info->layers));
    put_integer(record, "n_parallel", trial->sequences);
    put_integer(record, "n_prompt", trial->prompt);
    put_integer(record, "n_gen", trial->generated);
    put_integer(record, "n_depth", trial->depth);
    strftime(text, sizeof text, "%FT%TZ", gmtime(&(time_t){time(NULL)}));
    put_text(record, "test_time", text);
}

static void put_times(struct bench_record *record, const struct bench_trial *trial,
                      const double *seconds) {
    double tokens = (double)trial->sequences * ((double)trial->prompt + trial->generated);
    struct moments times = {0}, speeds = {0};
    json_object *time_samples = json_object_new_array(), *speed_samples = json_object_new_array();
    for (int32_t i = 0; i < trial->repetitions; i++) {
        double nanoseconds = 1e9 * seconds[i], speed = tokens / seconds[i];
        moments_add(&times, nanoseconds);
        moments_add(&speeds, speed);
        record->failed |=
            !json_add(time_samples, NULL, json_object_new_int64((int64_t)nanoseconds), NULL) ||
            !json_add(speed_samples, NULL, new_real(speed), NULL);
    }
    put_integer(record, "avg_ns", (int64_t)moments_mean(times).value);
    put_integer(record, "stddev_ns", (int64_t)moments_deviation(times));
    put_field(record, "avg_ts", new_real(moments_mean(speeds).value));
    put_field(record, "stddev_ts", new_real(moments_deviation(speeds)));
    put_integer(record, "read_bytes_per_token",
                (int64_t)((double)trial->read_bytes / tokens / trial->repetitions));
    put_field(record, "samples_ns", time_samples);
    put_field(record, "samples_ts", speed_samples);
}

static const char *text_of(struct bench_record *record, const char *key) {
    const char *text = json_object_get_string(json_object_object_get(record->fields, key));
    record->failed |= !text;
    return text ? text : "";
}

static double number_of(struct bench_record *record, const char *key) {
    return json_object_get_double(json_object_object_get(record->fields, key));
}

static int column_width(const char *name) {
    return (int)max_size(10, strlen(name));
}

static void print_markdown_header(const struct bench_table *table) {
    printf("| %-20s | %11s | %9s | backend | threads |", "model", "size", "params");
    for (const char *const *column = table->columns; *column; column++)
        printf(" %10s |", *column);
    printf(" %19s | %20s |%s\n", "test", "t/s", table->shows_reads ? " MB read/t |" : "");
    fputs("| -------------------- | ----------: | --------: | ------- | ------: |", stdout);
    for (const char *const *column = table->columns; *column; column++)
        printf(" %.*s: |", column_width(*column) - 1, "--------------------");
    printf(" ------------------: | -------------------: |%s\n",
           table->shows_reads ? " --------: |" : "");
}

static void print_markdown(const struct bench_table *table, const struct bench_trial *trial,
                           struct bench_record *record) {
    if (table->rows == 0)
        print_markdown_header(table);
    double mebibytes = number_of(record, "model_size") / (1 << 20);
    double millions = number_of(record, "model_n_params") / 1e6;
    bool in_gibibytes = mebibytes >= 1024, in_billions = millions >= 1000;
    printf("| %-20s | %7.2f %s | %7.2f %s | %-7s | %7s |", text_of(record, "model_type"),
           in_gibibytes ? mebibytes / 1024 : mebibytes, in_gibibytes ? "GiB" : "MiB",
           in_billions ? millions / 1000 : millions, in_billions ? "B" : "M",
           text_of(record, "backends"), text_of(record, "n_threads"));
    for (const char *const *column = table->columns; *column; column++)
        printf(" %*s |", column_width(*column), text_of(record, *column));

    char test[TEXT_SIZE];
    int size = trial->prompt ? snprintf(test, sizeof test, "pp%d", trial->prompt) : 0;
    if (trial->generated)
        size += snprintf(test + size, sizeof test - (size_t)size, "%stg%d", size ? "+" : "",
                         trial->generated);
    if (trial->depth)
        snprintf(test + size, sizeof test - (size_t)size, " @ d%d", trial->depth);
    printf(" %19s | %10.2f ± %7.2f |", test, number_of(record, "avg_ts"),
           number_of(record, "stddev_ts"));
    if (table->shows_reads)
        printf(" %9.2f |", number_of(record, "read_bytes_per_token") / 1e6);
    putchar('\n');
}

static void print_quoted(const char *text) {
    putchar('"');
    for (; *text; text++)
        printf(*text == '"' ? "%c\"" : "%c", *text);
    putchar('"');
}

static void print_csv(struct bench_record *record, bool is_header) {
    const char *separator = "";
    json_object_iter field;
    json_object_object_foreachC(record->fields, field) {
        if (json_object_is_type(field.val, json_type_array))
            continue;
        printf("%s%s", separator, is_header ? field.key : "");
        if (!is_header)
            print_quoted(text_of(record, field.key));
        separator = ",";
    }
    putchar('\n');
}

static void print_json(const struct bench_table *table, struct bench_record *record) {
    bool is_line = strcmp(table->format, "jsonl") == 0;
    int style = JSON_C_TO_STRING_SPACED | JSON_C_TO_STRING_NOSLASHESCAPE;
    const char *text =
        json_print(record->fields, is_line ? style : style | JSON_C_TO_STRING_PRETTY, NULL);
    record->failed |= !text;
    if (text && is_line)
        puts(text);
    else if (text)
        printf("%s\n%s", table->rows ? "," : "[", text);
}

static void print_record(const struct bench_table *table, const struct bench_trial *trial,
                         struct bench_record *record) {
    if (strcmp(table->format, "md") == 0) {
        print_markdown(table, trial, record);
    } else if (strcmp(table->format, "csv") == 0) {
        if (table->rows == 0)
            print_csv(record, true);
        print_csv(record, false);
    } else {
        print_json(table, record);
    }
}

bool bench_table_add(struct bench_table *table, const struct bench_trial *trial,
                     const double *seconds, quern_error *error) {
    struct bench_record record = {.fields = json_object_new_object()};
    table->shows_reads |= !table->rows && quern_model_describe(trial->model)->paged_bytes;
    put_setup(&record, trial);
    put_times(&record, trial, seconds);
    if (!record.failed)
        print_record(table, trial, &record);
    json_object_put(record.fields);
    if (record.failed)
        return FAIL_FOR_MEMORY(error);
    table->rows++;
    return strcmp(table->format, "json") == 0 ? flush_partial_line(error) : flush_results(error);
}

void bench_table_end(const struct bench_table *table) {
    if (table->rows && strcmp(table->format, "json") == 0) {
        end_partial_line();
        puts("]");
    }
}
