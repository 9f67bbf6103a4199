/* The variables that Hugging Face's own tools read, and the paths that they give. */
#include "hub/repo.h"

bool hub_format_path(char path[OS_PATH_SIZE], quern_error *error, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    int length = vsnprintf(path, OS_PATH_SIZE, format, arguments);
    va_end(arguments);
    return length < OS_PATH_SIZE || FAIL(error, "the path %.200s... is too long", path);
}

const char *hub_setting(const char *variable) {
    const char *value = getenv(variable);
    return value && *value ? value : NULL;
}

bool hub_home_path(const char *variable, const char *name, char path[OS_PATH_SIZE],
                   quern_error *error) {
    const char *root = hub_setting(variable), *between = "/";
    if (root) {
        between = name = "";
    } else if (!(root = hub_setting("HF_HOME"))) {
        root = hub_setting("XDG_CACHE_HOME") ? hub_setting("XDG_CACHE_HOME") : "~/.cache";
        between = "/huggingface/";
    }
    bool in_home = !strncmp(root, "~/", 2);
    const char *home = in_home ? hub_setting("HOME") : "";
    if (!home)
        return FAIL(error, "neither HOME nor HF_HOME says where the cache is");
    return hub_format_path(path, error, "%s%s%s%s", home, root + in_home, between, name);
}

bool hub_cache_root(char path[OS_PATH_SIZE], quern_error *error) {
    const char *variable = hub_setting("LLAMA_CACHE")    ? "LLAMA_CACHE"
                           : hub_setting("HF_HUB_CACHE") ? "HF_HUB_CACHE"
                                                         : "HUGGINGFACE_HUB_CACHE";
    return hub_home_path(variable, "hub", path, error);
}
