#include "tools/convert.h"

#include "base/c_locale.h"
#include "model/family.h"
#include "model/load/source.h"
#include "model/quantize/recipe.h"
#include "model/vision/hf/import.h"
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

static struct checkpoint *open_tower(const char *source, const struct checkpoint_options *reading,
                                     quern_error *error) {
    quern_model_options options = {.hub_file = reading->hub_file};
    quern_tokenizer *tokenizer = quern_tokenizer_open(source, &options, error);
    struct checkpoint *projector = tokenizer ? hf_open_tower(source, tokenizer, error) : NULL;
    quern_tokenizer_free(tokenizer);
    return projector;
}

bool convert_model(const char *source, const char *output, const struct convert_options *options,
                   quern_error *error) {
    struct gguf_write_options write = options->write;
    struct checkpoint_options reading = {.hub_file = options->hub_file, .reporter = write.reporter};
    bool is_adapter = options->base || is_peft_folder(source);
    struct checkpoint *checkpoint =
        is_adapter
            ? adapter_for_writing(source, options->base, options->type, write.reporter, error)
        : options->projector ? open_tower(source, &reading, error)
                             : checkpoint_open(source, &reading, error);
    if (!checkpoint)
        return false;
    write.pool = pool_new(options->threads, error);
    struct buffer path = {0};
    bool ok = write.pool && change(checkpoint, options, is_adapter, error) &&
              fill_in_type(output, recipe_describe(checkpoint), &path, error);
    if (options->keys_only)
        checkpoint->tensor_count = 0;
    ok = ok && checkpoint_write(checkpoint, path.data, &write, error);
    buffer_free(&path);
    pool_free(write.pool);
    checkpoint_free(checkpoint);
    return ok;
}
