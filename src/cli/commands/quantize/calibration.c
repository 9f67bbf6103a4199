#include "cli/commands/quantize/calibration.h"

#include "base/c_locale.h"
#include "hub/address.h"
#include "model/quantize/recipe_rules.h"

#include <stdio.h>

#define DEFAULT_CHUNKS 64
#define DEFAULT_CHUNK_SIZE 512

static bool has_suffix(const char *path, const char *const *suffixes) {
    const char *suffix = strrchr(path_name(path), '.');
    for (; suffix && *suffixes; suffixes++)
        if (equal_in_any_case(suffix, *suffixes))
            return true;
    return false;
}

/* For a word that names no file: a flag, a type, a count of threads, or a model to download. */
static bool may_be_operand(const char *word) {
    return word[0] == '-' || equal_in_any_case(word, "COPY") || recipe_by_name(word, NULL) ||
           !word[strspn(word, "0123456789")] || hub_is_name(word) || strstr(word, "://");
}

/* The word after --calibrate may instead be IN, OUT, TYPE or another flag. */
static bool names_text(const char *word) {
    struct os_file_info info;
    if (has_suffix(word, (const char *[]){".gguf", ".safetensors", NULL}))
        return false;
    if (!os_path_info(word, &info))
        return !may_be_operand(word) ||
               has_suffix(word, (const char *[]){".txt", ".md", ".raw", ".json", ".jsonl", NULL});
    if (!info.is_regular)
        return !info.is_folder;
    /* Ollama's models have no suffix. */
    struct input_file file = {0};
    char magic[4];
    bool is_model = input_open(&file, word, NULL) && input_read(&file, 0, magic, 4, NULL) &&
                    memcmp(magic, "GGUF", 4) == 0;
    input_close(&file);
    return !is_model;
}

#define SETTING(field) FIELD(struct calibration_settings, field)

const struct option calibration_flags[] = {
    {OPTION("--calibrate", "[TEXT]",
            "fit the weights to the model's outputs on this file, or on text that it writes"),
     SETTING(text), .is_value = names_text},
    {OPTION("--save-text", "FILE", "keep the text that the model writes, to calibrate on it again"),
     SETTING(saved_text)},
    {OPTION("--size", "SIZE",
            "in place of TYPE, calibrate the best mix of this size, such as 4.2G"),
     FIELD_SET_BY(set_bytes, struct calibration_settings, size)},
    {OPTION("--bpw", "N", "the same, for so many bits a weight"), SETTING(bits), .min = 1,
     .max = 32},
    {OPTION("--chunks", "N", "how many chunks of text to calibrate on; by default 64"),
     SETTING(chunks), .min = 1, .max = 1 << 16},
    {OPTION("-c --ctx-size", "N", "the tokens in such a chunk; by default 512"),
     SETTING(chunk_size), .min = 8, .max = 1 << 15},
    {OPTION("--no-rescale", NULL,
            "calibrate without rescaling channels, so that LoRA adapters fit"),
     SETTING(keeps_scales)},
    {0}};

bool calibration_check(const struct calibration_settings *settings, quern_error *error) {
    if (settings->size && settings->bits > 0)
        return FAIL(error, "give --size or --bpw, but not both");
    if (settings->saved_text && settings->text && *settings->text)
        return FAIL(error,
                    "--save-text is for a text that the model writes, so give --calibrate no file");
    return calibrates(settings) ||
           !(settings->saved_text || settings->chunks || settings->chunk_size ||
             settings->keeps_scales) ||
           FAIL(error,
                "--save-text, --chunks, -c and --no-rescale need --calibrate, --size or --bpw");
}

bool run_calibration(const struct calibration_settings *settings,
                     struct calibration_options options, struct checkpoint *checkpoint,
                     const char *output, quern_error *error) {
    options.text_path = settings->text && *settings->text ? settings->text : NULL;
    options.saved_text_path = settings->saved_text;
    options.chunks = settings->chunks ? settings->chunks : DEFAULT_CHUNKS;
    options.chunk_size = settings->chunk_size ? settings->chunk_size : DEFAULT_CHUNK_SIZE;
    options.rescales = !settings->keeps_scales;
    options.size = settings->size;
    if (settings->bits > 0)
        options.size = 1 + (uint64_t)(settings->bits * (double)checkpoint_values(checkpoint) / 8);
    struct fidelity fidelity;
    if (!calibrate_and_write(checkpoint, output, &options, &fidelity, error))
        return false;
    if (fidelity.divergence.count == 0)
        return true;
    struct estimate divergence = moments_mean(fidelity.divergence);
    printf("On %.0f held-out tokens: KL divergence %.4g ± %.2g, same top token %.1f%%\n",
           fidelity.divergence.count, fmax(divergence.value, 0), divergence.error,
           100 * moments_mean(fidelity.same_top).value);
    return true;
}
