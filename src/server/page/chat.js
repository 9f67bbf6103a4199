// What the controls do, and what the tab keeps.

const SAVE_INTERVAL_MS = 2000; // while a reply streams

// By id: the conversation on show, and any that is still being written or is not yet saved.
const held = new Map();
let current;
let summaries = [];

function hold(conversation) {
  held.set(conversation.record.id, conversation);
  return conversation;
}

async function load(id) {
  const record = held.has(id) || (await readRecord(id));
  return held.get(id) ?? (record && hold(new Conversation(record)));
}

const refusedSave = () => [...held.values()].find(({ saveError }) => saveError)?.saveError;

function describeRefusedSave() {
  const error = refusedSave();
  if (!error) return "";
  const problem =
    error.name === "QuotaExceededError"
      ? "The browser's storage is full. Delete a conversation to make room."
      : `The browser will not store conversations: ${error.message}`;
  return `${problem} What is marked “not saved” is kept only in this tab.`;
}

function listEntries() {
  const records = [...held.values()].map(({ record }) => record).filter(({ title }) => title);
  return [...summaries.filter(({ id }) => !held.has(id)), ...records]
    .sort((a, b) => b.usedAt - a.usedAt)
    .map(({ id, title }) => {
      const { saveError, writing, error } = held.get(id) ?? {};
      const state = saveError ? "not saved" : writing ? "writing…" : error ? "failed" : "";
      return { id, title, state, isCurrent: id === current.record.id };
    });
}

function show() {
  const hadFocus = document.activeElement.matches("#send, #stop");
  showLog(current, logActions);
  showList(listEntries(), listActions);
  showAlert("error", current.error && `Error: ${current.error}`);
  showAlert("storage-error", describeRefusedSave());
  $("send").hidden = Boolean(current.writing);
  $("stop").hidden = !current.writing;
  if (hadFocus) $(current.writing ? "stop" : "send").focus();
}

function fitDraft() {
  following(() => fitToText($("draft")));
}

// The key is kept only here. So is what the database has not taken yet, since a page that is
// closing cannot wait for the database.
function saveTab() {
  const tab = { key: apiKey, draft: $("draft").value, current: current.record.id };
  const unsaved = [...held.values()].filter(({ isSaved }) => !isSaved).map(({ record }) => record);
  for (const attempt of [{ ...tab, unsaved, draftImages }, { ...tab, unsaved }, tab]) {
    try {
      sessionStorage["quern-chat"] = JSON.stringify(attempt);
      return;
    } catch {} // `onbeforeunload` asks before anything unsaved is lost
  }
}

// Saves every change, including those that the database refused before.
async function saveAll() {
  await Promise.all([...held.values()].map((conversation) => conversation.save()));
  summaries = await readSummaries().catch(() => summaries);
  for (const [id, conversation] of held) {
    const { isSaved, writing, error } = conversation;
    const isListed = summaries.some((summary) => summary.id === id) || !conversation.record.title;
    if (conversation !== current && isSaved && isListed && !writing && !error) held.delete(id);
  }
  saveTab();
  following(show);
}

function switchTo(conversation) {
  if (current) current.error = "";
  current = hold(conversation);
  const { model } = current.path().findLast(({ model }) => model) ?? {};
  if (model) wantModel(model);
  show();
  scrollToEnd();
}

function report(error, conversation = current) {
  if (error instanceof KeyError) {
    $("key-error").textContent = apiKey && "The server refused that key.";
    $("key-dialog").showModal();
    $("key").select();
  } else {
    conversation.error = error.message;
    following(show);
  }
}

// Until the server's own figures come at the end, each piece of text counts as a token.
async function receive(chunks, conversation, reply) {
  let pieces = 0;
  let start, frame, isCut;
  let savedAt = performance.now();
  for await (const { choices, timings } of chunks) {
    const content = choices[0]?.delta?.content ?? "";
    const reasoning = choices[0]?.delta?.reasoning_content ?? "";
    let { note } = reply;
    isCut ||= choices[0]?.finish_reason === "length";
    if (timings) {
      const { predicted_n: count, predicted_per_second: speed } = timings;
      note = count === 1 ? "1 token" : `${count} tokens · ${speed.toFixed(1)} tokens/s`;
      if (isCut) note += " · cut short by the token limit or the context size";
    } else if (content || reasoning) {
      start ??= performance.now();
      const seconds = (performance.now() - start) / 1000;
      if (seconds > 0.5) note = `about ${(pieces / seconds).toFixed(1)} tokens/s`;
      pieces++;
    }
    conversation.change(reply, {
      content: reply.content + content,
      reasoning: reply.reasoning + reasoning,
      note,
    });
    if (performance.now() - savedAt > SAVE_INTERVAL_MS) {
      savedAt = performance.now();
      saveAll();
    }
    frame ??= requestAnimationFrame(() => {
      frame = null;
      following(() => viewOf(reply)?.update());
    });
  }
}

