// The images of a message, and those that wait in the composer. Each is a data: URL of the file as
// it came, so the model gets what it would get through the API.

const IMAGE_TYPES = ["image/jpeg", "image/png", "image/webp", "image/gif"];
const MAX_IMAGE_MB = 48; // whose base64 fills a request

let draftImages = [];
let attaching = null; // a promise, while files are being read
let attachError = "";

// With `onChange`, each has a button that removes it, and that passes on those that are left.
function makeThumbnails(images, onChange) {
  return images.map((src, index) => {
    const alt = `Image ${index + 1}`;
    const remove = () => onChange(images.filter((_, other) => other !== index));
    const cross = onChange ? [button("×", remove, { ariaLabel: `Remove image ${index + 1}` })] : [];
    return element("li", {}, [element("img", { src, alt }), ...cross]);
  });
}

// What a model that has not loaded yet can do is unknown, and then the server answers for it.
const isBlindToDraft = () => draftImages.length > 0 && pickedModel()?.sees === false;

function showImageError() {
  const blindness = `${pickedModel()?.id} cannot see images. Remove them, or pick another model.`;
  following(() => showAlert("image-error", isBlindToDraft() ? blindness : attachError));
}

function setDraftImages(images, error = "") {
  draftImages = images;
  attachError = error;
  const change = (rest) => {
    setDraftImages(rest);
    $("attach").focus();
  };
  following(() => $("draft-images").replaceChildren(...makeThumbnails(images, change)));
  showImageError();
}

function readImage(file) {
  return new Promise((resolve, reject) => {
    const fail = (problem) => reject(new Error(`${file.name} ${problem}.`));
    if (!IMAGE_TYPES.includes(file.type)) return fail("is not a JPEG, PNG, WebP or GIF image");
    if (file.size > MAX_IMAGE_MB * 1e6) return fail(`is larger than ${MAX_IMAGE_MB} MB`);
    const reader = new FileReader();
    reader.onload = () => resolve(reader.result);
    reader.onerror = () => fail("cannot be read");
    reader.readAsDataURL(file);
  });
}

// They keep the order in which they came, however long each takes to read.
async function attach(files) {
  const own = (attaching = Promise.all([Promise.allSettled([...files].map(readImage)), attaching]));
  const [results] = await own;
  const images = results.flatMap(({ value }) => value ?? []);
  const errors = results.flatMap(({ reason }) => reason?.message ?? []);
  setDraftImages([...draftImages, ...images], errors.join(" "));
  if (attaching === own) attaching = null;
}

function contentWithImages({ content, images = [] }) {
  const parts = images.map((url) => ({ type: "image_url", image_url: { url } }));
  if (!parts.length) return content;
  return content ? [...parts, { type: "text", text: content }] : parts;
}

$("image-files").accept = IMAGE_TYPES.join();
$("attach").onclick = () => $("image-files").click();
$("image-files").onchange = ({ target }) => {
  attach(target.files);
  target.value = "";
};
// A word processor or a spreadsheet copies a picture of the text along with the text.
document.addEventListener("paste", (event) => {
  const { files, types } = event.clipboardData;
  if (!files.length || (types.includes("text/html") && types.includes("text/plain"))) return;
  event.preventDefault();
  attach(files);
});
document.ondragover = document.ondrop = (event) => {
  if (!event.dataTransfer.types.includes("Files")) return;
  event.preventDefault();
  if (event.type === "drop") attach(event.dataTransfer.files);
};
