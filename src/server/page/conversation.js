// A conversation is a tree of messages. Editing or regenerating adds a version beside the old one,
// and only the tab that made a message ever changes it, so the work of two tabs always merges.

const TITLE_LENGTH = 60;

// crypto.randomUUID is absent over plain HTTP.
const newId = () => crypto.getRandomValues(new BigUint64Array(1))[0].toString(36);

const hasContent = ({ content, reasoning, images }) => Boolean(content || reasoning || images);

// A message without images has no such field.
const imagesField = (images) => (images.length ? { images } : {});

function titleFor(text) {
  const start = text.trim().slice(0, 4 * TITLE_LENGTH);
  return [...start.replace(/\s+/g, " ")].slice(0, TITLE_LENGTH).join("");
}

class Conversation {
  writing = null; // {reply, controller}, while this tab receives a reply
  error = "";
  changes = 0;
  savedChanges = 0;
  saveError = null;
  isDeleted = false;

  constructor(record = { id: newId(), title: "", titledAt: 0, usedAt: 0, messages: [] }) {
    this.record = record;
  }

  get isSaved() {
    return this.savedChanges === this.changes;
  }

  // A reply that never began, or a message that went back to the box, is left in the tree empty.
  isShown(message) {
    return hasContent(message) || message === this.writing?.reply;
  }

  childrenOf(id) {
    return this.record.messages.filter((child) => child.parent === id && this.isShown(child));
  }

  // The messages from the first to that one.
  pathTo(id) {
    const byId = new Map(this.record.messages.map((message) => [message.id, message]));
    const path = [];
    for (let message = byId.get(id); message; message = byId.get(message.parent))
      path.push(message);
    return path.reverse().filter((message) => this.isShown(message));
  }

  // The messages on show: those up to `leaf`, and then the newest version of each that follows.
  path() {
    const path = this.pathTo(this.record.leaf);
    for (let next; (next = this.childrenOf(path.at(-1)?.id ?? null).at(-1)); ) path.push(next);
    this.record.leaf = path.at(-1)?.id;
    return path;
  }

  add(parent, fields) {
    const madeAt = Date.now();
    const blank = { revision: 0, reasoning: "", note: "" };
    const message = { id: newId(), parent, madeAt, ...blank, ...fields };
    this.record.messages.push(message);
    this.record.leaf = message.id;
    this.record.usedAt = madeAt;
    this.record.title ||= titleFor(message.content) || "Image";
    this.changes++;
    return message;
  }

  change(message, fields) {
    Object.assign(message, fields).revision++;
    this.changes++;
  }

  choose(version) {
    this.record.leaf = version.id;
    this.changes++;
  }

  rename(title) {
    Object.assign(this.record, { title, titledAt: Date.now() });
    this.changes++;
  }

  // Takes in what is newer in another copy of the record.
  merge(other) {
    const { record } = this;
    const byId = new Map(record.messages.map((message) => [message.id, message]));
    for (const message of other.messages) {
      const own = byId.get(message.id);
      if (!own) record.messages.push(message);
      else if (own.revision < message.revision) Object.assign(own, message);
    }
    record.messages.sort((a, b) => a.madeAt - b.madeAt);
    if (record.titledAt < other.titledAt)
      Object.assign(record, { title: other.title, titledAt: other.titledAt });
    record.usedAt = Math.max(record.usedAt, other.usedAt);
  }

  // Never throws. After a failure, `saveError` is set and the stored record is as it was.
  async save() {
    const { changes } = this;
    if (this.isSaved || this.isDeleted) return;
    try {
      await updateRecord(this.record.id, (stored) => {
        if (stored) this.merge(stored);
        return this.record;
      });
      this.savedChanges = changes;
      this.saveError = null;
    } catch (error) {
      this.saveError = error ?? new Error("the browser gave no reason");
    }
  }
}
