#include "cli/bench_table.h"

#include "cli/report.h"
#include "formats/json.h"
#include "tools/statistics.h"

#include <stdio.h>
#include <string.h>
#include <time.h>

enum { TEXT_SIZE = 128 };

static void put_text(json_object *record, const char *key, const char *text) {
    json_object_object_add(record, key, json_object_new_string(text));
}

static void put_integer(json_object *record, const char *key, int64_t number) {
    json_object_object_add(record, key, json_object_new_int64(number));
}

static json_object *new_real(double number) {
    char text[TEXT_SIZE];
    snprintf(text, sizeof text, "%.6f", number);
    return json_object_new_double_s(number, text);
}

static void put_processor(json_object *record) {
    char line[2 * TEXT_SIZE], name[TEXT_SIZE] = "";
    FILE *file = fopen("/proc/cpuinfo", "r");
    while (file && fgets(line, sizeof line, file) &&
           sscanf(line, "model name : %127[^\n]", name) < 1)
        continue;
    if (file)
        fclose(file);
    put_text(record, "cpu_info", name);
}

static void put_setup(json_object *record, const struct trial *trial) {
    const quern_model_info *info = quern_model_describe(trial->model);
    char text[TEXT_SIZE];
    put_text(record, "build_commit", "quern " QUERN_VERSION);
    put_processor(record);
    put_text(record, "gpu_info", "");
    put_text(record, "backends", "CPU");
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
    put_integer(record, "n_gpu_layers", 0);
    put_integer(record, "n_parallel", trial->sequences);
    put_integer(record, "n_prompt", trial->prompt);
    put_integer(record, "n_gen", trial->generated);
    put_integer(record, "n_depth", trial->depth);
    strftime(text, sizeof text, "%FT%TZ", gmtime(&(time_t){time(NULL)}));
    put_text(record, "test_time", text);
}

static void put_times(json_object *record, const struct trial *trial, const double *seconds) {
    struct moments times = {0}, speeds = {0};
    json_object *time_samples = json_object_new_array(), *speed_samples = json_object_new_array();
    for (int32_t i = 0; i < trial->repetitions; i++) {
        double nanoseconds = 1e9 * seconds[i], speed = trial_timed_tokens(trial) / seconds[i];
        moments_add(&times, nanoseconds);
        moments_add(&speeds, speed);
        json_object_array_add(time_samples, json_object_new_int64((int64_t)nanoseconds));
        json_object_array_add(speed_samples, new_real(speed));
    }
    put_integer(record, "avg_ns", (int64_t)moments_mean(times).value);
    put_integer(record, "stddev_ns", (int64_t)moments_deviation(times));
    json_object_object_add(record, "avg_ts", new_real(moments_mean(speeds).value));
    json_object_object_add(record, "stddev_ts", new_real(moments_deviation(speeds)));
    json_object_object_add(record, "samples_ns", time_samples);
    json_object_object_add(record, "samples_ts", speed_samples);
}

static const char *text_of(json_object *record, const char *key) {
    return json_object_get_string(json_object_object_get(record, key));
}

static double number_of(json_object *record, const char *key) {
    return json_object_get_double(json_object_object_get(record, key));
}

static void print_markdown_header(const struct bench_table *table) {
    printf("| %-20s | %11s | %9s | backend | threads |", "model", "size", "params");
    for (const char *const *column = table->columns; *column; column++)
        printf(" %10s |", *column);
    printf(" %19s | %20s |\n", "test", "t/s");
    fputs("| -------------------- | ----------: | --------: | ------- | ------: |", stdout);
    for (const char *const *column = table->columns; *column; column++)
        fputs(" ---------: |", stdout);
    puts(" ------------------: | -------------------: |");
}

static void print_markdown(const struct bench_table *table, const struct trial *trial,
                           json_object *record) {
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
        printf(" %10s |", text_of(record, *column));

    char test[TEXT_SIZE];
    int size = trial->prompt ? snprintf(test, sizeof test, "pp%d", trial->prompt) : 0;
    if (trial->generated)
        size += snprintf(test + size, sizeof test - (size_t)size, "%stg%d", size ? "+" : "",
                         trial->generated);
    if (trial->depth)
        snprintf(test + size, sizeof test - (size_t)size, " @ d%d", trial->depth);
    printf(" %19s | %10.2f ± %7.2f |\n", test, number_of(record, "avg_ts"),
           number_of(record, "stddev_ts"));
}

static void print_quoted(const char *text) {
    putchar('"');
    for (; *text; text++)
        printf(*text == '"' ? "%c\"" : "%c", *text);
    putchar('"');
}

static void print_csv(json_object *record, bool is_header) {
    const char *separator = "";
    json_object_iter field;
    json_object_object_foreachC(record, field) {
        if (json_object_is_type(field.val, json_type_array))
            continue;
        printf("%s%s", separator, is_header ? field.key : "");
        if (!is_header)
            print_quoted(json_object_get_string(field.val));
        separator = ",";
    }
    putchar('\n');
}

bool bench_table_add(struct bench_table *table, const struct trial *trial, const double *seconds,
                     quern_error *error) {
    json_object *record = json_object_new_object();
    if (!record)
        return FAIL(error, "out of memory");
    put_setup(record, trial);
    put_times(record, trial, seconds);
    int style = JSON_C_TO_STRING_SPACED | JSON_C_TO_STRING_NOSLASHESCAPE;
    if (strcmp(table->format, "md") == 0) {
        print_markdown(table, trial, record);
    } else if (strcmp(table->format, "csv") == 0) {
        if (table->rows == 0)
            print_csv(record, true);
        print_csv(record, false);
    } else if (strcmp(table->format, "jsonl") == 0) {
        puts(json_object_to_json_string_ext(record, style));
    } else {
        printf("%s\n%s", table->rows ? "," : "[",
               json_object_to_json_string_ext(record, style | JSON_C_TO_STRING_PRETTY));
    }
    table->rows++;
    json_object_put(record);
    return strcmp(table->format, "json") == 0 ? flush_partial_line(error) : flush_results(error);
}

void bench_table_end(const struct bench_table *table) {
    if (table->rows && strcmp(table->format, "json") == 0) {
        end_partial_line();
        puts("]");
    }
}
