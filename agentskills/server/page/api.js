// Talking to the server. Addresses are relative, so the app can be mounted anywhere.

const TOKEN = "agentskills-token";
let asking = null;

// crypto.randomUUID exists only on https and localhost.
export const randomId = () =>
  Array.from(crypto.getRandomValues(new Uint8Array(12)), (n) => n.toString(16).padStart(2, "0")).join("");

function askForToken() {
  asking ??= new Promise((resolve) => {
    const dialog = document.getElementById("login");
    dialog.onclose = () => {
      sessionStorage.setItem(TOKEN, document.getElementById("token").value.replace(/[^ -~]/g, "").trim());
      asking = null;
      resolve();
    };
    dialog.showModal();
  });
  return asking;
}

export async function request(path, options = {}) {
  for (;;) {
    const token = sessionStorage.getItem(TOKEN);
    const headers = { ...options.headers, ...(token && { Authorization: `Bearer ${token}` }) };
    const response = await fetch(path, { ...options, headers });
    if (response.ok) return response;
    if (response.status !== 401) {
      const body = await response.json().catch(() => ({}));
      throw Object.assign(new Error(body.error?.message ?? `HTTP ${response.status}`), { status: response.status });
    }
    if (token === sessionStorage.getItem(TOKEN)) await askForToken();
  }
}

export const get = async (path) => (await request(path)).json();

export async function* runEvents(input, signal) {
  const body = JSON.stringify({ runId: randomId(), messages: [], ...input });
  const response = await request("ag-ui", { method: "POST", headers: { "Content-Type": "application/json" }, body, signal });
  const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
  let rest = "";
  for (let piece; !(piece = await reader.read()).done; ) {
    const frames = (rest + piece.value).split("\n\n");
    rest = frames.pop();
    for (const frame of frames) if (frame.startsWith("data: ")) yield JSON.parse(frame.slice(6));
  }
}
