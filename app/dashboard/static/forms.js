// Posts a form once, however often it is clicked. An error appears beside it, and what was typed stays.
import { mainOf, show } from "./page.js";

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

// The answer's `main` and any address that it moved to. It is null once an error was shown or the sign-in page is on its way.
export async function post(beside, url, options) {
  try {
    const response = await fetch(url, { method: "POST", ...options });
    const main = await mainOf(response);
    if (new URL(response.url).pathname === "/sign-in") {
      location.assign(response.url);
    } else if (response.ok || response.redirected) {
      clearError(beside);
      return { main, movedTo: response.redirected ? response.url : null };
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
    form.reset();
    show(answer.main);
  }
  sending.delete(form);
}

export function sendFormsInPlace() {
  document.addEventListener("submit", (event) => {
    const form = event.target;
    if (form.getAttribute("method") !== "post" || "plain" in form.dataset) return;
    event.preventDefault();
    if (!sending.has(form) && (!form.dataset.confirm || confirm(form.dataset.confirm))) send(form, event.submitter);
  });
  // A page that comes back from the browser's history would still be sending.
  addEventListener("pageshow", (event) => event.persisted && location.reload());
}
