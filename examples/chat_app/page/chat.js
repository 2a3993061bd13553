const $ = (id) => document.getElementById(id);

/** The open chat. One that has no `id` is created by its first message. */
let chat = {};

// `append` adds a string as text, so nothing that a user or a model wrote becomes markup.
function element(tag, properties, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children);
  return made;
}
const button = (label, onclick) => element("button", { type: "button", onclick }, label);

async function send(method, path, body) {
  const headers = { "Content-Type": "application/json" };
  const response = await fetch(`api/${path}`, { method, headers, body: JSON.stringify(body) });
  if (response.ok) return response;
  const { detail } = await response.json().catch(() => ({}));
  throw new Error(detail?.[0]?.msg ?? detail ?? response.statusText);
}
const api = async (...request) => (await send(...request)).json();

addEventListener("unhandledrejection", ({ reason }) => {
  $("error").textContent = reason.message;
  $("error").showPopover();
});

// Chats

const describe = (name, args) => `${name}(${JSON.stringify(args)})`;

function turnItem(turn) {
  const item = element("li", { className: turn.role }, element("p", {}, turn.text));
  for (const call of turn.calls) item.append(element("code", {}, describe(call.name, call.arguments)));
  for (const { name, output, failed } of turn.results) {
    item.append(element("code", { className: failed ? "failed" : "" }, `${name} → ${output}`));
  }
  if (turn.role === "user") {
    const path = `messages/${turn.message_id}`;
    const edit = () => {
      const text = prompt("Edit your message", turn.text);
      return text && run("PUT", path, { text }, item, text);
    };
    item.append(
      button("Edit", edit),
      button("Regenerate", () => run("POST", `${path}/reply`, undefined, item, turn.text)),
    );
  }
  return item;
}

async function open(id, temporary = false) {
  const blank = { title: "New chat", temporary, turns: [], approvals: [] };
  const [chats, opened] = await Promise.all([api("GET", "chats"), id ? api("GET", `chats/${id}`) : blank]);
  chat = opened;
  history.replaceState(null, "", `#${id ?? ""}`);
  $("chats").replaceChildren(...chats.map((each) => {
    const entry = button(each.title ?? "Untitled", () => open(each.id));
    entry.ariaCurrent = each.id === id;
    if (each.waiting) entry.append(element("small", {}, "Waiting for you"));
    if (each.temporary) entry.append(element("small", {}, "Temporary"));
    return element("li", {}, entry);
  }));
  $("title").textContent = chat.title;
  $("chat-actions").hidden = !id;
  $("temporary").hidden = !chat.temporary;
  $("earlier").hidden = !chat.has_earlier;
  $("turns").replaceChildren(...chat.turns.map(turnItem));
  $("approval").hidden = !chat.approvals.length;
  $("actions").textContent = `Allow ${chat.approvals.map((a) => describe(a.name, a.args)).join(" and ")}?`;
  $("scroller").scrollTop = $("scroller").scrollHeight;
  if (chat.is_answering) run("GET", "reply");
}

/** Stream a reply to `said`, in place of the item `from` and all after it; then show what was stored. */
async function run(method, path, body, from, said) {
  $("app").inert = true;
  try {
    chat.id ??= (await api("POST", "chats", { title: said, temporary: chat.temporary })).id;
    history.replaceState(null, "", `#${chat.id}`);
    const response = await send(method, `chats/${chat.id}/${path}`, body);
    while (from?.isConnected) $("turns").lastChild.remove();
    const reply = element("li", { className: "assistant", ariaBusy: true });
    if (said) $("turns").append(element("li", { className: "user" }, said));
    $("turns").append(reply);
    $("approval").hidden = true;
    const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
    for (let chunk, unfinished = ""; !(chunk = await reader.read()).done; ) {
      const lines = (unfinished + chunk.value).split("\n");
      unfinished = lines.pop();
      for (const { text, error } of lines.map((line) => JSON.parse(line))) {
        if (error) throw new Error(error);
        reply.append(text);
        reply.scrollIntoView();
      }
    }
  } finally {
    chat.is_answering = false;
    await open(chat.id, chat.temporary).finally(() => ($("app").inert = Boolean(chat.is_answering)));
    $("composer").text.focus();
  }
}

$("composer").onsubmit = (event) => {
  event.preventDefault();
  const text = event.target.text.value;
  event.target.reset();
  return run("POST", "messages", { text }, null, text);
};
$("approve").onclick = () => run("POST", "decision", { decision: "approve" });
$("reject").onclick = () => run("POST", "decision", { decision: "reject" });
$("new").onclick = () => open();
$("new-temporary").onclick = () => open(undefined, true);
$("earlier").onclick = async () => {
  const page = await api("GET", `chats/${chat.id}?before=${encodeURIComponent(chat.turns[0].id)}`);
  chat.turns.unshift(...page.turns);
  $("turns").prepend(...page.turns.map(turnItem));
  $("earlier").hidden = !page.has_earlier;
};
$("rename").onclick = async () => {
  const title = prompt("Rename this chat", chat.title);
  if (!title) return;
  await api("PATCH", `chats/${chat.id}`, { title });
  await open(chat.id);
};
$("delete").onclick = async () => {
  if (!confirm("Delete this chat, and what was learnt from it?")) return;
  await api("DELETE", `chats/${chat.id}`);
  await open();
};

// Memory

async function showMemory() {
  const facts = await api("GET", "facts");
  $("facts").replaceChildren(...facts.map((fact) => {
    const path = `facts/${encodeURIComponent(fact.id)}`;
    const correct = () => {
      const text = prompt("Correct this", fact.text);
      return text && api("PUT", path, { text }).then(showMemory);
    };
    const sources = fact.sources.map((text) => element("small", {}, `You said: ${text}`));
    const forget = () => api("DELETE", path).then(showMemory);
    const words = element("div", {}, element("span", {}, fact.text), ...sources);
    return element("li", {}, words, button("Correct", correct), button("Forget", forget));
  }));
  $("no-facts").hidden = facts.length > 0;
  $("memory").showModal();
}

$("open-memory").onclick = showMemory;
$("erase").onclick = async () => {
  if (!confirm("Erase all your chats, and all that is remembered about you?")) return;
  const { not_removed } = await api("DELETE", "data");
  await open();
  await showMemory();
  if (not_removed.length) throw new Error(not_removed.join(" "));
};

// Signing in

$("sign-in").onsubmit = async (event) => {
  event.preventDefault();
  await api("PUT", "me", { name: event.target.elements.name.value });
  location.reload();
};
$("sign-out").onclick = () => api("DELETE", "me").then(() => location.replace("."));

const me = await api("GET", "me").catch(() => null);
if (me) {
  $("name").textContent = me.name;
  await open(location.hash.slice(1) || undefined).catch(() => open());
}
$(me ? "app" : "sign-in").hidden = false;
