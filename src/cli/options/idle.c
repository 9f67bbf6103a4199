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
             "--mirostat --mirostat-lr --mirostat-ent --adaptive-target --adaptive-decay "
             "--grammar --grammar-file -j --json-schema -jf --json-schema-file -ctkd "
             "--cache-type-k-draft --spec-draft-type-k -ctvd --cache-type-v-draft "
             "--spec-draft-type-v",
             "VALUE")},
    {INSTEAD("--verbose-prompt", NULL, "'quern tokenize' lists a text's tokens")},
    {INSTEAD("--prompt-cache", "FILE", "only 'quern run' keeps a state")},
    {0}};

#define NO_TOOLS "the server runs no tools: its clients do"

const struct option server_idle_options[] = {
    {IGNORED("--perf --no-perf --cache-idle-slots --no-cache-idle-slots --no-display-prompt", NULL),
     .variables = "CACHE_IDLE_SLOTS"},
    {IGNORED("--threads-http -sps --slot-prompt-similarity -cpent "
             "--checkpoint-every-n-tokens --chunks",
             "N"),
     .variables = "THREADS_HTTP"},
    {IGNORED("-co --color", "[on|off|auto]")},
    {INSTEAD("--verbose-prompt", NULL, "/apply-template and /tokenize show a prompt")},
    {INSTEAD("-p --prompt -f --file", "TEXT", "each request brings its own prompt")},
    {IGNORED("-cms --checkpoint-min-step --mtmd-batch-max-tokens", "N"),
     .variables = "CHECKPOINT_MIN_SPACING_NT MTMD_BATCH_MAX_TOKENS"},
    {INSTEAD("--reuse-port", NULL, "the port is not shared"), .variables = "REUSE_PORT"},
    {INSTEAD("--ui-config --webui-config --ui-config-file --webui-config-file", "SETTINGS",
             "the chat page keeps its settings in the browser"),
     .variables = "UI_CONFIG UI_CONFIG_FILE"},
    {INSTEAD("--tools --tools-runtime --mcp-servers-config --mcp-servers-json", "VALUE", NO_TOOLS),
     .variables = "TOOLS TOOLS_RUNTIME MCP_SERVERS_CONFIG MCP_SERVERS_JSON"},
    {INSTEAD("-ag --agent --allow-unauthenticated-tools", NULL, NO_TOOLS),
     .negations = "-no-ag --no-agent", .variables = "AGENT ALLOW_UNAUTHENTICATED_TOOLS"},
    {INSTEAD("--ui-mcp-proxy --webui-mcp-proxy --ui-mcp-proxy-allow-private-urls", NULL,
             "the server forwards no requests"),
     .negations = "--no-ui-mcp-proxy --no-webui-mcp-proxy",
     .variables = "UI_MCP_PROXY UI_MCP_PROXY_ALLOW_PRIVATE_URLS"},
    {INSTEAD("--connect", NULL, "no tunnel is opened"), .variables = "CONNECT"},
    {INSTEAD("--connect-code", "CODE", "no tunnel is opened"), .variables = "CONNECT_CODE"},
    {INSTEAD("--tts-lang --tts-voice", "VALUE", "the server makes no speech")},
    {0}};
