#include "model/adapter/source.h"

#include "hub/hub.h"
#include "model/adapter/peft.h"
#include "model/families/registry.h"
#include "model/load/source.h"

static bool check_keys(const struct metadata *meta, const struct family *family,
                       quern_error *error) {
    const char *type = "", *kind = "", *architecture = "";
    if (!meta_get_string(meta, "general.type", &type, error) ||
        !meta_get_string(meta, "adapter.type", &kind, error) ||
        !meta_get_string(meta, "general.architecture", &architecture, error))
        return false;
    if (strcmp(type, "adapter") != 0)
        return FAIL(error, "this is no adapter: its general.type is '%.40s'", type);
    if (strcmp(kind, "lora") != 0)
        return FAIL(error, "adapter.type is '%.40s', and only 'lora' is supported", kind);
    if (meta_find(meta, "adapter.alora.invocation_tokens"))
        return FAIL(error, "adapter.alora.invocation_tokens makes this an activated LoRA (aLoRA), "
                           "which is not supported");
    return family_by_name(architecture, NULL) == family ||
           FAIL(error, "the adapter is for the architecture '%.60s', and the model's is '%s'",
                architecture, family->name);
}

/* Returns the folder or the file, for the caller to free. */
static char *fetch(const char *name, const quern_adapter_options *options, quern_error *error) {
    struct hub_request request = {.name = name,
                                  .file = options->hub_file ? options->hub_file : PEFT_CONFIG,
                                  .reporter = &options->reporter};
    char *path = hub_fetch(&request, error);
    if (!path || options->hub_file)
        return path;
    free(path);
    request.file = PEFT_WEIGHTS;
    if ((path = hub_fetch(&request, error)))
        *strrchr(path, '/') = '\0';
    return path;
}

static struct checkpoint *open_path(const char *path, const struct model_config *config,
                                    const quern_reporter *reporter, quern_error *error) {
    bool is_folder = path_is_folder(path);
    struct checkpoint *checkpoint =
        is_folder ? checkpoint_new(error) : checkpoint_open(path, NULL, error);
    if (checkpoint && (is_folder ? peft_read(checkpoint, path, config, reporter, error)
                                 : check_keys(&checkpoint->meta, config->family, error) ||
                                       FAIL_IN(error, "%s", path)))
        return checkpoint;
    checkpoint_free(checkpoint);
    return NULL;
}

struct checkpoint *adapter_checkpoint_open(const char *source, const struct model_config *config,
                                           const quern_adapter_options *options,
                                           quern_error *error) {
    if (path_exists(source) || !hub_is_name(source))
        return open_path(source, config, &options->reporter, error);
    char *path = fetch(source, options, error);
    struct checkpoint *checkpoint =
        path ? open_path(path, config, &options->reporter, error) : NULL;
    free(path);
    return checkpoint;
}
