// Each episode is in a <template>. A button opens a dialog with the episodes whose data attributes match its own.
const dialog = document.querySelector("dialog");
const episodeList = dialog.querySelector("nav");
const episodePanel = document.getElementById("episode");
const templates = [...document.querySelectorAll("body > template")];

const formatCondition = (condition) => (condition === "none" ? "no fault" : condition?.replaceAll("@any", ""));
const getSortRank = (template) => ({ false_success: 0, success: 2 })[template.dataset.outcome] ?? 1;

function createElement(tag, textContent, className = "") {
  return Object.assign(document.createElement(tag), { textContent, className });
}

function createListItem(template) {
  const { domain, seed, condition, outcome, label, location } = template.dataset;
  const caption = location ?? `${domain} ${seed}, ${formatCondition(condition) ?? "fault never fired"}`;
  const button = createElement("button", "");
  button.append(createElement("i", "", outcome), createElement("span", label), createElement("small", caption));
  button.onclick = () => {
    episodeList.querySelector("[aria-current]")?.removeAttribute("aria-current");
    button.setAttribute("aria-current", "true");
    episodePanel.replaceChildren(template.content.cloneNode(true));
    episodePanel.scrollTop = 0;
    episodePanel.querySelector("[data-reveal]")?.scrollIntoView({ block: "center" });
  };
  return button;
}

function openDialog({ total, noun = "episode", file = "episodes.jsonl", ...filters }) {
  const matches = templates.filter(({ dataset }) => Object.keys(filters).every((key) => dataset[key] === filters[key]));
  matches.sort((first, second) => getSortRank(first) - getSortRank(second));

  const { policy, condition, domain, outcome, state, habit } = filters;
  const titleParts = [policy, formatCondition(condition), domain, outcome?.replace("_", " "), state, habit?.replaceAll("_", " ")];
  const totalText = `${Number(total).toLocaleString("en")} ${noun}${total === "1" ? "" : "s"}`;
  document.getElementById("title").textContent = titleParts.filter(Boolean).join(" · ");
  document.getElementById("count").textContent =
    matches.length < total ? `${matches.length} of ${totalText}. The rest are in ${file}.` : totalText;

  episodeList.replaceChildren(...matches.map(createListItem));
  episodePanel.replaceChildren();
  dialog.showModal();
  episodeList.firstChild?.click();
  episodeList.firstChild?.focus();
}

document.querySelector("main").onclick = (event) => {
  const button = event.target.closest("button[data-policy]");
  if (button) openDialog(button.dataset);
};

episodeList.onkeydown = (event) => {
  const nextItem = { ArrowDown: event.target.nextSibling, ArrowUp: event.target.previousSibling }[event.key];
  if (!nextItem) return;
  event.preventDefault();
  nextItem.focus();
  nextItem.click();
};
