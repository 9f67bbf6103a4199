/* Names of the form owner/repo[:QUANT]. */
#include "hub/address.h"

#include "base/memory.h"
#include "os/text.h"

#include <string.h>

/* The length of the owner, repository or tag that starts `text`; 0 if the hub would refuse it. */
static size_t word_length(const char *text) {
    size_t length = strspn(text, "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz"
                                 "0123456789_-.");
    bool valid = length <= HUB_MAX_NAME && !strchr("-.", text[0]) &&
                 !os_find_bytes(text, length, "--", 2) && !os_find_bytes(text, length, "..", 2);
    return valid ? length : 0;
}

size_t hub_repo_length(const char *source) {
    size_t owner = word_length(source);
    if (!owner || source[owner] != '/' || !word_length(source + owner + 1))
        return 0;
    size_t length = owner + 1 + word_length(source + owner + 1);
    size_t tag = source[length] == ':' ? word_length(source + length + 1) : 0;
    return source[tag ? length + 1 + tag : length] ? 0 : length;
}

static const char *skip(const char *text, const char *prefix) {
    return starts_with(text, prefix) ? text + strlen(prefix) : text;
}

/* Model pages show the name after the hub's address, and people copy both. */
const char *hub_without_address(const char *source) {
    const char *host = skip(source, "https://");
    const char *name = skip(skip(host, "hf.co/"), "huggingface.co/");
    return name == host ? source : name;
}

bool hub_is_name(const char *source) {
    source = hub_without_address(source);
    /* models/typo.gguf is a missing file, and no business of the hub's. */
    const char *extension = strrchr(source, '.');
    return hub_repo_length(source) && !(extension && !strcmp(extension, ".gguf"));
}
