// Brings a page up to date in place, so that focus, scroll, ticks, typed text and open details all stay.

const PAUSE_MS = { soon: 1000, slowly: 5000 };

// On a phone a row stacks, and each cell shows its column's heading.
export function labelCells(root) {
  for (const table of root.querySelectorAll("table.stacks:has(thead)")) {
    const labels = [...table.tHead.rows[0].cells].map((cell) => cell.dataset.label ?? cell.textContent.trim());
    for (const cell of table.querySelectorAll("tbody td")) {
      cell.dataset.label = labels[cell.cellIndex];
      cell.classList.toggle("blank", !cell.textContent.trim() && !cell.querySelector("svg"));
    }
  }
}

export async function pageOf(response) {
  const page = new DOMParser().parseFromString(await response.text(), "text/html");
  labelCells(page);
  return page;
}

// The word that something was done stays until it is dismissed or replaced, and no later page repeats it.
export function showDone(page) {
  const box = document.getElementById("done");
  if (page !== document) box.replaceChildren(...page.getElementById("done").childNodes);
  box.querySelector("[data-dismiss]")?.addEventListener("click", () => box.replaceChildren());
  document.cookie = "muster_done=; max-age=0; path=/";
}

// A link to another part of the same list takes the ticks along.
export function keepTicks() {
  document.addEventListener("click", ({ target }) => {
    const link = target.closest("main a[href]");
    const ticks = [...document.querySelectorAll("[data-tick]")];
    if (link?.pathname !== location.pathname || !ticks.length) return;
    const query = new URLSearchParams(link.search);
    for (const tick of ticks) query.delete(tick.name);
    for (const tick of ticks) if (tick.checked) query.append(tick.name, tick.value);
    link.search = query;
  });
}

// Nodes with an id are matched by it, so that a row's button never comes to stand for another row.
export function update(node, fresh) {
  if (node.nodeType !== Node.ELEMENT_NODE) {
    if (node.nodeValue !== fresh.nodeValue) node.nodeValue = fresh.nodeValue;
    return;
  }
  updateAttributes(node, fresh);
  // The server does not know of what the scripts added.
  const unmatched = [...node.childNodes].filter((child) => !child.dataset?.added);
  const pairs = [...fresh.childNodes].map((wanted) => {
    const at = unmatched.findIndex((child) => keyOf(child) === keyOf(wanted));
    return [at < 0 ? null : unmatched.splice(at, 1)[0], wanted];
  });
  for (const child of unmatched) child.remove();
  let place = node.firstChild;
  for (const [child, wanted] of pairs) {
    while (place?.dataset?.added) place = place.nextSibling;
    if (child) update(child, wanted);
    if (child?.contains(document.activeElement)) {
      // Moving it would take its focus away, so what stands before it is moved instead.
      child.after(...nodesBetween(place, child));
      place = child;
    }
    if (child && child === place) place = place.nextSibling;
    else node.insertBefore(child ?? wanted, place);
  }
}

function* nodesBetween(first, end) {
  for (let node = first; node !== end; node = node.nextSibling) yield node;
}

function keyOf(node) {
  const attributes = ["id", "name", "action"].map((name) => node.getAttribute?.(name));
  return [node.nodeName, ...attributes].join(" ");
}

function updateAttributes(element, fresh) {
  for (const name of new Set([...element.getAttributeNames(), ...fresh.getAttributeNames()])) {
    const value = fresh.getAttribute(name);
    if (name === "open" || value === element.getAttribute(name)) continue;
    if (value === null) element.removeAttribute(name);
    else element.setAttribute(name, value);
  }
}

// Counts the changes to the page, so that a slow answer never undoes a later one.
let changes = 0;

export function show(fresh) {
  changes += 1;
  update(document.querySelector("main"), fresh);
}

export async function refresh() {
  const stale = document.getElementById("stale");
  const changesBefore = changes;
  try {
    const response = await fetch(location.href);
    if (response.redirected) return location.reload();
    const fresh = (await pageOf(response)).querySelector("main");
    const failure = response.ok || fresh.dataset.refresh ? null : fresh.querySelector("[role=alert] p").textContent;
    if (!failure && changes === changesBefore) show(fresh);
    stale.textContent = `This page may be out of date. ${failure}`;
    stale.hidden = !failure;
  } catch {
    stale.textContent = "The server does not answer, so this page may be out of date.";
    stale.hidden = false;
  }
}

export async function keepFresh() {
  const pace = () => PAUSE_MS[document.querySelector("main").dataset.refresh];
  let last = Date.now();
  for (;;) {
    await new Promise((wake) => setTimeout(wake, 250));
    if (!document.hidden && Date.now() - last >= (pace() ?? Infinity)) {
      await refresh();
      last = Date.now();
    }
  }
}