// Adds a reply to the message of that id, beside any that it has. It goes on if the user turns to
// another conversation. `onSilence` is called if no text came of it.
async function answer(id, onSilence = () => {}) {
  const conversation = current;
  const { leaf } = conversation.record;
  const request = makeRequest(conversation.pathTo(id));
  const reply = conversation.add(id, { role: "assistant", content: "", isUnfinished: true });
  const controller = new AbortController();
  Object.assign(conversation, { writing: { reply, controller }, error: "" });
  show();
  scrollToEnd();
  saveAll();
  try {
    if (!models.length) await refreshModels();
    const model = pickedModel();
    if (models.length > 1) conversation.change(reply, { model: model.id });
    if (model && !isReady(model)) refreshModelsIn(300);
    const chunks = streamChat({ model: model?.id, ...request }, controller.signal);
    await receive(chunks, conversation, reply);
    if (!hasContent(reply)) throw new Error("the model's reply was empty");
  } catch (error) {
    const ending = controller.signal.aborted ? "stopped" : "interrupted";
    conversation.change(reply, { note: [reply.note, ending].filter(Boolean).join(" · ") });
    if (!controller.signal.aborted) report(error, conversation);
  }
  conversation.change(reply, { isUnfinished: false });
  conversation.writing = null;
  if (!hasContent(reply)) {
    conversation.record.leaf = leaf;
    onSilence(conversation);
  }
  following(show);
  refreshModelsIn(0);
  saveAll();
}

// A message that got no reply goes back to the box, ahead of anything typed since.
function takeBack(conversation, question) {
  if (conversation !== current || conversation.childrenOf(question.id).length) return;
  $("draft").value = [question.content, $("draft").value].filter(Boolean).join("\n\n");
  fitDraft();
  setDraftImages([...(question.images ?? []), ...draftImages]);
  conversation.change(question, { content: "", images: undefined });
  if (conversation.record.messages.some(hasContent)) return;
  const { id } = conversation.record;
  const { error } = conversation; // which leaving it clears
  forget(id);
  current.error = error;
  deleteRecord(id).then(saveAll, () => {});
}

function send() {
  const content = $("draft").value;
  if (current.writing || isBlindToDraft() || !(content.trim() || draftImages.length)) return;
  const fields = { role: "user", content, ...imagesField(draftImages) };
  const question = current.add(current.record.leaf ?? null, fields);
  $("draft").value = "";
  setDraftImages([]);
  fitDraft();
  answer(question.id, (conversation) => takeBack(conversation, question));
}

// Drops a conversation from this tab.
function forget(id) {
  const conversation = held.get(id);
  held.delete(id);
  summaries = summaries.filter((summary) => summary.id !== id);
  if (!conversation) return;
  conversation.isDeleted = true;
  conversation.writing?.controller.abort();
  if (conversation === current) switchTo(new Conversation());
}

// On a touch screen, the focus would bring up the keyboard.
function focusDraft() {
  if (!matchMedia("(pointer: coarse)").matches) $("draft").focus();
}

const logActions = {
  edit({ role, parent, reasoning }, content, images) {
    if (current.writing) return;
    const note = role === "user" ? "" : "edited";
    const edited = current.add(parent, { role, content, reasoning, note, ...imagesField(images) });
    if (role === "user") answer(edited.id);
    show();
    saveAll();
    focusDraft();
  },
  regenerate({ role, id, parent }) {
    answer(role === "user" ? id : parent);
    focusDraft();
  },
  choose(version) {
    current.choose(version);
    show();
    saveAll();
  },
};

const listActions = {
  async open(id) {
    const conversation = id ? await load(id).catch(report) : new Conversation();
    closeList();
    if (conversation) switchTo(conversation);
    focusDraft();
    saveAll();
  },
  async rename(id, title) {
    (await load(id).catch(report))?.rename(title);
    saveAll();
  },
  async remove(id) {
    forget(id);
    await deleteRecord(id).catch(report);
    saveAll();
  },
};

// Another tab has changed or deleted that conversation. Work in progress here outlasts a deletion.
otherTabs.onmessage = async ({ data: id }) => {
  const conversation = held.get(id);
  const wasIdle = conversation?.isSaved;
  const record = conversation && (await readRecord(id));
  if (record) conversation.merge(record);
  else if (wasIdle && conversation.isSaved && !conversation.writing) forget(id);
  summaries = await readSummaries();
  following(show);
};

async function restore() {
  let tab = {};
  try {
    tab = JSON.parse(sessionStorage["quern-chat"] ?? "{}");
  } catch {} // the tab then starts afresh
  apiKey = tab.key ?? "";
  $("draft").value = tab.draft ?? $("draft").value;
  fitDraft();
  setDraftImages(tab.draftImages ?? []);
  for (const record of tab.unsaved ?? []) hold(new Conversation(record)).changes++;
  switchTo(held.get(tab.current) ?? new Conversation());
  // Release 0.1.0 kept one conversation, as a list in the tab.
  for (const message of tab.messages ?? []) current.add(current.record.leaf ?? null, message);
  const kept = tab.current && (await load(tab.current).catch(() => null));
  if (kept && !current.record.messages.length) switchTo(kept);
  await saveAll();
}

// A server that is still starting says so in the picker.
function findModels() {
  refreshModels().catch((error) => error instanceof UnavailableError || report(error));
}

$("composer").onsubmit = (event) => {
  event.preventDefault();
  if (attaching) attaching.then(send);
  else send();
};
$("draft").oninput = fitDraft;
$("draft").onkeydown = submitOnEnter;
$("stop").onclick = () => current.writing.controller.abort();
$("new-chat").onclick = () => listActions.open(null);
$("key-form").onsubmit = () => {
  apiKey = $("key").value.trim();
  saveTab();
  findModels();
};
document.onkeydown = (event) => {
  if (event.key !== "Escape" || document.querySelector("dialog[open]")) return;
  if (isListOpen()) closeList();
  else current.writing?.controller.abort();
};
window.onbeforeunload = (event) => {
  if (refusedSave()) event.preventDefault();
};

await restore();
document.onvisibilitychange = window.onpagehide = () => {
  saveTab();
  saveAll();
};
findModels();
