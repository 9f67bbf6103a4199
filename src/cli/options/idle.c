#include "cli/options/groups.h"

/* llama.cpp's programs all take these, so people give one set of flags to each of them. */
const struct option idle_options[] = {
    {IGNORED("-e --escape --no-escape --perf --no-perf --ignore-eos --no-display-prompt -bs "
             "--backend-sampling",
             NULL)},
    {IGNORED("-p --prompt -f --file -bf --binary-file -s --seed -np --parallel -n --predict "
             "--n-predict --keep --chunks",
             "VALUE"),
     .variables = "N_PARALLEL N_PREDICT"},
    {IGNORED("--temp --temperature --top-k --top-p --min-p --repeat-last-n --repeat-penalty "
             "--presence-penalty --frequency-penalty -l --logit-bias --samplers --sampler-seq "
             "--sampling-seq --typical --typical-p --top-nsigma --top-n-sigma --xtc-probability "
             "--xtc-threshold --dry-multiplier --dry-base --dry-allowed-length "
             "--dry-penalty-last-n --dry-sequence-breaker --dynatemp-range --dynatemp-exp "
             "--mirostat --mirostat-lr --mirostat-ent --adaptive-target --adaptive-decay",
             "VALUE")},
    {INSTEAD("--verbose-prompt", NULL, "'quern tokenize' lists a text's tokens")},
    {INSTEAD("--prompt-cache", "FILE", "only 'quern run' keeps a state")},
    {0}};

const struct option server_idle_options[] = {
    {IGNORED("--perf --no-perf --cache-idle-slots --no-cache-idle-slots --no-display-prompt", NULL),
     .variables = "CACHE_IDLE_SLOTS"},
    {IGNORED("--threads-http --keep -sps --slot-prompt-similarity -cpent "
             "--checkpoint-every-n-tokens --image-min-tokens --image-max-tokens --tags --chunks",
             "N"),
     .variables = "THREADS_HTTP"},
    {IGNORED("-co --color", "[on|off|auto]")},
    {INSTEAD("--verbose-prompt", NULL, "/apply-template and /tokenize show a prompt")},
    {INSTEAD("-p --prompt -f --file -sys --system-prompt", "TEXT",
             "each request brings its own prompt")},
    {INSTEAD("--reasoning-budget-message", "TEXT", "reasoning is closed with no message")},
    {0}};
