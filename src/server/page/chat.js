// Text from the user or the model reaches the page only as text nodes, never as markup.

const $ = (id) => document.getElementById(id);
const settings = $("settings").elements;
const NUMBERS = ["temperature", "top_p", "max_tokens", "seed"];

let history = [];
let running = null; // the AbortController of the reply under way

function element(tag, className, ...children) {
  const node = Object.assign(document.createElement(tag), { className });
  node.append(...children);
  return node;
}

// ---- Markdown: fenced code, `code` and **bold**. The rest shows as it was written.

// Runs of prose and of code. A fence that is still open counts, as the reply may be streaming.
function blocksOf(text) {
  const blocks = [{ lines: [] }];
  for (const line of text.split("\n")) {
    const open = blocks.at(-1).fence;
    const [, fence, language] = /^\s*(`{3,})([^`]*)$/.exec(line) ?? [];
    if (fence && !open) blocks.push({ fence, language: language.trim(), lines: [] });
    else if (fence?.startsWith(open) && !language.trim()) blocks.push({ lines: [] });
    else blocks.at(-1).lines.push(line);
  }
  return blocks.map(({ language, lines }) => ({ language, text: lines.join("\n") }));
}

function prose(text) {
  const parts = text.replace(/^\n+|\n+$/g, "").split(/(`[^`\n]+`|\*\*[^*\s][^*\n]*\*\*)/);
  return element("p", "", ...parts.map((part, i) => {
    if (i % 2 === 0) return part;
    return part[0] === "`" ? element("code", "", part.slice(1, -1)) : element("b", "", part.slice(2, -2));
  }));
}

function codeBlock({ language, text }) {
  const copy = element("button", "", "Copy");
  copy.hidden = !navigator.clipboard; // as over plain HTTP from another machine
  copy.onclick = () => navigator.clipboard.writeText(text).then(() => (copy.textContent = "Copied"));
  const caption = element("figcaption", "", element("span", "", language), copy);
  return element("figure", "", caption, element("pre", "", text));
}

// ---- A reply on the page

