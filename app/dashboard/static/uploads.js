// Gives each dropped file a card, which the server draws anew as its fields change.
import { clearError, post } from "./forms.js";
import { refresh, update } from "./page.js";

const TYPING_PAUSE_MS = 300;
// Those whose cards still say what storing would do.
const waiting = new Set();

class Upload {
  constructor(zone, file) {
    this.zone = zone;
    this.file = file;
    this.requests = 0;
    this.isStoring = false;
    this.holder = document.createElement("div");
    this.holder.dataset.added = "upload";
    this.card = this.holder.appendChild(document.createElement("div"));
    this.card.textContent = file.name;
    zone.before(this.holder);
    waiting.add(this);
    this.card.addEventListener("input", () => {
      clearTimeout(this.timer);
      clearError(this.card);
      this.timer = setTimeout(() => this.preview(), TYPING_PAUSE_MS);
    });
    this.card.addEventListener("reset", () => {
      waiting.delete(this);
      this.holder.remove();
    });
    this.card.addEventListener("submit", (event) => {
      event.preventDefault();
      this.store();
    });
  }

  preview() {
    return this.send(`${this.zone.dataset.drop}/preview`, "previewReadsFile" in this.zone.dataset ? this.file : null);
  }

  async store() {
    if (this.isStoring) return;
    clearTimeout(this.timer);
    clearError(this.card);
    this.isStoring = true;
    this.card.ariaBusy = "true";
    const wasStored = await this.send(this.zone.dataset.drop, this.file);
    this.card.ariaBusy = null;
    this.isStoring = false;
    if (wasStored) {
      waiting.delete(this);
      refresh();
    }
    // What one file stored changes what the others would.
    for (const upload of waiting) if (!upload.isStoring) upload.preview();
  }

  async send(path, body) {
    const query = new URLSearchParams(new FormData(this.card.querySelector("form") ?? undefined));
    query.set("file", this.file.name);
    const headers = { "X-CSRF-Token": document.querySelector("meta[name=csrf]").content };
    const number = ++this.requests;
    const answer = await post(this.card, `${path}?${query}`, { body, headers });
    if (answer && number === this.requests) {
      const fresh = document.createElement("div");
      fresh.append(...answer.main.childNodes);
      update(this.card, fresh);
    }
    return Boolean(answer);
  }
}

export function takeFiles() {
  const take = (zone, files) => [...files].forEach((file) => new Upload(zone, file).preview());
  document.addEventListener("change", ({ target }) => {
    const zone = target.closest("[data-drop]");
    if (!zone) return;
    take(zone, target.files);
    target.value = "";
  });
  // Anywhere on the page will do, since the browser would otherwise leave it to open the file.
  for (const type of ["dragover", "dragleave", "drop"]) {
    document.addEventListener(type, (event) => {
      const zone = document.querySelector("[data-drop]");
      if (!zone || !event.dataTransfer.types.includes("Files")) return;
      event.preventDefault();
      zone.classList.toggle("over", type === "dragover");
      if (type !== "drop") return;
      take(zone, event.dataTransfer.files);
      zone.scrollIntoView({ block: "nearest" });
    });
  }
}
