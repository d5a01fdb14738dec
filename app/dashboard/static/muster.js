// Two things that plain HTML cannot do: parts that refresh themselves, and file drops.
"use strict";

const parsed = async (response) => new DOMParser().parseFromString(await response.text(), "text/html");

async function refresh() {
  const parts = [...document.querySelectorAll("[data-live]")];
  if (!parts.length) return;
  await new Promise((wake) => setTimeout(wake, parts[0].dataset.live === "soon" ? 500 : 5000));
  try {
    if (!document.hidden) {
      const response = await fetch(location.href);
      if (response.redirected) return location.reload();
      if (!response.ok) throw new Error(response.statusText);
      const page = await parsed(response);
      for (const part of parts) {
        const fresh = page.getElementById(part.id);
        // Never pull something away from under the user's hands.
        const inUse = part.contains(document.activeElement) || part.querySelector("input:checked");
        if (fresh && !inUse && !fresh.isEqualNode(part)) part.replaceWith(fresh);
      }
    }
    document.getElementById("stale").hidden = true;
  } catch {
    document.getElementById("stale").hidden = false;
  }
  refresh();
}

async function send(url, file) {
  const result = document.getElementById("result");
  result.textContent = `Sending ${file.name}…`;
  try {
    const headers = { "X-CSRF-Token": document.querySelector("meta[name=csrf]").content };
    const response = await fetch(url, { method: "POST", body: file, headers });
    if (response.status === 201) return location.assign(response.headers.get("Location"));
    result.replaceChildren(...(await parsed(response)).querySelector("main").childNodes);
  } catch {
    result.textContent = "The file could not be sent. It may be too large, or the server may be down.";
  }
  result.querySelector("[data-store]")?.addEventListener("submit", (event) => {
    event.preventDefault();
    send(`/import?${new URLSearchParams(new FormData(event.target))}`, file);
  });
}

for (const zone of document.querySelectorAll("[data-drop]")) {
  const take = (file) => {
    if (!file) return;
    const name = file.name.replace(/\.[^.]*$/, "").replace(/[^\w.-]+/g, "-").replace(/^[._-]+/, "").slice(0, 128);
    send(zone.dataset.drop === "model" ? `/models/${name || "model"}` : "/import", file);
  };
  zone.querySelector("input").addEventListener("change", (event) => take(event.target.files[0]));
  for (const type of ["dragover", "dragleave", "drop"]) {
    zone.addEventListener(type, (event) => {
      event.preventDefault();
      zone.classList.toggle("over", type === "dragover");
      if (type === "drop") take(event.dataTransfer.files[0]);
    });
  }
}

refresh();
