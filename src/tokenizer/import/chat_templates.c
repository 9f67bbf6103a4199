/* Chat templates, which Hugging Face has kept in several places. */
#include "base/file.h"
#include "base/text_file.h"
#include "tokenizer/import/import.h"

enum { MAX_TEMPLATE_BYTES = 1 << 24 };

/* A configuration has one template, or a list of named ones. */
static const char *configured_template(json_object *config, const char *wanted) {
    json_object *list = json_member(config, "chat_template", json_type_array);
    for (size_t i = 0; list && i < json_object_array_length(list); i++) {
        json_object *entry = json_object_array_get_idx(list, i);
        const char *name = json_member_string(entry, "name");
        if (name && strcmp(name, wanted) == 0)
            return json_member_string(entry, "template");
    }
    return strcmp(wanted, "default") == 0 ? json_member_string(config, "chat_template") : NULL;
}

static bool import_template(const struct importer *importer, json_object *config, const char *name,
                            const char *file_name, const char *key) {
    struct buffer file = {0};
    char *path = mem_format(importer->error, "%s/%s", importer->folder, file_name);
    bool ok = path && (!path_exists(path) ||
                       text_file_read(path, MAX_TEMPLATE_BYTES, &file, importer->error));
    const char *text = file.size ? file.data : configured_template(config, name);
    ok = ok && (!text || meta_set_string(importer->meta, key, text, importer->error));
    free(path);
    buffer_free(&file);
    return ok;
}

bool import_chat_template(const struct importer *importer) {
    json_object *config = importer->tokenizer_config, *processor = NULL;
    if (!json_object_object_get_ex(config, "chat_template", NULL)) {
        if (!importer_read_json(importer, "chat_template.json", &processor))
            return false;
        config = processor;
    }
    bool ok =
        import_template(importer, config, "default", "chat_template.jinja",
                        "tokenizer.chat_template") &&
        import_template(importer, config, "tool_use", "additional_chat_templates/tool_use.jinja",
                        "tokenizer.chat_template.tool_use");
    json_object_put(processor);
    return ok;
}
