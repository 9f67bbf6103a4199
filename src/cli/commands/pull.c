#include "cli/options/groups.h"

#include "hub/hub.h"

#include <stdio.h>

static const struct option options[] = {
    {.group = source_options},
    {GROUP(fetch_projector_options, struct source_settings, options)},
    {OPTION("--mtp", NULL, "fetch the model's MTP head, if that is in a file of its own"),
     FIELD(struct source_settings, options.use_mtp), .initial = "on", .negations = "--no-mtp"},
    {0}};

static enum status run(void *argument, quern_error *error) {
    const struct source_settings *settings = argument;
    unsigned sidecars = (settings->options.no_mmproj ? 0 : HUB_MMPROJ) |
                        (settings->options.use_mtp ? HUB_MISSING_MTP : 0);
    struct hub_request request = {.name = settings->source,
                                  .file = settings->options.hub_file,
                                  .sidecars = sidecars,
                                  .reporter = &terminal_reporter};
    char *path = hub_fetch(&request, error);
    if (!path)
        return STATUS_FAILED;
    puts(path);
    free(path);
    return STATUS_OK;
}

const struct command pull_command = {
    .name = "pull",
    .aliases = "download",
    .summary = "fetch a model into the Hugging Face cache, and print its path",
    .options = options,
    .settings_size = sizeof(struct source_settings),
    .run = run};
