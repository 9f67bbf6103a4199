// What all parts of the page use. cmake/page.cmake joins the scripts into one module.

const $ = (id) => document.getElementById(id);

function element(tag, properties, children = []) {
  const node = Object.assign(document.createElement(tag), properties);
  for (const child of children) node.append(child);
  return node;
}

function button(textContent, onclick, properties = {}) {
  return element("button", { type: "button", textContent, onclick, ...properties });
}

// Browsers offer navigator.clipboard only on localhost and over HTTPS. The older command, which
// copies the selection, works everywhere.
async function copyText(text) {
  try {
    await navigator.clipboard.writeText(text);
    return true;
  } catch {
    const focused = document.activeElement;
    const box = element("textarea", { className: "unseen", readOnly: true, value: text });
    document.body.append(box);
    box.select();
    const isCopied = document.execCommand("copy");
    box.remove();
    focused.focus({ preventScroll: true });
    return isCopied;
  }
}

function copyButton(getText) {
  const copy = button("Copy", async () => {
    copy.textContent = (await copyText(getText())) ? "Copied" : "Could not copy";
    setTimeout(() => (copy.textContent = "Copy"), 2000);
  });
  return copy;
}

// Assigning the same text again would have a screen reader repeat it.
function showAlert(id, text) {
  if ($(id).textContent !== text) $(id).textContent = text;
}

function fitToText(box) {
  box.style.height = "auto";
  box.style.height = `${box.scrollHeight + 2}px`;
}

// A phone has no Shift+Enter. Safari ends a composition first, and marks its Enter with 229.
function submitOnEnter(event) {
  const isComposing = event.isComposing || event.keyCode === 229;
  if (event.key !== "Enter" || event.shiftKey || isComposing) return;
  if (matchMedia("(pointer: coarse)").matches) return;
  event.preventDefault();
  event.target.form.requestSubmit();
}
