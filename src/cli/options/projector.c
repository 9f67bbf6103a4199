#include "cli/options/groups.h"

#define LOADING(field) FIELD(quern_model_options, field)

static bool set_opposite(const struct option *option, const char *text, void *field,
                         quern_error *error) {
    bool *value = field, ok = set_bool(option, text, value, error);
    *value = !*value;
    return ok;
}

/* llama.cpp's default is -1. */
static bool set_bound(const struct option *option, const char *text, void *field,
                      quern_error *error) {
    int32_t *bound = field;
    (void)option;
    if (!set_int32(&(struct option){.min = -1}, text, bound, error))
        return false;
    *bound = *bound < 0 ? 0 : *bound;
    return true;
}

const struct option fetch_projector_options[] = {
    {OPTION("--mmproj-auto", NULL, "fetch and use the model's vision tower, if it has one"),
     FIELD_SET_BY(set_opposite, quern_model_options, no_mmproj), .initial = "on",
     .negations = "--no-mmproj --no-mmproj-auto", .variables = "MMPROJ_AUTO"},
    {0}};

const struct option projector_options[] = {
    {OPTION("-mm --mmproj", "FILE", "the GGUF file or the folder with the model's vision tower"),
     LOADING(mmproj), .variables = "MMPROJ"},
    {.group = fetch_projector_options},
    {OPTION("--image-min-tokens", "N", "enlarge an image until it has this many tokens"),
     FIELD_SET_BY(set_bound, quern_model_options, image_min_tokens),
     .variables = "IMAGE_MIN_TOKENS"},
    {OPTION("--image-max-tokens", "N", "shrink an image until it has at most this many"),
     FIELD_SET_BY(set_bound, quern_model_options, image_max_tokens),
     .variables = "IMAGE_MAX_TOKENS"},
    /* llama.cpp's options for what Quern does not do. */
    {INSTEAD("-mmu --mmproj-url", "URL", "download that file, and give it with --mmproj"),
     .variables = "MMPROJ_URL"},
    {INSTEAD("--mmproj-offload", NULL, "the vision tower runs on the CPU"),
     .negations = "--no-mmproj-offload", .variables = "MMPROJ_OFFLOAD"},
    {INSTEAD("-mmdev --mmproj-device", "DEVICE", "the vision tower runs on the CPU"),
     .initial = "none"},
    {0}};
