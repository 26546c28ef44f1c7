// All text reaches the page as text nodes, so nothing that a model or a script says can be markup.
import { get, randomId, request, runEvents } from "./api.js";

const MAX_OUTPUT_CHARS = 50_000;
const $ = (id) => document.getElementById(id);
let thread, running, tools, attached;

function make(tag, className, ...children) {
  const element = Object.assign(document.createElement(tag), { className });
  element.append(...children);
  return element;
}

function button(label, action, className = "") {
  return Object.assign(make("button", className, label), { onclick: reporting(action) });
}

function reporting(action) {
  return async (...args) => {
    try {
      await action(...args);
    } catch (error) {
      add(make("div", "notice error", error.message));
    }
  };
}

function following(change) {
  const view = $("scroll");
  const wasAtEnd = view.scrollHeight - view.scrollTop - view.clientHeight < 80;
  change();
  if (wasAtEnd) view.scrollTop = view.scrollHeight;
}

function add(element) {
  following(() => $("log").append(element));
  return element;
}

const sessionPath = (id = thread) => `sessions/${encodeURIComponent(id)}`;
const filePath = (name) => `${sessionPath()}/files/${name.split("/").map(encodeURIComponent).join("/")}`;
const unlessMissing = (promise) => promise.catch((error) => (error.status === 404 ? null : Promise.reject(error)));

function addTool(id, name, args = "") {
  const summary = make("summary", "", make("b", "", name), args);
  const output = make("pre", "");
  tools.set(id, { summary, output, card: add(make("details", "tool", summary, output)) });
}

function showOutput({ toolCallId, text }) {
  const tool = tools.get(toolCallId);
  tool.output.textContent = ((tool.streamed ? tool.output.textContent : "") + text).slice(-MAX_OUTPUT_CHARS);
  tool.card.open = tool.streamed = true;
  tool.output.scrollTop = tool.output.scrollHeight;
}

function showResult(id, text, isError) {
  const tool = tools.get(id);
  if (!tool.streamed || isError) tool.output.textContent = text;
  tool.card.classList.toggle("error", isError);
}

function askAbout(requests) {
  const resume = [];
  for (const { id, name, args, reason } of requests) {
    const decide = (approved) => {
      card.replaceWith(make("div", "notice", `${approved ? "Approved" : "Denied"}: ${name}`));
      resume.push({ interruptId: id, status: "resolved", payload: { approved } });
      if (resume.length < requests.length) return;
      return run({ resume }).catch(async (error) => {
        await open(thread, true); // The server knows whether they are still pending.
        throw error;
      });
    };
    // Escaped, or invisible characters could make a command look like another.
    const shown = JSON.stringify(args, null, 2).replace(/\p{Cf}/gu, (c) => `\\u{${c.codePointAt(0).toString(16)}}`);
    const choices = [button("Approve", () => decide(true), "primary"), button("Deny", () => decide(false))];
    const card = add(make("div", "approval", make("b", "", reason || `Allow ${name}?`), make("pre", "", shown), ...choices));
  }
}

function show(event, state) {
  switch (event.type) {
    case "TEXT_MESSAGE_START": return (state.answer = add(make("div", "assistant")));
    case "TEXT_MESSAGE_CONTENT": return state.answer.append(event.delta);
    case "TOOL_CALL_START": return addTool(event.toolCallId, event.toolCallName);
    case "TOOL_CALL_ARGS": return tools.get(event.toolCallId).summary.append(event.delta);
    case "TOOL_CALL_RESULT": return showResult(event.toolCallId, event.content, event.metadata.isError);
    case "CUSTOM":
      if (event.name === "tool_output") return showOutput(event.value);
      return [...$("skills").children].find((item) => item.dataset.name === event.value.name)?.classList.add("active");
    case "RUN_ERROR": throw new Error(event.message);
    case "RUN_FINISHED":
      state.ending = event;
      if (state.answer && event.result?.text) state.answer.textContent = event.result.text; // A hook may have changed it.
  }
}

function setRunning(controller) {
  running = controller;
  $("send").hidden = Boolean(running);
  $("stop").hidden = !running;
}

async function run(input) {
  const state = {};
  const controller = new AbortController();
  setRunning(controller);
  try {
    for await (const event of runEvents({ threadId: thread, ...input }, controller.signal)) {
      following(() => show(event, state));
    }
    if (!state.ending) throw new Error("The connection was lost.");
    const interrupts = state.ending.outcome?.interrupts ?? [];
    askAbout(interrupts.map((i) => ({ id: i.id, name: i.metadata.toolName, args: i.metadata.arguments, reason: i.message })));
  } catch (error) {
    if (!controller.signal.aborted) throw error;
    if (running === controller) add(make("div", "notice", "Stopped."));
  } finally {
    if (running === controller) setRunning(null);
    await refreshSide();
  }
}

