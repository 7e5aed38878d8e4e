// Keeps the page current. The server renders and escapes everything; this file only fetches it and patches it in.
"use strict";

const REACH = 24; // pixels around a point within which a click opens it
const KEEP_PULL = {mouse: 4, finger: 14}; // pixels by which a keep may be further away than another point, and still win
const narrow = matchMedia("(max-width: 40rem)"), coarse = matchMedia("(pointer: coarse)");
const main = document.querySelector("main");
const asked = new WeakMap(); // the URL and version that each part last asked for

async function fetchPage(url) {
  const response = await fetch(url);
  if (!response.ok) throw new Error(response.statusText);
  return new DOMParser().parseFromString(await response.text(), "text/html");
}

// Makes an element's content like another's. What is the same stays in place, and so do open lists and folds.
function patch(element, wanted) {
  const old = [...element.childNodes], fresh = [...wanted.childNodes];
  old.slice(fresh.length).forEach(node => node.remove());
  fresh.forEach((node, at) => {
    const own = old[at];
    if (!own) return element.append(node);
    if (own.isEqualNode(node)) return;
    if (!own.tagName || own.tagName !== node.tagName || own.id !== node.id || own.tagName === "FIGURE") return own.replaceWith(node);
    for (const name of own.getAttributeNames()) if (name !== "open" && !node.hasAttribute(name)) own.removeAttribute(name);
    for (const {name, value} of node.attributes) if (own.getAttribute(name) !== value) own.setAttribute(name, value);
    if (!own.dataset.part) patch(own, node);
  });
}

// Says whether text is selected in this part of the page, which then waits for its update.
function isHeld(region) {
  const selection = getSelection(), around = node => (node.closest ? node : node.parentElement)?.closest("[data-part], main");
  return !selection.isCollapsed && [selection.anchorNode, selection.focusNode].some(node => around(node) === region);
}

// Fetches a part if it is out of date, with the settings that it uses from the page's own URL.
async function load(part) {
  const url = new URL(part.dataset.part, location), own = new URLSearchParams(location.search);
  for (const name of (part.dataset.uses ?? "").split(" ")) if (own.get(name)) url.searchParams.set(name, own.get(name));
  if (narrow.matches) url.searchParams.set("narrow", "1");
  const key = `${url} ${part.dataset.version}`;
  if (asked.get(part) === key || isHeld(part)) return;
  asked.set(part, key);
  try {
    const page = await fetchPage(url);
    if (asked.get(part) !== key) return;
    if (isHeld(part)) asked.delete(part); else patch(part, page.body);
  } catch (error) {
    asked.delete(part);
    throw error;
  }
}

function loadParts() {
  return Promise.all([...document.querySelectorAll("[data-part]")].map(load));
}

async function refresh() {
  const url = location.href, page = await fetchPage(url);
  if (url !== location.href) return;
  document.title = page.title;
  if (document.hidden) return; // the title is all that can be seen
  patch(document.querySelector("nav"), page.querySelector("nav"));
  if (!isHeld(main)) patch(main, page.querySelector("main"));
  await loadParts();
}

// Waits for a request, and shows whether the server answered.
async function watched(request) {
  document.getElementById("offline").hidden = await request.then(() => true, () => false);
}

// Puts a setting into the page's URL, so that it survives a reload and the way back from an experiment.
function choose(name, value) {
  const url = new URL(location);
  url.searchParams.delete("page");
  if (value) url.searchParams.set(name, value); else url.searchParams.delete(name);
  history[name === "page" ? "pushState" : "replaceState"](null, "", url);
  if (isHeld(document.getElementById("table"))) getSelection().removeAllRanges();
  watched(loadParts());
}

// Returns the id of the experiment that is drawn nearest to the pointer, if one is near.
function pointedAt(event, figure) {
  const box = figure.querySelector("svg").getBoundingClientRect();
  figure.places ??= JSON.parse(figure.dataset.places);
  figure.keeps ??= new Set(JSON.parse(figure.dataset.keeps));
  const pull = narrow.matches || coarse.matches ? KEEP_PULL.finger : KEEP_PULL.mouse;
  let nearest = null, least = REACH;
  for (const [id, x, y] of figure.places) {
    const away = Math.hypot(box.left + box.width * x / 1000 - event.clientX, box.top + box.height * y / 1000 - event.clientY);
    const distance = away - (figure.keeps.has(id) ? pull : 0);
    if (distance < least) [nearest, least] = [id, distance];
  }
  return nearest;
}

async function start() {
  await watched(loadParts());
  // The browser restores the scroll position before the parts are there, when the page is still too short for it.
  const left = sessionStorage.getItem(location.href);
  if (left && performance.getEntriesByType("navigation")[0].type !== "navigate") scrollTo(0, Number(left));
  while (main.dataset.refreshMs) {
    await new Promise(resolve => setTimeout(resolve, main.dataset.refreshMs * (document.hidden ? 5 : 1)));
    await watched(refresh());
  }
}

document.addEventListener("click", event => {
  const button = event.target.closest("button[name]"), figure = event.target.closest("figure[data-places]");
  if (button) choose(button.name, button.value);
  const id = figure && pointedAt(event, figure);
  if (id !== null) location = figure.dataset.opens + id;
});
document.addEventListener("mousemove", event => {
  const figure = event.target.closest?.("figure[data-places]");
  if (!figure) return;
  const id = pointedAt(event, figure);
  [figure.style.cursor, figure.title] = id === null ? ["", ""] : ["pointer", `Experiment ${id}`];
});
document.addEventListener("input", ({target}) => {
  if ("submits" in target.dataset) target.form.submit(); else if (target.name) choose(target.name, target.value);
});
document.addEventListener("submit", event => event.preventDefault());
narrow.addEventListener("change", () => watched(loadParts()));
addEventListener("popstate", () => watched(loadParts()));
addEventListener("pagehide", () => sessionStorage.setItem(location.href, scrollY));
addEventListener("pageshow", () => document.querySelector("form.sides")?.reset());

start();
