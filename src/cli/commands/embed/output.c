#include "cli/commands/embed/output.h"

#include <stdio.h>

/* How much the text format shows: of a row among several, of each end of a token's row, and of the
 * texts above and beside the cosines. */
enum { SHOWN_VALUES = 16, SHOWN_AT_ENDS = 3, HEADING_CHARACTERS = 6, LABEL_CHARACTERS = 10 };

static void normalize(const float *row, size_t width, int32_t power, float *out) {
    double norm = embedding_divisor(row, width, power);
    for (size_t i = 0; i < width; i++)
        out[i] = (float)(row[i] / norm);
}

static bool has_cosines(const struct embedding_output *output) {
    return (output->format == FORMAT_TEXT || output->format == FORMAT_JSON_PLUS) &&
           output->pooling != QUERN_POOLING_NONE && output->pooling != QUERN_POOLING_RANK &&
           output->input->count > 1;
}

static void print_columns(const struct embedding_output *output, const float *values,
                          size_t count) {
    for (size_t i = 0; i < count; i++)
        printf(output->normalize == NORMALIZE_INT16 ? "%6.0f " : "%9.6f ", (double)values[i]);
}

static void print_summary(const struct embedding_output *output, const float *row) {
    size_t width = output->width, end = min_size(SHOWN_AT_ENDS, width);
    printf("embedding %zu: ", output->printed);
    if (output->pooling == QUERN_POOLING_NONE) {
        print_columns(output, row, end);
        fputs(" ... ", stdout);
        print_columns(output, row + width - end, end);
    } else {
        print_columns(output, row, has_cosines(output) ? min_size(SHOWN_VALUES, width) : width);
    }
    putchar('\n');
}

static void print_scores(const struct embedding_output *output, const float *scores) {
    for (size_t label = 0; label < output->width; label++) {
        printf("rerank score %zu: %8.3f", output->printed, (double)scores[label]);
        if (output->width > 1)
            printf(" [%zu]", label);
        putchar('\n');
    }
}

static void print_values(const struct embedding_output *output, const float *row,
                         const char *separator) {
    for (size_t i = 0; i < output->width; i++)
        printf(output->normalize == NORMALIZE_INT16 ? "%s%.0f" : "%s%.7f", i ? separator : "",
               (double)row[i]);
}

static void print_row(const struct embedding_output *output, const float *row) {
    switch (output->format) {
    case FORMAT_TEXT:
        (output->pooling == QUERN_POOLING_RANK ? print_scores : print_summary)(output, row);
        break;
    case FORMAT_RAW:
        print_values(output, row, " ");
        putchar('\n');
        break;
    case FORMAT_ARRAY:
        fputs(output->printed ? ",[" : "[[", stdout);
        print_values(output, row, ",");
        putchar(']');
        break;
    case FORMAT_JSON:
    case FORMAT_JSON_PLUS:
        fputs(output->printed ? ",\n" : "{\n  \"object\": \"list\",\n  \"data\": [\n", stdout);
        printf("    {\n      \"object\": \"embedding\",\n      \"index\": %zu,\n"
               "      \"embedding\": [",
               output->printed);
        print_values(output, row, ",");
        fputs("]\n    }", stdout);
        break;
    }
}

bool embedding_output_add(struct embedding_output *output, float *rows, size_t count,
                          quern_error *error) {
    size_t width = output->width;
    if (has_cosines(output) && !mem_reserve(&output->directions, &output->capacity,
                                            output->printed + count, width * sizeof *rows, error))
        return false;
    for (float *row = rows; row < rows + count * width; row += width, output->printed++) {
        if (has_cosines(output))
            normalize(row, width, 2, output->directions + output->printed * width);
        normalize(row, width, output->normalize, row);
        print_row(output, row);
    }
    return true;
}

/* Written in lanes to be vectorised. */
static double cosine(const struct embedding_output *output, size_t first, size_t second) {
    enum { LANES = 16 };
    size_t width = output->width, i = 0;
    const float *a = output->directions + first * width, *b = output->directions + second * width;
    float sums[LANES] = {0}, sum = 0;
    for (; i + LANES <= width; i += LANES)
        for (size_t lane = 0; lane < LANES; lane++)
            sums[lane] += a[i + lane] * b[i + lane];
    for (; i < width; i++)
        sum += a[i] * b[i];
    for (size_t lane = 0; lane < LANES; lane++)
        sum += sums[lane];
    return sum;
}

/* A text's first characters, whole and on one line, with spaces before them up to `width`. */
static void print_start(struct slice text, int max, int width) {
    size_t size = 0;
    int characters = 0;
    for (; size < text.size && text.data[size] != '\n' && characters < max; characters++)
        size += character_at(text, size).size;
    printf("%*s%.*s", width > characters ? width - characters : 0, "", (int)size, text.data);
}

static void print_cosine_table(const struct embedding_output *output) {
    fputs("\ncosine similarity matrix:\n\n", stdout);
    for (size_t i = 0; i < output->printed; i++) {
        print_start(output->input->sources[i], HEADING_CHARACTERS, HEADING_CHARACTERS);
        putchar(' ');
    }
    putchar('\n');
    for (size_t i = 0; i < output->printed; i++) {
        for (size_t j = 0; j < output->printed; j++)
            printf("%6.2f ", cosine(output, i, j));
        print_start(output->input->sources[i], LABEL_CHARACTERS, 0);
        putchar('\n');
    }
}

static void print_cosine_field(const struct embedding_output *output) {
    fputs(",\n  \"cosineSimilarity\": [", stdout);
    for (size_t i = 0; i < output->printed; i++) {
        fputs(i ? ",\n    [" : "\n    [", stdout);
        for (size_t j = 0; j < output->printed; j++)
            printf("%s%6.2f", j ? ", " : "", cosine(output, i, j));
        fputs(" ]", stdout);
    }
    fputs("\n  ]", stdout);
}

void embedding_output_finish(const struct embedding_output *output) {
    if (output->format == FORMAT_ARRAY) {
        puts("]");
    } else if (output->format == FORMAT_JSON || output->format == FORMAT_JSON_PLUS) {
        fputs("\n  ]", stdout);
        if (has_cosines(output))
            print_cosine_field(output);
        puts("\n}");
    } else if (has_cosines(output)) {
        print_cosine_table(output);
    }
}
