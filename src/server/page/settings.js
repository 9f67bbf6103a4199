// The system prompt and the sampling settings, which all tabs share.

const fields = [...$("settings").querySelectorAll("[name]")];

function loadSettings() {
  try {
    const settings = JSON.parse(localStorage["quern-settings"] ?? "{}");
    for (const field of fields) field.value = settings[field.name] ?? "";
  } catch {
    $("settings-error").textContent = "The stored settings cannot be read.";
  }
}

function saveSettings() {
  const settings = Object.fromEntries(new FormData($("settings")));
  try {
    localStorage["quern-settings"] = JSON.stringify(settings);
    $("settings-error").textContent = "";
  } catch {
    $("settings-error").textContent = "The browser will not store these, so a reload loses them.";
  }
}

function showDefaults(defaults) {
  for (const field of fields) {
    const value = defaults[field.name];
    const isShown = typeof value === "number" && !["max_tokens", "seed"].includes(field.name);
    field.placeholder = isShown ? Number(value.toPrecision(6)) : "";
  }
}

function makeRequest(history) {
  const request = {
    messages: history.map((message) => ({
      role: message.role,
      content: contentWithImages(message),
      reasoning_content: message.reasoning || undefined,
    })),
  };
  for (const { name, value } of fields.filter((field) => field.value.trim())) {
    if (name === "system") request.messages.unshift({ role: "system", content: value });
    else request[name] = Number(value);
  }
  return request;
}

$("open-settings").onclick = () => $("settings-dialog").showModal();
$("settings").oninput = saveSettings;
window.onstorage = (event) => {
  if (event.key === "quern-settings") loadSettings();
};
loadSettings();
