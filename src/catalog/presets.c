#include "catalog/presets.h"

#include "base/c_locale.h"
#include "base/file.h"
#include "catalog/ini.h"
#include "hub/hub.h"
#include "os/text.h"

#define GLOBAL_SECTION "*"

/* The keys that the catalog itself reads. All others are options of `quern serve`. */
enum preset_key {
    KEY_MODEL,
    KEY_REPO,
    KEY_FILE,
    KEY_DRAFT_MODEL,
    KEY_DRAFT_REPO,
    KEY_ALIAS,
    KEY_TAGS,
    KEY_LOADS_AT_START,
    KEY_HIDES_CACHED,
    KEY_UNUSED,
    KEY_OPTION
};

static enum preset_key key_of(const char *word) {
    static const char *const spellings[KEY_OPTION][7] = {
        [KEY_MODEL] = {"model", "m", "LLAMA_ARG_MODEL"},
        [KEY_REPO] = {"hf-repo", "hf", "hfr", "LLAMA_ARG_HF_REPO"},
        [KEY_FILE] = {"hf-file", "hff", "LLAMA_ARG_HF_FILE"},
        [KEY_DRAFT_MODEL] = {"spec-draft-model", "model-draft", "md", "LLAMA_ARG_SPEC_DRAFT_MODEL",
                             "LLAMA_ARG_MODEL_DRAFT"},
        [KEY_DRAFT_REPO] = {"spec-draft-hf", "hf-repo-draft", "hfd", "hfrd",
                            "LLAMA_ARG_SPEC_DRAFT_HF_REPO", "LLAMA_ARG_HFD_REPO"},
        [KEY_ALIAS] = {"alias", "a", "LLAMA_ARG_ALIAS"},
        [KEY_TAGS] = {"tags", "LLAMA_ARG_TAGS"},
        [KEY_LOADS_AT_START] = {"load-on-startup"},
        [KEY_HIDES_CACHED] = {"dedup-cache-models"},
        /* The second is how long llama.cpp waits for a model's process, and Quern has none. */
        [KEY_UNUSED] = {"version", "stop-timeout"}};
    enum preset_key key = 0;
    while (key < KEY_OPTION && !is_in_list(word, spellings[key]))
        key++;
    return key;
}

struct presets {
    struct catalog *catalog;
    const struct catalog_options *options;
    const struct ini_section *global; /* NULL if there is none, as may be any section below */
    quern_error *error;
};

/* The last that the section gives, or NULL. */
static const char *value_in(const struct ini_section *section, enum preset_key key) {
    const char *value = NULL;
    for (size_t i = 0; section && i < section->count; i++)
        if (key_of(section->pairs[i].key) == key)
            value = section->pairs[i].value;
    return value;
}

static const char *unless_empty(const char *value) {
    return value && *value ? value : NULL;
}

static bool names_model(const struct ini_section *section) {
    return unless_empty(value_in(section, KEY_REPO)) || unless_empty(value_in(section, KEY_MODEL));
}

/* An empty value takes back that of [*]. */
static const char *value_of(const struct presets *presets, const struct ini_section *section,
                            enum preset_key key) {
    const char *value = value_in(section, key);
    return unless_empty(value ? value : value_in(presets->global, key));
}

static bool read_flag(const struct presets *presets, const struct ini_section *section,
                      enum preset_key key, bool *flag) {
    static const char *const words[] = {"false", "true",     "0",       "1",  "off",
                                        "on",    "disabled", "enabled", "no", "yes"};
    const char *value = value_of(presets, section, key);
    for (size_t i = 0; i < COUNT_OF(words); i++) {
        *flag = i % 2;
        if (!value || equal_in_any_case(value, words[i]))
            return true;
    }
    return FAIL(presets->error, "%s must be true or false, not '%.100s'",
                key == KEY_LOADS_AT_START ? "load-on-startup" : "dedup-cache-models", value);
}

/* Copies a list without the blanks around its commas. */
static bool read_list(const char *list, char **copy, quern_error *error) {
    if (!list || !(*copy = mem_alloc(strlen(list) + 1, 1, error)))
        return !list;
    for (char *end = *copy; *(list += strspn(list, ", \t"));) {
        size_t size = strcspn(list, ",");
        while (list[size - 1] == ' ' || list[size - 1] == '\t')
            size--;
        if (end > *copy)
            *end++ = ',';
        end = (char *)memcpy(end, list, size) + size;
        list += size;
    }
    return true;
}

/* Gives the path of a model or of its draft model, so that loading it never asks the hub. Only one
 * that is not in the cache keeps its name there. */
