// Posts a form once, however often it is clicked. An error appears beside it, and what was typed stays.
import { pageOf, show, showDone } from "./page.js";

const DOUBLE_CLICK_MS = 800;
const DOUBLE_CLICK_PIXELS = 5;

export function showError(beside, content) {
  clearError(beside);
  const box = document.createElement("div");
  box.dataset.added = "error";
  box.className = "notice bad";
  box.role = "alert";
  box.append(...content);
  beside.after(box);
  box.scrollIntoView({ block: "nearest" });
}

export function clearError(beside) {
  beside.parentNode?.querySelector(":scope > [data-added=error]")?.remove();
}

// The answer's page, its `main`, and any address that it moved to.
// It is null once an error was shown or the sign-in page is on its way.
export async function post(beside, url, options) {
  try {
    const response = await fetch(url, { method: "POST", ...options });
    const page = await pageOf(response);
    const main = page.querySelector("main");
    if (new URL(response.url).pathname === "/sign-in") {
      location.assign(response.url);
    } else if (response.ok || response.redirected) {
      return { page, main, movedTo: response.redirected ? response.url : null };
    } else {
      showError(beside, main.querySelectorAll("[role=alert] > :not(h1)"));
    }
  } catch {
    showError(beside, ["That could not be sent. It may be too large, or the server may be down."]);
  }
  return null;
}

const sending = new WeakSet();

async function send(form, button) {
  const fields = new FormData(form, button);
  const body = form.enctype === "multipart/form-data" ? fields : new URLSearchParams(fields);
  sending.add(form);
  const answer = await post(form, button?.getAttribute("formaction") ?? form.getAttribute("action"), { body });
  if (answer?.movedTo && answer.movedTo !== location.href.split("#")[0]) return location.assign(answer.movedTo);
  if (answer) {
    clearError(form);
    form.reset();
    show(answer.main);
    showDone(answer.page);
  }
  sending.delete(form);
}

// A quick answer moves the rows between the two clicks of a double click, and the second would hit another row's button.
function ignoreSecondClicks() {
  let first = null;
  const onClick = (event) => {
    if (!event.detail || event.target.closest("button")?.form?.getAttribute("method") !== "post") return;
    const isSoon = first && event.timeStamp - first.timeStamp < DOUBLE_CLICK_MS;
    const isAtSameSpot = first && Math.hypot(event.x - first.x, event.y - first.y) < DOUBLE_CLICK_PIXELS;
    if (isAtSameSpot && (isSoon || event.detail > 1) && event.target !== first.target) event.preventDefault();
    else first = { x: event.x, y: event.y, timeStamp: event.timeStamp, target: event.target };
  };
  document.addEventListener("click", onClick, { capture: true });
}

export function sendFormsInPlace() {
  ignoreSecondClicks();
  document.addEventListener("submit", (event) => {
    const form = event.target;
    if (form.getAttribute("method") !== "post" || "plain" in form.dataset) return;
    event.preventDefault();
    if (!sending.has(form) && (!form.dataset.confirm || confirm(form.dataset.confirm))) send(form, event.submitter);
  });
  // A page that comes back from the browser's history would still be sending.
  addEventListener("pageshow", (event) => event.persisted && location.reload());
}
