// The conversations' records, in IndexedDB. Their summaries are kept apart, so that listing them
// reads no messages. docs/page.md gives the format.

const otherTabs = new BroadcastChannel("quern-conversations"); // carries the id of what changed

function resultOf(request) {
  return new Promise((resolve, reject) => {
    request.onsuccess = () => resolve(request.result);
    request.onerror = () => reject(request.error);
  });
}

async function openDatabase() {
  const request = indexedDB.open("quern", 1);
  request.onupgradeneeded = () => {
    request.result.createObjectStore("summaries", { keyPath: "id" });
    request.result.createObjectStore("conversations", { keyPath: "id" });
  };
  const opened = await resultOf(request);
  opened.onversionchange = () => opened.close();
  return opened;
}

const database = openDatabase();

// Either all of the work is stored or none, and no other tab's work comes between.
async function transact(mode, work) {
  const names = ["summaries", "conversations"];
  const transaction = (await database).transaction(names, mode);
  const ended = new Promise((resolve, reject) => {
    transaction.oncomplete = resolve;
    transaction.onabort = () => reject(transaction.error);
  });
  const stores = Object.fromEntries(names.map((name) => [name, transaction.objectStore(name)]));
  return (await Promise.all([work(stores), ended]))[0];
}

const readSummaries = () => transact("readonly", ({ summaries }) => resultOf(summaries.getAll()));

function readRecord(id) {
  return transact("readonly", ({ conversations }) => resultOf(conversations.get(id)));
}

// Stores what `update` makes of the stored record, which may be undefined.
async function updateRecord(id, update) {
  await transact("readwrite", async ({ summaries, conversations }) => {
    const record = update(await resultOf(conversations.get(id)));
    conversations.put(record);
    summaries.put({ id, title: record.title, usedAt: record.usedAt });
  });
  otherTabs.postMessage(id);
}

async function deleteRecord(id) {
  await transact("readwrite", (stores) => {
    for (const store of Object.values(stores)) store.delete(id);
  });
  otherTabs.postMessage(id);
}