async function download(name) {
  const href = URL.createObjectURL(await (await request(filePath(name))).blob());
  Object.assign(document.createElement("a"), { href, download: name.split("/").pop() }).click();
  URL.revokeObjectURL(href);
}

async function removeSession({ id, title }) {
  if (!confirm(`Delete “${title}” and its files?`)) return;
  await request(sessionPath(id), { method: "DELETE" });
  await (id === thread ? open(randomId()) : refreshSide());
}

async function refreshSide() {
  const shown = thread;
  const sessions = await get("sessions");
  const exists = sessions.some((each) => each.id === shown) || (sessions.length >= 100 && Boolean(await unlessMissing(get(sessionPath(shown)))));
  const [skills, files] = await Promise.all([
    get(exists ? `skills?session=${encodeURIComponent(shown)}` : "skills"),
    exists ? unlessMissing(get(`${sessionPath(shown)}/files`)) : null,
  ]);
  if (shown !== thread) return;
  $("skills").replaceChildren(...skills.map((skill) => {
    const item = make("li", skill.active ? "active" : "", make("b", "", skill.name), make("p", "", skill.description));
    item.dataset.name = skill.name;
    return item;
  }));
  $("files").replaceChildren(...(files ?? []).map((name) => make("li", "", button(name, () => download(name)))));
  $("sessions").replaceChildren(...sessions.map(({ id, title }) => {
    title ||= "Untitled";
    const remove = Object.assign(button("×", () => removeSession({ id, title })), { ariaLabel: `Delete ${title}` });
    return make("li", id === thread ? "current" : "", button(title, () => open(id, true)), remove);
  }));
}

async function open(id, mayExist = false) {
  running?.abort();
  setRunning(null);
  [thread, tools, attached] = [id, new Map(), []];
  history.replaceState(null, "", `#${encodeURIComponent(id)}`);
  $("log").replaceChildren();
  setMenu(false);
  const session = mayExist ? await unlessMissing(get(sessionPath())) : null;
  if (id !== thread) return;
  for (const message of session?.messages ?? []) {
    if (message.text) add(make("div", message.role, message.text));
    for (const call of message.tool_calls) addTool(call.id, call.name, JSON.stringify(call.arguments));
    const heldBack = session.pending.length && message === session.messages.at(-1);
    for (const result of heldBack ? [] : message.tool_results) showResult(result.id, result.text, result.is_error);
  }
  askAbout((session?.pending ?? []).map((r) => ({ id: r.id, name: r.tool_name, args: r.arguments, reason: r.reason })));
  await refreshSide();
}

function setMenu(isOpen) {
  document.body.classList.toggle("menu-open", isOpen);
  $("menu").ariaExpanded = isOpen;
}

$("composer").onsubmit = reporting(async (event) => {
  event.preventDefault();
  const typed = $("input").value.trim();
  if (!typed || running) return;
  $("input").value = "";
  for (const card of document.querySelectorAll(".approval")) card.remove(); // A new message withdraws them.
  const content = [typed, ...attached.splice(0).map((name) => `(Attached: ${name})`)].join("\n");
  add(make("div", "user", content)).scrollIntoView();
  const toolsBefore = tools.size;
  await run({ messages: [{ id: randomId(), role: "user", content }] }).catch((error) => {
    if (tools.size === toolsBefore) $("input").value ||= content; // Else sending it again would repeat a tool.
    throw error;
  });
});
$("input").onkeydown = (event) => {
  if (event.key !== "Enter" || event.shiftKey || event.isComposing) return;
  event.preventDefault();
  $("composer").requestSubmit();
};
$("picker").onchange = reporting(async () => {
  const uploads = [...$("picker").files].map((file) => [file, filePath(file.name), thread]);
  $("picker").value = "";
  for (const [file, path, target] of uploads) {
    await request(path, { method: "PUT", body: file });
    if (target !== thread) continue;
    attached.push(file.name);
    add(make("div", "notice", `Attached ${file.name}`));
  }
  await refreshSide();
});
$("attach").onclick = () => $("picker").click();
$("stop").onclick = () => running?.abort();
$("new").onclick = reporting(() => open(randomId()));
$("menu").onclick = () => setMenu(!document.body.classList.contains("menu-open"));

reporting(async () => {
  const earlier = decodeURIComponent(location.hash.slice(1));
  await open(earlier || randomId(), Boolean(earlier));
  document.title = $("name").textContent = (await get("v1/models")).data[0].id;
})();