static char *locate(const struct presets *presets, struct catalog_entry *entry, const char *repo,
                    const char *model, const char *file) {
    quern_error *error = presets->error, cause = {0};
    if (!repo && (!hub_is_name(model) || path_exists(model)))
        return mem_format(error, "%s%s", hub_is_name(model) ? "./" : "", model);
    repo = repo ? repo : model;
    char *path = hub_find_cached(repo, file, &cause);
    if (path || !may_pass_over(&cause, error))
        return path;
    if (!presets->options->allows_downloads && !entry->refusal &&
        !(entry->refusal = mem_format(
              error, "%s; get it with `quern pull`, or start the server with --allow-downloads",
              cause.message)))
        return NULL;
    return mem_format(error, "%s", repo);
}

static const struct catalog_entry *find_cached(const struct catalog *catalog, const char *path) {
    for (size_t i = 0; i < catalog->count; i++)
        if (catalog->entries[i].origin == ORIGIN_CACHE && !strcmp(catalog->entries[i].source, path))
            return &catalog->entries[i];
    return NULL;
}

static void hide_cached(struct catalog *catalog, const char *path) {
    const struct catalog_entry *cached = find_cached(catalog, path);
    if (cached)
        catalog->entries[cached - catalog->entries].is_hidden = true;
}

/* What the entry said of the model that it had before goes with that model. */
static bool set_source(const struct presets *presets, struct catalog_entry *entry,
                       const struct ini_section *section) {
    const struct ini_section *giver = names_model(section) ? section : presets->global;
    const char *repo = unless_empty(value_in(giver, KEY_REPO)), *model = value_in(giver, KEY_MODEL);
    const char *file = value_of(presets, section, KEY_FILE);
    struct catalog_entry fresh = {.origin = ORIGIN_PRESET, .is_from_hub = repo != NULL};
    bool ok = (fresh.name = mem_format(presets->error, "%s", entry->name)) &&
              (fresh.source = locate(presets, &fresh, repo, model, file));
    const struct catalog_entry *cached = ok ? find_cached(presets->catalog, fresh.source) : NULL;
    struct os_file_info info;
    if (cached) {
        fresh.bytes = cached->bytes;
        fresh.modified = cached->modified;
        fresh.sidecars = cached->sidecars;
        fresh.is_default = cached == entry && entry->is_default;
        ok = catalog_entry_set_sidecars(&fresh, cached->mmproj, cached->mtp, presets->error);
    } else if (ok && os_path_info(fresh.source, &info)) {
        fresh.bytes = info.is_regular ? info.size : 0;
        fresh.modified = info.modified;
    } else if (ok && !hub_is_name(fresh.source)) {
        report_warning(&presets->options->reporter, "%s: [%s]: cannot find %s",
                       presets->options->preset, section->name, fresh.source);
    } else if (ok && file) {
        ok = catalog_entry_set(&fresh, "hf-file", file, presets->error);
    }
    catalog_entry_free(ok ? entry : &fresh);
    if (ok)
        *entry = fresh;
    return ok;
}

/* With a repository, llama.cpp takes the other key for a file in it. */
static bool set_draft(const struct presets *presets, struct catalog_entry *entry,
                      const struct ini_section *section, bool hides_cached) {
    const char *repo = value_of(presets, section, KEY_DRAFT_REPO);
    const char *model = value_of(presets, section, KEY_DRAFT_MODEL);
    if (!repo && !model)
        return true;
    char *path = locate(presets, entry, repo, model, repo ? model : NULL);
    bool ok = path && catalog_entry_set(entry, DRAFT_MODEL_KEY, path, presets->error);
    if (ok && hides_cached)
        hide_cached(presets->catalog, path);
    free(path);
    return ok;
}

static bool add_options(struct catalog_entry *entry, const struct ini_section *section,
                        const struct ini_section *overriding, quern_error *error) {
    for (size_t i = 0; section && i < section->count; i++) {
        const struct ini_pair *pair = &section->pairs[i];
        bool is_kept = key_of(pair->key) == KEY_OPTION;
        for (size_t j = 0; is_kept && overriding && j < overriding->count; j++)
            is_kept = strcmp(overriding->pairs[j].key, pair->key) != 0;
        if (is_kept && !catalog_entry_set(entry, pair->key, pair->value, error))
            return false;
    }
    return true;
}

static bool apply_settings(const struct presets *presets, struct catalog_entry *entry,
                           const struct ini_section *section) {
    quern_error *error = presets->error;
    bool hides_cached;
    if (!read_flag(presets, section, KEY_LOADS_AT_START, &entry->loads_at_start) ||
        !read_flag(presets, section, KEY_HIDES_CACHED, &hides_cached))
        return false;
    if (section && hides_cached)
        hide_cached(presets->catalog, entry->source);
    return read_list(value_in(section, KEY_ALIAS), &entry->aliases, error) &&
           read_list(value_of(presets, section, KEY_TAGS), &entry->tags, error) &&
           add_options(entry, presets->global, section, error) &&
           add_options(entry, section, NULL, error) &&
           set_draft(presets, entry, section, section && hides_cached);
}

