// The chat page. All that the model writes goes into text nodes, so none of it is ever markup.
"use strict";

const byId = (id) => document.getElementById(id);
const settings = byId("settings").elements;
const numbers = ["temperature", "max_tokens", "top_k", "top_p", "min_p", "repeat_penalty", "seed"];
let messages = [];
let running = null; // the AbortController of the reply being written

function add(parent, tag, className, text = "") {
  return parent.appendChild(Object.assign(document.createElement(tag), { className, textContent: text }));
}

async function call(path, options = {}) {
  const headers = { "Content-Type": "application/json" };
  if (settings.key.value) headers.Authorization = `Bearer ${settings.key.value}`;
  const response = await fetch(path, { ...options, headers });
  if (response.ok) return response;
  const problem = (await response.json()).error.message;
  throw new Error(response.status === 401 ? `${problem}; enter it in Settings` : problem);
}

async function* events(response) {
  const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
  let unfinished = "";
  for (;;) {
    const { value, done } = await reader.read();
    if (done) throw new Error("the connection closed before the reply ended");
    const parts = (unfinished + value).split("\n\n");
    unfinished = parts.pop();
    for (const part of parts) {
      if (part === "data: [DONE]") return;
      const event = JSON.parse(part.slice("data: ".length));
      if (event.error) throw new Error(event.error.message);
      yield event;
    }
  }
}

function requestBody() {
  const system = settings.system.value ? [{ role: "system", content: settings.system.value }] : [];
  const body = { messages: [...system, ...messages], stream: true, stream_options: { include_usage: true } };
  for (const name of numbers) if (settings[name].value !== "") body[name] = settings[name].valueAsNumber;
  if (settings.thinking.value) body.chat_template_kwargs = { enable_thinking: settings.thinking.value === "on" };
  return JSON.stringify(body);
}

// Keeps the end in view, unless the reader has scrolled away from it.
function following(change) {
  const view = byId("scroller");
  const atEnd = view.scrollHeight - view.scrollTop - view.clientHeight < 40;
  change();
  if (atEnd) view.scrollTop = view.scrollHeight;
}

function newReplyView() {
  const root = add(byId("log"), "div", "assistant");
  const details = Object.assign(add(root, "details", ""), { hidden: true, open: true });
  add(details, "summary", "", "Reasoning");
  const textIn = (parent) => add(parent, "div", "text").appendChild(new Text());
  return { root, details, reasoning: textIn(details), content: textIn(root), speed: add(root, "div", "speed") };
}

async function writeReply(view, signal) {
  let first = 0, pieces = 0, finish = null;
  const response = await call("v1/chat/completions", { method: "POST", body: requestBody(), signal });
  for await (const { choices: [choice], timings } of events(response)) {
    const { content = "", reasoning_content: reasoning = "" } = choice?.delta ?? {};
    finish = choice?.finish_reason ?? finish;
    following(() => {
      if (reasoning) view.details.hidden = false;
      if (content && !view.content.length) view.details.open = false;
      view.reasoning.appendData(reasoning);
      view.content.appendData(content);
      if (timings) {
        view.speed.textContent = `${timings.predicted_n} tokens at ${timings.predicted_per_second.toFixed(1)}/s` +
          ` · first in ${Math.round(timings.prompt_ms)} ms${finish === "length" ? " · cut off at the limit" : ""}`;
      } else if (content || reasoning) {
        first ||= performance.now();
        const seconds = (performance.now() - first) / 1000;
        if (pieces++ && seconds > 0.1) view.speed.textContent = `${((pieces - 1) / seconds).toFixed(1)} tokens/s`;
      }
    });
  }
}

function setRunning(controller) {
  running = controller;
  byId("send").hidden = Boolean(running);
  byId("stop").hidden = !running;
  byId("log").ariaBusy = String(Boolean(running));
}

function setMessage(text) {
  const box = byId("message");
  if (text !== undefined) box.value = text;
  box.style.height = "auto";
  box.style.height = `${box.scrollHeight + 2}px`;
}

async function send(text) {
  const conversation = messages;
  conversation.push({ role: "user", content: text });
  byId("log").querySelector(".unanswered")?.remove();
  const question = add(byId("log"), "div", "user text", text);
  const view = newReplyView();
  setMessage("");
  byId("scroller").scrollTop = byId("scroller").scrollHeight;
  setRunning(new AbortController());
  try {
    await writeReply(view, running.signal);
  } catch (error) {
    following(() => {
      if (error.name === "AbortError") view.speed.append(view.speed.textContent ? " · stopped" : "stopped");
      else add(view.root, "div", "error", `Error: ${error.message}`).role = "alert";
    });
  }
  setRunning(null);
  if (view.content.length || view.reasoning.length) {
    conversation.push({ role: "assistant", content: view.content.data, reasoning_content: view.reasoning.data || null });
  } else if (conversation === messages && !byId("message").value) {
    // With no reply there was no turn, and the message goes back to be sent again.
    conversation.pop();
    question.remove();
    view.root.classList.add("unanswered");
    setMessage(text);
  } else {
    conversation.push({ role: "assistant", content: "" });
  }
}

async function showServer() {
  const props = await (await call("props")).json();
  document.title = byId("model").textContent = props.model_alias;
  for (const name of numbers) {
    if (name !== "seed") settings[name].placeholder ||= props.default_generation_settings.params[name];
  }
}

// The key lasts as long as the tab, and the other settings for good.
const storageOf = (field) => (field.name === "key" ? sessionStorage : localStorage);
for (const field of settings) {
  if (!field.name) continue;
  field.value = storageOf(field).getItem(`infer.${field.name}`) ?? "";
  field.addEventListener("input", () => storageOf(field).setItem(`infer.${field.name}`, field.value));
}

byId("composer").addEventListener("submit", (event) => {
  event.preventDefault();
  if (!running && byId("message").value.trim()) send(byId("message").value);
});
byId("message").addEventListener("input", () => setMessage());
byId("message").addEventListener("keydown", (event) => {
  // A phone's keyboard has no Shift-Enter, so there Enter is a line break.
  if (event.key !== "Enter" || event.shiftKey || event.isComposing || matchMedia("(pointer: coarse)").matches) return;
  event.preventDefault();
  byId("composer").requestSubmit();
});
byId("stop").addEventListener("click", () => running?.abort());
byId("clear").addEventListener("click", () => {
  running?.abort();
  messages = [];
  byId("log").replaceChildren();
});
byId("open-settings").addEventListener("click", () => byId("settings-dialog").showModal());
// If this fails, so will the first message, which says why.
const refresh = () => showServer().catch(() => {});
byId("settings-dialog").addEventListener("close", refresh);
refresh();
