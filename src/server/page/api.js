// Calls to the server.

// The routes lie under the page's own path, which may be a prefix without a final slash.
const API_ROOT = location.origin + location.pathname.replace(/\/*(index\.html)?$/, "/");

let apiKey = "";

class KeyError extends Error {}
class UnavailableError extends Error {}

async function call(path, options) {
  const headers = { "Content-Type": "application/json" };
  if (apiKey) headers.Authorization = `Bearer ${apiKey}`;
  const response = await fetch(API_ROOT + path, { headers, ...options }).catch(() => {
    throw new Error("the server cannot be reached");
  });
  if (response.ok) return response;
  const body = await response.json().catch(() => null);
  const message = body?.error?.message ?? `the server answered with status ${response.status}`;
  throw new ({ 401: KeyError, 503: UnavailableError }[response.status] ?? Error)(message);
}

const get = async (path) => (await call(path)).json();

// Yields the chunks of a chat completion, and throws unless it reaches its end. The user chose the
// model, so it is loaded even under --no-models-autoload.
async function* streamChat(request, signal) {
  const streaming = { stream: true, stream_options: { include_usage: true } };
  const body = JSON.stringify({ ...request, ...streaming });
  const path = "v1/chat/completions?autoload=true";
  const response = await call(path, { method: "POST", body, signal });
  const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
  for (let unfinished = ""; ; ) {
    const { value, done } = await reader.read().catch(() => ({ done: true }));
    if (done) throw new Error("the connection broke before the reply ended");
    const lines = (unfinished + value).split("\n");
    unfinished = lines.pop();
    for (const line of lines.filter((line) => line.startsWith("data: "))) {
      signal.throwIfAborted();
      if (line === "data: [DONE]") return;
      const chunk = JSON.parse(line.slice("data: ".length));
      if (chunk.error) throw new Error(chunk.error.message);
      yield chunk;
    }
  }
}
