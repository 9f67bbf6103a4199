#include "tools/convert.h"

#include "base/c_locale.h"
#include "model/family.h"
#include "model/load/draft_kinds.h"
#include "model/load/source.h"
#include "model/mtp/blocks.h"
#include "model/quantize/recipe.h"
#include "model/vision/config.h"
#include "model/vision/hf/import.h"
#include "model/vision/source.h"
#include "tokenizer/tokenizer.h"
#include "tools/convert_adapter.h"

#include <ctype.h>
#include <string.h>

static bool change(struct checkpoint *checkpoint, const struct convert_options *options,
                   bool is_adapter, quern_error *error) {
    struct recipe_options recipe = {.name = options->type,
                                    .converts = true,
                                    .allow_requantize = options->allow_requantize,
                                    .reporter = options->write.reporter};
    /* Even in the source's own type, some of a projector's tensors have a type of their own. */
    if (options->projector && !recipe.name &&
        is_in_list(recipe_describe(checkpoint), NAMES("F32", "F16", "BF16")))
        recipe.name = recipe_describe(checkpoint);
    return (!recipe.name || is_adapter || recipe_apply(checkpoint, &recipe, error)) &&
           (!options->name ||
            meta_set_string(&checkpoint->meta, "general.name", options->name, error));
}

static bool fill_in_type(const char *pattern, const char *type, struct buffer *path,
                         quern_error *error) {
    bool ok = buffer_append_string(path, "", error);
    for (const char *at = pattern; ok && *at; at++) {
        if (!starts_in_any_case(at, "{ftype}") && !starts_in_any_case(at, "{outtype}")) {
            ok = buffer_append(path, at, 1, error);
            continue;
        }
        ok = buffer_append_string(path, type, error);
        for (size_t i = path->size - strlen(type); ok && islower(at[1]) && i < path->size; i++)
            path->data[i] = (char)ascii_lower(path->data[i]);
        at = strchr(at, '}');
    }
    return ok;
}

/* The folder's tower; or the source itself, if that is a projector already. */
static struct checkpoint *open_tower(const struct checkpoint *text, quern_error *error) {
    if (checkpoint_is_projector(text))
        return checkpoint_keep(text);
    if (!text->projector_path) {
        error_set(error, "--mmproj converts the vision tower of a Hugging Face folder, and this "
                         "model is a GGUF file");
        return NULL;
    }
    quern_tokenizer *tokenizer = tokenizer_new(&text->meta, NULL, NULL, error);
    struct checkpoint *tower = tokenizer ? projector_open(NULL, text, tokenizer, error) : NULL;
    quern_tokenizer_free(tokenizer);
    if (!tower || vision_config_read(tower, &(struct vision_config){0}, error))
        return tower;
    checkpoint_free(tower);
    return NULL;
}

bool mention_tower(const struct checkpoint *text, const quern_reporter *reporter,
                   quern_error *error) {
    quern_error cause = {0};
    if (text->projector_path && hf_has_tower(text->projector_path, &cause))
        report_warning(reporter, "this file will hold only the text model; to read images, also "
                                 "write the vision tower, with `quern convert --mmproj`");
    return may_pass_over(&cause, error);
}

bool part_with_mtp(struct checkpoint *text, const quern_reporter *reporter, quern_error *error) {
    if (mtp_can_share_file(text))
        return true;
    report_warning(reporter, "this model's MTP head needs a file of its own; to draft with it, "
                             "also write that, with `quern convert --mtp`");
    return mtp_remove(text, error);
}

static bool choose_text_part(struct checkpoint *text, const struct convert_options *options,
                             quern_error *error) {
    const quern_reporter *reporter = options->write.reporter;
    if (options->mtp_only)
        return mtp_isolate(text, error);
    if (options->no_mtp && checkpoint_is_head(text))
        return FAIL(error,
                    "this is a next-token (MTP) head alone, so --no-mtp would leave nothing");
    return mention_tower(text, reporter, error) &&
           (options->no_mtp ? mtp_remove(text, error) : part_with_mtp(text, reporter, error));
}

static struct checkpoint *open_part(const char *source, const struct convert_options *options,
                                    quern_error *error) {
    const quern_reporter *reporter = options->write.reporter;
    struct checkpoint *text = checkpoint_open(
        source, &(struct checkpoint_options){.hub_file = options->hub_file, .reporter = reporter},
        error);
    if (!text)
        return NULL;
    struct checkpoint *part = options->projector                       ? open_tower(text, error)
                              : choose_text_part(text, options, error) ? checkpoint_keep(text)
                                                                       : NULL;
    checkpoint_free(text);
    return part;
}

/* llama.cpp, and --models-dir, know a projector or a head by the word in its name. */
static bool name_output(const struct checkpoint *checkpoint, bool is_head, const char *output,
                        struct buffer *path, quern_error *error) {
    const char *type = recipe_describe(checkpoint), *name = "model";
    if (!(is_head || checkpoint_is_projector(checkpoint)) || !path_is_folder(output))
        return fill_in_type(output, type, path, error);
    meta_get_string(&checkpoint->meta, "general.name", &name, NULL);
    path->data = mem_format(error, "%s/%s-%s-%s.gguf", output, is_head ? "mtp" : "mmproj",
                            path_name(name), type);
    return path->data &&
           (!path_exists(path->data) ||
            FAIL(error, "%.800s exists; to replace it, give it as --outfile", path->data));
}

bool convert_model(const char *source, const char *output, const struct convert_options *options,
                   quern_error *error) {
    struct gguf_write_options write = options->write;
    bool is_adapter = options->base || is_peft_folder(source);
    if (is_adapter && options->projector)
        return FAIL(error, "--mmproj converts a model's vision tower, and not a LoRA adapter");
    if (is_adapter && options->mtp_only)
        return FAIL(error, "--mtp converts a model's next-token head, and not a LoRA adapter");
    struct checkpoint *checkpoint =
        is_adapter
            ? adapter_for_writing(source, options->base, options->type, write.reporter, error)
            : open_part(source, options, error);
    if (!checkpoint)
        return false;
    write.pool = pool_new(options->threads, error);
    struct buffer path = {0};
    bool ok = write.pool && change(checkpoint, options, is_adapter, error) &&
              name_output(checkpoint, options->mtp_only, output, &path, error);
    if (options->keys_only)
        checkpoint->tensor_count = 0;
    ok = ok && checkpoint_write(checkpoint, path.data, &write, error);
    buffer_free(&path);
    pool_free(write.pool);
    checkpoint_free(checkpoint);
    return ok;
}
