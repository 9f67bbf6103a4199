#include "cli/ranks.h"

#include "base/memory.h"
#include "cli/terminal/report.h"
#include "os/process.h"

static struct {
    bool is_asked;
    int32_t timeout;
} mpi;

static bool set_mpi(const struct option *option, const char *text, void *field,
                    quern_error *error) {
    (void)field;
    return set_bool(option, text, &mpi.is_asked, error);
}

static bool set_timeout(const struct option *option, const char *text, void *field,
                        quern_error *error) {
    (void)field;
    return set_int32(option, text, &mpi.timeout, error);
}

const struct option rank_options[] = {
    {OPTION("--mpi", NULL, "split the model's layers over the processes that mpirun starts"),
     .set = set_mpi},
    {OPTION("--mpi-timeout", "N", "seconds of silence after which a rank is lost"),
     .set = set_timeout, .initial = "60", .min = 2},
    {0}};

bool ranks_join_if_asked(const struct command *command, char *const *arguments, quern_ranks **ranks,
                         quern_error *error) {
    struct option_parser parser;
    mute_warnings(true);
    quern_error cause = {0}; /* a mistake is left for the command's own parser to report */
    bool is_asked = parser_init(&parser, command, &cause) &&
                    parser_read(&parser, arguments, &cause) && !parser.wants_help &&
                    !parser.answer && mpi.is_asked;
    parser_free(&parser);
    const quern_ranks_options options = {.timeout = mpi.timeout, .on_loss = print_error};
    *ranks = is_asked ? quern_ranks_join(&options, error) : NULL;
    mute_warnings(*ranks && quern_rank(*ranks) != 0);
    return is_asked ? *ranks != NULL : may_pass_over(&cause, error);
}

enum status ranks_run_command(quern_ranks *ranks, const struct command *command,
                              const struct option_parser *parser, quern_error *error) {
    quern_model_options *options = NULL;
    struct text_list overrides = {0};
    const char *source = NULL; /* stays so for a command that takes a list of models */
    for (const struct parsed_option *row = parser->rows; row < parser->rows + parser->count;
         row++) {
        void *field = (char *)parser->settings + row->option.offset;
        if (row->option.set == set_mpi)
            options = field;
        else if (row->option.set == set_text && starts_with(row->option.names, "MODEL "))
            source = *(const char **)field;
        else if (row->option.set == add_text && strcmp(row->option.names, "--override-kv") == 0)
            overrides = *(struct text_list *)field;
    }
    if (options) {
        options->overrides = overrides.items;
        options->override_count = overrides.count;
    }
    if (quern_rank(ranks) != 0)
        return status_of(quern_ranks_work(ranks, source, options, error));
    /* mpirun gives its processes a terminal, even when its own output goes to a file. */
    if (!getenv("NO_COLOR"))
        os_set_variable("NO_COLOR", "1");
    if (options)
        options->ranks = ranks;
    return command->run(parser->settings, error);
}
