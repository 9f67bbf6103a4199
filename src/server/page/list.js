// The list of conversations, and the dialogs that rename and delete one.

let shownEntries = "";

function askForTitle({ id, title }, actions) {
  $("title").value = title;
  $("rename-form").onsubmit = () => actions.rename(id, $("title").value.trim());
  $("rename-dialog").showModal();
  $("title").select();
}

function askToDelete({ id, title }, actions) {
  $("doomed").textContent = title;
  $("delete-form").onsubmit = () => actions.remove(id);
  $("delete-dialog").showModal();
}

function makeRow(entry, actions) {
  const { id, title, state, isCurrent } = entry;
  const part = (name, text, onclick, properties) =>
    button(text, onclick, { id: `${name}-${id}`, className: name, ...properties });
  const icon = (verb, ask) => {
    const labels = { title: verb, ariaLabel: `${verb} ${title}` };
    return part(verb.toLowerCase(), "", () => ask(entry, actions), labels);
  };
  return element("li", {}, [
    part("open", title, () => actions.open(id), { title, dir: "auto", ariaCurrent: isCurrent }),
    element("span", { className: "note", hidden: !state }, [state]),
    icon("Rename", askForTitle),
    icon("Delete", askToDelete),
  ]);
}

// An entry is {id, title, state, isCurrent}. The focus stays on its button, or near it.
function showList(entries, actions) {
  if (shownEntries === JSON.stringify(entries)) return;
  shownEntries = JSON.stringify(entries);
  const focused = $("list").contains(document.activeElement) && document.activeElement.id;
  $("list").replaceChildren(...entries.map((entry) => makeRow(entry, actions)));
  if (focused) ($(focused) ?? $("new-chat")).focus();
}

// Only a narrow screen ever hides the list.
const isListOpen = () => $("toggle-list").ariaExpanded === "true";
const closeList = () => ($("toggle-list").ariaExpanded = false);

$("toggle-list").onclick = () => ($("toggle-list").ariaExpanded = !isListOpen());
for (const cancel of document.querySelectorAll(".cancel"))
  cancel.onclick = () => cancel.closest("dialog").close();