/* A section that names its own model is not taken for one with a similar name, unless both are
 * spellings of one repository's quantization. */
static bool apply_section(const struct presets *presets, const struct ini_section *section,
                          const struct ini_section **applied) {
    struct catalog *catalog = presets->catalog;
    struct catalog_entry *entry = names_model(section) && !strchr(section->name, ':')
                                      ? catalog_find_exact(catalog, section->name)
                                      : catalog_find(catalog, section->name);
    if (!entry && !names_model(section) && !names_model(presets->global)) {
        if (section->count > (value_in(section, KEY_UNUSED) != NULL))
            report_warning(&presets->options->reporter,
                           "%s: [%s] is left out: there is no such model, and it has no model or "
                           "hf-repo key",
                           presets->options->preset, section->name);
        return true;
    }
    if (!entry && !strcmp(section->name, "default") && !names_model(section))
        return true;
    bool is_new = !entry;
    if (is_new && !(entry = catalog_add(catalog, section->name, "", ORIGIN_PRESET, presets->error)))
        return false;
    const struct ini_section **earlier = &applied[entry - catalog->entries];
    if (*earlier)
        return FAIL(presets->error, "it is for the same model as [%.200s]", (*earlier)->name);
    *earlier = section;
    if ((is_new || names_model(section)) && !set_source(presets, entry, section))
        return false;
    entry->origin = ORIGIN_PRESET;
    return true;
}

/* These reach the machine with no slash: by a list of files, a new folder, or the hub's token. */
static bool is_operators_key(const char *key) {
    static const char *const patterns[] = {"*lora", "*lora?scaled", "*cache?dir", "*hf?token",
                                           "hft"};
    for (size_t i = 0; i < COUNT_OF(patterns); i++)
        if (os_matches(patterns[i], key))
            return true;
    return false;
}

/* JSON and hub names are the only values that need a slash. */
static bool names_no_local_file(const struct ini_section *section, quern_error *error) {
    for (const struct ini_pair *pair = section->pairs; pair < section->pairs + section->count;
         pair++) {
        enum preset_key key = key_of(pair->key);
        bool may_have_slash =
            *pair->value == '{' || key == KEY_FILE ||
            ((key == KEY_REPO || key == KEY_DRAFT_REPO) && hub_is_name(pair->value));
        if ((!may_have_slash && strchr(pair->value, '/')) || path_exists(pair->value) ||
            is_operators_key(pair->key))
            return FAIL(error,
                        "[%.200s]: %.100s names a path or a token, which a preset from the hub "
                        "may not; if you trust it, give the file as --models-preset",
                        section->name, pair->key);
    }
    return true;
}

static bool apply_sections(struct presets *presets, const struct ini *ini) {
    struct catalog *catalog = presets->catalog;
    for (size_t i = 0; i < ini->count; i++) {
        if (!strcmp(ini->sections[i].name, GLOBAL_SECTION))
            presets->global = &ini->sections[i];
        if (presets->options->preset_is_from_hub &&
            !names_no_local_file(&ini->sections[i], presets->error))
            return false;
    }
    /* The section of each entry. */
    const struct ini_section **applied = (const struct ini_section **)mem_alloc(
        catalog->count + ini->count, sizeof(const struct ini_section *), presets->error);
    bool ok = applied != NULL;
    for (size_t i = 0; ok && i < ini->count; i++)
        ok = &ini->sections[i] == presets->global ||
             apply_section(presets, &ini->sections[i], applied) ||
             FAIL_IN(presets->error, "[%.200s]", ini->sections[i].name);
    for (size_t i = 0; ok && i < catalog->count; i++)
        ok = apply_settings(presets, &catalog->entries[i], applied[i]) ||
             FAIL_IN(presets->error, "[%.200s]", applied[i] ? applied[i]->name : GLOBAL_SECTION);
    free((void *)applied);
    return ok;
}

bool presets_apply(struct catalog *catalog, const struct catalog_options *options,
                   quern_error *error) {
    struct ini ini = {0};
    struct presets presets = {.catalog = catalog, .options = options, .error = error};
    bool ok = ini_read(&ini, options->preset, &options->reporter, error) &&
              (apply_sections(&presets, &ini) || FAIL_IN(error, "%.600s", options->preset));
    ini_free(&ini);
    return ok;
}

/* The hub is asked only about a repository that has no model in the cache. */
bool presets_fetch(const char *source, const quern_reporter *reporter, char **path,
                   quern_error *error) {
    quern_error cause = {0};
    *path = NULL;
    if (!hub_is_name(source) || strchr(hub_without_address(source), ':') || path_exists(source))
        return true;
    char *model = hub_find_cached(source, NULL, &cause);
    if (!model && !cause.out_of_memory)
        *path = hub_fetch(
            &(struct hub_request){.name = source, .file = "preset.ini", .reporter = reporter},
            &cause);
    free(model);
    return *path || may_pass_over(&cause, error);
}
