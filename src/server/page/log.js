// The messages on show, and the buttons under each.

function scrollToEnd() {
  $("scroller").scrollTop = $("scroller").scrollHeight;
}

// Makes a change, and keeps the end in sight unless the reader has scrolled away from it.
function following(change) {
  const { scrollHeight, scrollTop, clientHeight } = $("scroller");
  change();
  if (scrollHeight - scrollTop - clientHeight < 8) scrollToEnd();
}

// Puts a form in the place of the view's parts, until the edit is made or cancelled.
function openEditor(view, onEdit) {
  const parts = [...view.children];
  const opener = document.activeElement;
  const close = () => {
    view.replaceChildren(...parts);
    opener.focus();
  };
  const { content: value, role } = view.message;
  const box = element("textarea", { value, rows: 1, dir: "auto", ariaLabel: "Edited text" });
  const submit = element("button", { className: "primary" }, [role === "user" ? "Resend" : "Save"]);
  const gallery = element("ul", { className: "images" });
  const controls = [gallery, box, button("Cancel", close), submit];
  const form = element("form", { className: "editor" }, controls);
  let images;
  const setImages = (kept) => {
    gallery.replaceChildren(...makeThumbnails((images = kept), setImages));
    box.focus();
  };
  box.oninput = () => fitToText(box);
  box.onkeydown = submitOnEnter;
  form.onkeydown = (event) => {
    if (event.key !== "Escape" || event.isComposing) return;
    event.stopPropagation();
    close();
  };
  form.onsubmit = (event) => {
    event.preventDefault();
    if (box.value.trim() || images.length) onEdit(box.value, images);
  };
  view.replaceChildren(form);
  fitToText(box);
  setImages(view.message.images ?? []);
}

// The buttons that step through a message's versions, with a method `update`.
function makeStepper(conversation, message, actions) {
  const versions = () => conversation.childrenOf(message.parent);
  const step = (text, ariaLabel, by) => {
    const choose = () => {
      const version = versions()[versions().indexOf(message) + by];
      if (!version) return;
      actions.choose(version);
      viewOf(version).querySelector(`[aria-label="${ariaLabel}"]`).focus();
    };
    return button(text, choose, { ariaLabel });
  };
  const back = step("‹", "Previous version", -1);
  const forth = step("›", "Next version", 1);
  const place = element("span");
  const stepper = element("div", { className: "versions", dir: "ltr" }, [back, place, forth]);
  stepper.update = () => {
    const all = versions();
    stepper.hidden = all.length < 2;
    place.textContent = `${all.indexOf(message) + 1}/${all.length}`;
    // Unlike `disabled`, this lets a button keep the focus at the end of the row.
    back.ariaDisabled = message === all[0];
    forth.ariaDisabled = message === all.at(-1);
    back.disabled = forth.disabled = Boolean(conversation.writing);
  };
  return stepper;
}

// An article, with its `message` and a method `update` that shows the message anew.
function makeView(conversation, message, actions) {
  const isUser = message.role === "user";
  const reasoning = element("div", { className: "reasoning" });
  const fold = element("details", {}, [element("summary", {}, ["Reasoning"]), reasoning]);
  const content = element("div", { className: "content", dir: "auto" });
  const gallery = element("ul", { className: "images" }, makeThumbnails(message.images ?? []));
  const model = element("span", { className: "model" });
  const note = element("span", { className: "speed" });
  const stepper = makeStepper(conversation, message, actions);
  const edit = button("Edit", () => openEditor(view, (...made) => actions.edit(message, ...made)));
  const again = button(isUser ? "Get a reply" : "Regenerate", () => actions.regenerate(message));
  const copy = copyButton(() => message.content);
  const row = [model, note, element("div", {}, [stepper, copy, edit, again])];
  const view = element(
    "article",
    { className: message.role, ariaLabel: isUser ? "You" : "Reply", message },
    [isUser ? gallery : fold, content, element("div", { className: "actions note" }, row)],
  );
  let shownRevision;
  const showReasoning = () => fold.open && showMarkdown(reasoning, message.reasoning);
  view.update = () => {
    if (shownRevision !== message.revision) {
      shownRevision = message.revision;
      fold.hidden = !message.reasoning.trim();
      showReasoning();
      if (isUser) content.textContent = message.content;
      else showMarkdown(content, message.content);
    }
    const isLeft = message.isUnfinished && message !== conversation.writing?.reply;
    note.textContent = isLeft ? "unfinished" : message.note;
    model.textContent = message.model ?? "";
    stepper.update();
    edit.disabled = again.disabled = Boolean(conversation.writing);
    again.hidden = isUser && conversation.childrenOf(message.id).length > 0;
  };
  fold.ontoggle = showReasoning;
  return view;
}

const viewOf = (message) => [...$("log").children].findLast((view) => view.message === message);

// Views that are still on the path stay, with any selection or unfinished edit in them.
function showLog(conversation, actions) {
  const path = conversation.path();
  const views = $("log").children;
  let kept = 0;
  while (kept < path.length && views[kept]?.message === path[kept]) kept++;
  while (views.length > kept) $("log").lastChild.remove();
  for (const message of path.slice(kept)) $("log").append(makeView(conversation, message, actions));
  for (const view of views) view.update();
  $("log").ariaBusy = Boolean(conversation.writing);
}
