/* logits MODEL OUT [threads=N] [micro_batch=N] [isa=NAME] [cache=TYPE] [context=N] [quant=TYPE]
 *        [gpu_layers=N] [cpu_experts=N] [mpi=1] [split=SHARES] [lora=ADAPTER[:SCALE]]...
 *        [mmproj=FILE] [image_max_tokens=N]
 * Reads a prompt from standard input, and writes every row of logits as raw floats. Each word of
 * the prompt is a token id, or WIDTHxHEIGHT:PATH for a file of raw RGB, which stands for all of
 * that image's tokens. With images, it prints the prompt's ids. */
#include "quern_adapter.h"
#include "quern_image.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define MAX_TOKENS 8192
#define MAX_IMAGES 8

static const char *text_option(char **argv, const char *prefix) {
    for (argv += 3; *argv; argv++)
        if (strncmp(*argv, prefix, strlen(prefix)) == 0)
            return *argv + strlen(prefix);
    return NULL;
}

static int32_t number_option(char **argv, const char *prefix) {
    const char *text = text_option(argv, prefix);
    return text ? (int32_t)strtol(text, NULL, 10) : 0;
}

static bool write_logits(const char *path, const quern_context *context, size_t vocabulary) {
    FILE *out = fopen(path, "wb");
    bool ok = out != NULL;
    for (size_t row = 0; ok && quern_logits(context, row); row++)
        ok = fwrite(quern_logits(context, row), sizeof(float), vocabulary, out) == vocabulary;
    return out && fclose(out) == 0 && ok;
}

static bool add_adapters(char **argv, const quern_model *model, quern_sequence *sequence,
                         quern_error *error) {
    quern_adapter *sum = NULL;
    for (argv += 3; *argv; argv++) {
        if (strncmp(*argv, "lora=", 5) != 0)
            continue;
        char *colon = strchr(*argv, ':');
        if (colon)
            *colon = '\0';
        quern_adapter *former = sum, *next = quern_adapter_open(model, *argv + 5, NULL, error);
        const quern_scaled_adapter parts[] = {{former, 1},
                                              {next, colon ? strtof(colon + 1, NULL) : 1}};
        sum = next ? quern_adapter_combine(parts, 2, error) : NULL;
        quern_adapter_free(former);
        quern_adapter_free(next);
        if (!sum)
            return false;
    }
    bool ok = quern_sequence_set_adapter(sequence, sum, error);
    quern_adapter_free(sum);
    return ok;
}

struct prompt {
    quern_token tokens[MAX_TOKENS];
    quern_placed_image images[MAX_IMAGES];
    size_t count, image_count;
};

static quern_image *read_image(const quern_model *model, char *word, quern_error *error) {
    int32_t width = (int32_t)strtol(word, &word, 10), height = (int32_t)strtol(word + 1, &word, 10);
    size_t size = 3 * (size_t)width * (size_t)height;
    FILE *file = fopen(word + 1, "rb");
    uint8_t *rgb = malloc(size);
    quern_image *image = file && rgb && fread(rgb, size, 1, file)
                             ? quern_image_from_rgb(model, rgb, width, height, error)
                             : NULL;
    if (file)
        fclose(file);
    free(rgb);
    return image;
}

static bool read_prompt(const quern_model *model, struct prompt *prompt, quern_error *error) {
    for (char word[4096]; prompt->count < MAX_TOKENS && scanf("%4095s", word) == 1;) {
        if (!strchr(word, ':')) {
            prompt->tokens[prompt->count++] = (quern_token)strtol(word, NULL, 10);
            continue;
        }
        quern_image *image =
            prompt->image_count < MAX_IMAGES ? read_image(model, word, error) : NULL;
        if (!image)
            return false;
        prompt->images[prompt->image_count++] =
            (quern_placed_image){.image = image, .first = prompt->count};
        size_t count;
        const quern_token *tokens = quern_image_tokens(image, &count);
        for (size_t i = 0; i < count && prompt->count < MAX_TOKENS; i++)
            prompt->tokens[prompt->count++] = tokens[i];
    }
    for (size_t i = 0; prompt->image_count && i < prompt->count; i++)
        printf("%d\n", prompt->tokens[i]);
    return true;
}

static bool evaluate(char **argv, const quern_model_options *model_options,
                     const quern_context_options *context_options, quern_error *error) {
    static struct prompt prompt;
    quern_model *model = quern_model_open(argv[1], model_options, error);
    quern_context *context = model ? quern_context_new(model, context_options, error) : NULL;
    quern_sequence *sequence = context ? quern_sequence_new(context, error) : NULL;
    bool ok = sequence && add_adapters(argv, model, sequence, error) &&
              read_prompt(model, &prompt, error) &&
              quern_step_images(context,
                                &(quern_input){sequence, prompt.tokens, prompt.count, prompt.count},
                                prompt.images, prompt.image_count, error) &&
              write_logits(argv[2], context, (size_t)quern_model_describe(model)->vocabulary);
    for (size_t i = 0; i < prompt.image_count; i++)
        quern_image_free((quern_image *)prompt.images[i].image);
    quern_sequence_free(sequence);
    quern_context_free(context);
    quern_model_free(model);
    return ok;
}

int main(int argc, char **argv) {
    if (argc < 3)
        return 2;
    quern_model_options model_options = {.isa = text_option(argv, "isa="),
                                         .quant = text_option(argv, "quant="),
                                         .threads = number_option(argv, "threads="),
                                         .gpu_layers = number_option(argv, "gpu_layers="),
                                         .cpu_expert_layers = number_option(argv, "cpu_experts="),
                                         .tensor_split = text_option(argv, "split="),
                                         .mmproj = text_option(argv, "mmproj="),
                                         .image_max_tokens =
                                             number_option(argv, "image_max_tokens=")};
    quern_context_options context_options = {.context = number_option(argv, "context="),
                                             .micro_batch = number_option(argv, "micro_batch="),
                                             .key_type = text_option(argv, "cache="),
                                             .value_type = text_option(argv, "cache=")};
    quern_error error = {.message = "cannot write the logits"};
    quern_ranks *ranks = NULL;
    bool ok = !number_option(argv, "mpi=") || (ranks = quern_ranks_join(NULL, &error));
    model_options.ranks = ranks;
    ok = ok &&
         (ranks && quern_rank(ranks) ? quern_ranks_work(ranks, argv[1], &model_options, &error)
                                     : evaluate(argv, &model_options, &context_options, &error));
    if (!ok)
        fprintf(stderr, "%s\n", error.message);
    quern_ranks_free(ranks);
    return ok ? 0 : 1;
}
