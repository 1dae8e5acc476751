// Addresses, the sidebar and the keyboard.

import { closeChat, fork, openChat, stop } from "./chat.js";
import { showProblem } from "./composer.js";
import { $, announceChange, api, el } from "./dom.js";
import { refreshInbox, resetInbox } from "./inbox.js";
import { showTimeline } from "./timeline.js";

const REFRESH_MS = 4000;
let place, conversations = [], pages = 1, badge = "", listed = "", latest = 0;

function route() {
  const [, id, timeline] = location.hash.match(/^#\/c\/([\w.:@+=~-]+)(\/timeline)?$/) ?? [];
  place = { id, view: location.hash === "#/inbox" ? "inbox" : timeline ? "timeline" : "chat" };
  for (const view of ["chat", "timeline", "inbox"]) $(view).hidden = view !== place.view;
  $("actions").hidden = !id;
  $("show-timeline").ariaPressed = place.view === "timeline";
  showMenu(false);
  if (place.view === "inbox") {
    closeChat();
    resetInbox();
    $("title").focus();
  } else openChat(id, () => place.view === "timeline" && showTimeline(id));
  if (place.view === "timeline") showTimeline(id);
  if (place.view === "chat" && matchMedia("(pointer: fine)").matches) $("text").focus();
  render();
  refresh();
}

async function refresh() {
  const own = ++latest;
  try {
    const waiting = await refreshInbox();
    let page = await api("conversations");
    const all = page.conversations;
    for (let n = 1; n < pages && page.next; n++) {
      page = await api(`conversations?after=${encodeURIComponent(page.next)}`);
      all.push(...page.conversations);
    }
    if (own !== latest) return;
    [conversations, badge] = [all, waiting];
    $("older").hidden = !page.next;
    $("user").textContent = page.user === "local" ? "" : `Signed in as ${page.user}`;
    $("offline").hidden = true;
    render();
  } catch (error) {
    $("offline").textContent = error.message;
    $("offline").hidden = false;
  }
}

function render() {
  const open = conversations.find((each) => each.id === place.id);
  const title = place.view === "inbox" ? "Inbox" : open?.title ?? (place.id ? "Conversation" : "New conversation");
  $("title").textContent = title;
  document.title = `${badge && `(${badge}) `}${title} · Cyclops`;
  Object.assign($("badge"), { textContent: badge, hidden: !badge });
  $("menu").classList.toggle("marked", Boolean(badge));
  $("to-inbox").ariaCurrent = place.view === "inbox" ? "page" : null;
  // Built again only when it has changed, and the keyboard keeps its place.
  const listing = JSON.stringify([conversations, place.id]);
  if (listing === listed) return;
  listed = listing;
  const focused = $("conversations").contains(document.activeElement) && document.activeElement.hash;
  $("conversations").replaceChildren(...conversations.map((each) =>
    el("li", el("a.place", { href: `#/c/${each.id}`, title: each.title, ariaCurrent: each === open ? "page" : null },
      el("span.grow", each.title), each.waiting > 0 && el("span.dot", { role: "img", ariaLabel: "has a pending call" })))));
  [...$("conversations").querySelectorAll("a")].find((link) => link.hash === focused)?.focus();
}

function showMenu(isOpen) {
  document.body.classList.toggle("menu-open", isOpen);
  $("menu").ariaExpanded = isOpen;
  if (isOpen) $("new").focus();
}

$("menu").onclick = () => showMenu(true);
$("shade").onclick = () => showMenu(false);
$("sidebar").addEventListener("click", (event) => event.target.closest("a") && showMenu(false));
$("skip").onclick = () => $(place.view === "chat" ? "text" : "title").focus();
$("older").onclick = () => (pages++, refresh());
$("fork").onclick = () => fork();
$("show-timeline").onclick = () => (location.hash = `#/c/${place.id}${place.view === "chat" ? "/timeline" : ""}`);
$("delete").onclick = () => Object.assign($("confirm"), { returnValue: "" }).showModal();
$("confirm").onclose = async () => {
  if ($("confirm").returnValue !== "delete") return;
  try {
    await api(`conversations/${place.id}`, null, "DELETE");
    location.hash = "#/";
  } catch (error) {
    showProblem(error.message);
  }
};

addEventListener("keydown", (event) => {
  // On a Mac, Option with a letter types an accent, which must keep working in a text box.
  const isTyping = navigator.platform.startsWith("Mac") && event.target.matches("textarea, input");
  const target = event.altKey && !event.ctrlKey && !isTyping && { KeyN: "#/", KeyI: "#/inbox" }[event.code];
  if (target) {
    event.preventDefault();
    location.hash = target;
  } else if (event.key === "Escape" && !$("confirm").open && !event.isComposing) {
    if (document.body.classList.contains("menu-open")) showMenu(false), $("menu").focus();
    else if (place.view === "chat") stop();
  }
});
addEventListener("hashchange", route);
addEventListener("changed", refresh);
addEventListener("focus", announceChange);
setInterval(refresh, REFRESH_MS);
route();