class Reply {
  content = "";
  reasoning = "";
  ending = "";
  #blocks = [];
  #first = null; // the time and the token count of the first chunk
  #last = null;
  #frame = 0;
  #thought = element("p", "");
  #details = element("details", "", element("summary", "", "Reasoning"), this.#thought);
  #body = element("div", "content");
  #figures = element("div", "figures");
  node = element("div", "assistant", this.#details, this.#body, this.#figures);

  add({ choices: [{ delta, finish_reason }], usage }) {
    this.content += delta.content ?? "";
    this.reasoning += delta.reasoning_content ?? "";
    if (finish_reason === "length") this.ending = "cut at the token limit or the end of the context";
    this.#last = { time: performance.now(), tokens: usage.completion_tokens };
    this.#first ??= this.#last;
    // Thousands of tokens may come in a second, so the page changes once a frame.
    this.#frame ||= requestAnimationFrame(() => this.draw());
  }

  draw() {
    this.#frame = 0;
    const view = document.querySelector("main");
    const follows = view.scrollHeight - view.scrollTop - view.clientHeight < 60;
    this.#details.hidden = !this.reasoning;
    this.#thought.textContent = this.reasoning;
    this.#drawBlocks();
    this.#figures.textContent = this.#summary();
    if (follows) view.scrollTop = view.scrollHeight;
  }

  // Blocks that have not changed stay, and so does a selection in them.
  #drawBlocks() {
    const blocks = blocksOf(this.content);
    const same = (a, b) => a && b && a.text === b.text && a.language === b.language;
    let kept = 0;
    while (same(blocks[kept], this.#blocks[kept])) kept++;
    while (this.#body.children.length > kept) this.#body.lastChild.remove();
    for (const block of blocks.slice(kept)) {
      this.#body.append(block.language === undefined ? prose(block.text) : codeBlock(block));
    }
    this.#blocks = blocks;
  }

  #summary() {
    if (!this.#last) return "waiting…";
    const seconds = (this.#last.time - this.#first.time) / 1000;
    const rate = (this.#last.tokens - this.#first.tokens) / seconds;
    const speed = seconds >= 0.02 && `${rate.toFixed(rate < 100 ? 1 : 0)} tokens a second`;
    const count = `${this.#last.tokens} token${this.#last.tokens === 1 ? "" : "s"}`;
    return [count, speed, this.ending].filter(Boolean).join(" · ");
  }
}

// ---- The API

async function call(path, options = {}) {
  const key = settings.key.value.trim();
  const headers = { "Content-Type": "application/json", ...(key && { Authorization: `Bearer ${key}` }) };
  const response = await fetch(path, { ...options, headers });
  if (response.ok) return response;
  if (response.status !== 401) throw new Error((await response.json()).error.message);
  showSettings(true);
  throw new Error("This server needs its API key. Enter it under Settings.");
}

async function* chunksOf(response) {
  const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
  for (let rest = "", read; !(read = await reader.read()).done; ) {
    const events = (rest + read.value).split("\n\n");
    rest = events.pop();
    for (const data of events.map((event) => event.slice("data: ".length))) {
      if (data === "[DONE]") return;
      const chunk = JSON.parse(data);
      if (chunk.error) throw new Error(chunk.error.message);
      yield chunk;
    }
  }
  throw new Error("The connection ended before the reply did.");
}

function requestFor(messages) {
  const system = settings.system.value;
  const chosen = NUMBERS.filter((name) => settings[name].value !== "");
  return JSON.stringify({
    messages: system.trim() ? [{ role: "system", content: system }, ...messages] : messages,
    stream: true,
    stream_options: { continuous_usage_stats: true },
    ...Object.fromEntries(chosen.map((name) => [name, settings[name].valueAsNumber])),
  });
}

// ---- The chat

function setRunning(controller) {
  running = controller;
  $("send").hidden = $("clear").disabled = Boolean(running);
  $("stop").hidden = !running;
}

function showSettings(shown) {
  $("settings").hidden = !shown;
  $("show-settings").setAttribute("aria-expanded", shown);
}

async function send(content) {
  const question = { role: "user", content };
  const bubble = element("div", "user", content);
  const reply = new Reply();
  $("message").value = $("error").textContent = "";
  $("chat").append(bubble, reply.node);
  reply.draw();
  reply.node.scrollIntoView();
  setRunning(new AbortController());
  try {
    const body = requestFor([...history, question]);
    const response = await call("v1/chat/completions", { method: "POST", body, signal: running.signal });
    $("error").textContent = response.headers.get("Llamarada-Notice");
    for await (const chunk of chunksOf(response)) reply.add(chunk);
  } catch (error) {
    reply.ending = running.signal.aborted ? "stopped" : "cut short";
    if (!running.signal.aborted) $("error").textContent = error.message;
  }
  reply.draw();
  if (reply.content || reply.reasoning) {
    history.push(question, { role: "assistant", content: reply.content, reasoning_content: reply.reasoning });
  } else {
    // Nothing came of it, so the message goes back to where it can be edited.
    bubble.remove();
    reply.node.remove();
    $("message").value = [content, $("message").value].filter(Boolean).join("\n");
    if (!reply.ending) $("error").textContent = "The model gave an empty reply.";
  }
  setRunning(null);
  $("message").focus();
}

async function showModel() {
  try {
    $("model").textContent = (await (await call("v1/models")).json()).data[0].id;
    $("error").textContent = "";
  } catch (error) {
    $("error").textContent = error.message;
  }
}

$("composer").onsubmit = (event) => {
  event.preventDefault();
  if (!$("settings").checkValidity()) {
    showSettings(true);
    $("settings").reportValidity();
  } else if (!running && $("message").value.trim()) {
    send($("message").value);
  }
};
$("message").onkeydown = (event) => {
  if (event.key !== "Enter" || event.shiftKey || event.isComposing) return;
  event.preventDefault();
  $("composer").requestSubmit();
};
$("stop").onclick = () => running?.abort();
document.onkeydown = (event) => {
  if (event.key === "Escape") running?.abort();
};
$("clear").onclick = () => {
  history = [];
  $("chat").replaceChildren();
  $("error").textContent = "";
  $("message").focus();
};
$("show-settings").onclick = () => showSettings($("settings").hidden);
settings.key.onchange = showModel;

// The key is never stored.
for (const name of ["system", ...NUMBERS]) {
  settings[name].value = localStorage.getItem(`llamarada.${name}`) ?? "";
  settings[name].oninput = () => localStorage.setItem(`llamarada.${name}`, settings[name].value);
}
showModel();
