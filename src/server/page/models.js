// The model picker. Picking loads nothing: the server loads a model when a message names it.

let models = []; // those that can chat, as {id, state, sees}
let wantedModel = "";
let describedModel = ""; // whose defaults the settings show
let modelsTimer;

const findModel = (name) => models.find(({ id }) => id === name);
const pickedModel = () => findModel($("model").value);
const isReady = ({ state }) => state === "loaded";

// The options are left alone unless they changed, since the list may be open.
function showOptions(options) {
  const shown = $("model").options;
  const isSame = (option, index) => option.isEqualNode(shown[index]);
  if (options.length !== shown.length || !options.every(isSame))
    $("model").replaceChildren(...options);
}

function showModels() {
  const picked = findModel(wantedModel) ?? pickedModel() ?? models.find(isReady) ?? models[0];
  const usual = models.length > 1 ? "unloaded" : "loaded";
  const label = ({ id, state }) => (state === usual ? id : `${id} (${state})`);
  if (!picked) return;
  showOptions(models.map((model) => new Option(label(model), model.id)));
  $("model").value = picked.id;
  describeModel(picked);
  showImageError();
}

// Only a loaded model has defaults to show.
async function describeModel(model) {
  if (describedModel === model.id) return;
  describedModel = "";
  showDefaults({});
  if (!isReady(model)) return;
  const query = new URLSearchParams({ model: model.id, autoload: false });
  const props = await get(`props?${query}`).catch(() => null);
  if (!props || pickedModel()?.id !== model.id) return;
  describedModel = model.id;
  showDefaults(props.default_generation_settings.params);
}

function wantModel(name) {
  wantedModel = name;
  showModels();
}

function refreshModelsIn(milliseconds) {
  clearTimeout(modelsTimer);
  modelsTimer = setTimeout(() => refreshModels().catch(() => {}), milliseconds);
}

// Goes on asking for as long as the server, or any model, is on its way.
async function refreshModels() {
  const list = await get("models").catch((error) => {
    if (error instanceof UnavailableError) {
      if (!models.length) showOptions([new Option(`${error.message}…`, "")]);
      refreshModelsIn(1000);
    }
    throw error;
  });
  models = list.data
    .filter((model) => model.can_chat !== false)
    .map(({ id, status, architecture }) => ({
      id,
      state: status.value,
      sees: architecture?.input_modalities.includes("image"),
    }));
  if (!models.length) showOptions([new Option("no model to chat with", "")]);
  if (models.some(({ state }) => ["loading", "downloading"].includes(state))) refreshModelsIn(1000);
  showModels();
}

$("model").onchange = () => {
  wantModel($("model").value);
  try {
    localStorage["quern-model"] = wantedModel;
  } catch {} // a new tab then starts with a model that is loaded
};
$("model").onfocus = window.onfocus = () => refreshModelsIn(0);
try {
  wantedModel = localStorage["quern-model"] ?? "";
} catch {} // the conversations report a storage that is turned off
