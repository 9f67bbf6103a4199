#include "catalog/entry.h"

#include "base/c_locale.h"
#include "base/file.h"
#include "catalog/ollama/names.h"
#include "hub/address.h"

struct catalog_entry *catalog_add(struct catalog *catalog, const char *name, const char *source,
                                  enum model_origin origin, quern_error *error) {
    struct catalog_entry entry = {.origin = origin};
    if ((entry.name = mem_format(error, "%s", name)) &&
        (entry.source = mem_format(error, "%s", source)) &&
        mem_reserve(&catalog->entries, &catalog->capacity, catalog->count + 1, sizeof entry,
                    error)) {
        catalog->entries[catalog->count] = entry;
        return &catalog->entries[catalog->count++];
    }
    catalog_entry_free(&entry);
    return NULL;
}

bool catalog_entry_set(struct catalog_entry *entry, const char *key, const char *value,
                       quern_error *error) {
    if (!mem_reserve(&entry->settings, &entry->setting_capacity, entry->setting_count + 1,
                     sizeof *entry->settings, error))
        return false;
    struct model_setting *setting = &entry->settings[entry->setting_count++];
    *setting = (struct model_setting){mem_format(error, "%s", key), mem_format(error, "%s", value)};
    return setting->key && setting->value;
}

bool catalog_entry_set_sidecars(struct catalog_entry *entry, const char *mmproj, const char *mtp,
                                quern_error *error) {
    return (!mmproj || (entry->mmproj = mem_format(error, "%s", mmproj))) &&
           (!mtp || (entry->mtp = mem_format(error, "%s", mtp)));
}

void catalog_entry_free(struct catalog_entry *entry) {
    for (size_t i = 0; i < entry->setting_count; i++) {
        free(entry->settings[i].key);
        free(entry->settings[i].value);
    }
    free(entry->settings);
    free(entry->name);
    free(entry->aliases);
    free(entry->tags);
    free(entry->source);
    free(entry->mmproj);
    free(entry->mtp);
    free(entry->family);
    free(entry->size_label);
    free(entry->file_type);
    free(entry->refusal);
}

void catalog_free(struct catalog *catalog) {
    for (size_t i = 0; i < catalog->count; i++)
        catalog_entry_free(&catalog->entries[i]);
    free(catalog->entries);
}

static bool has_alias(const struct catalog_entry *entry, const char *name) {
    for (const char *alias = entry->aliases; alias && *alias; alias += *alias == ',') {
        size_t length = strcspn(alias, ",");
        if (length == strlen(name) && starts_in_any_case(alias, name))
            return true;
        alias += length;
    }
    return false;
}

/* Where the tag starts, at its colon, or else the name's end. */
static const char *tag_of(const char *name) {
    const char *colon = strrchr(name, ':');
    return colon && !strchr(colon, '/') ? colon : name + strlen(name);
}

static bool is_usual_tag(const char *tag) {
    return !*tag || equal_in_any_case(tag, ":latest");
}

bool catalog_entry_answers_to(const struct catalog_entry *entry, const char *name) {
    if (has_alias(entry, name))
        return true;
    if (entry->origin == ORIGIN_OLLAMA)
        name = ollama_short_name(name);
    const char *own = hub_without_address(entry->name), *own_tag = tag_of(own);
    const char *asked = hub_without_address(name), *tag = tag_of(asked);
    if (own_tag - own != tag - asked)
        return false;
    for (size_t i = 0; own + i < own_tag; i++)
        if (ascii_lower(own[i]) != ascii_lower(asked[i]))
            return false;
    if (is_usual_tag(tag))
        return entry->is_default || is_usual_tag(own_tag);
    if (equal_in_any_case(tag, own_tag))
        return true;
    /* :UD-Q4_K_XL is listed by its last word, as :Q4_K_XL. */
    size_t size = strlen(tag), own_size = strlen(own_tag);
    return entry->is_from_hub && own_size && size > own_size &&
           strchr("-.", tag[size - own_size]) &&
           equal_in_any_case(tag + size - own_size + 1, own_tag + 1) &&
           contains_in_any_case(path_name(entry->source), tag + 1);
}

struct catalog_entry *catalog_find_exact(const struct catalog *catalog, const char *name) {
    for (size_t i = 0; i < catalog->count; i++)
        if (!strcmp(catalog->entries[i].name, name))
            return &catalog->entries[i];
    return NULL;
}

struct catalog_entry *catalog_find(const struct catalog *catalog, const char *name) {
    struct catalog_entry *found = catalog_find_exact(catalog, name);
    for (size_t i = 0; !found && i < catalog->count; i++)
        if (catalog_entry_answers_to(&catalog->entries[i], name))
            found = &catalog->entries[i];
    return found;
}

bool catalog_entry_is_removable(const struct catalog_entry *entry, const char *name,
                                quern_error *error) {
    if (entry->origin == ORIGIN_OLLAMA)
        return FAIL(error, "%.300s is Ollama's model, which only `ollama rm` removes", entry->name);
    if (entry->origin != ORIGIN_CACHE)
        return FAIL(error, "%.300s is not removable: it comes from %s, not from the cache",
                    entry->name,
                    entry->origin == ORIGIN_PRESET   ? "--models-preset"
                    : entry->origin == ORIGIN_FOLDER ? "--models-dir"
                                                     : "the command line");
    return !is_usual_tag(tag_of(name)) || is_usual_tag(tag_of(entry->name)) ||
           FAIL(error, "%.300s is not found in the cache; name a quantization, as in %.300s", name,
                entry->name);
}

bool catalog_entry_can_spare(const struct catalog_entry *entry, const char *path,
                             quern_error *error) {
    if (entry->origin == ORIGIN_CACHE)
        return true;
    bool needs = paths_are_same_file(entry->source, path);
    for (size_t i = 0; i < entry->setting_count; i++)
        needs |= !strcmp(entry->settings[i].key, DRAFT_MODEL_KEY) &&
                 paths_are_same_file(entry->settings[i].value, path);
    return !needs || FAIL(error, "the model %.300s needs its files", entry->name);
}

const char *catalog_origin_name(enum model_origin origin) {
    static const char *const names[] = {[ORIGIN_CACHE] = "cache",
                                        [ORIGIN_FOLDER] = "models_dir",
                                        [ORIGIN_PRESET] = "preset",
                                        [ORIGIN_OLLAMA] = "ollama",
                                        [ORIGIN_GIVEN] = "argument"};
    return names[origin];
}
