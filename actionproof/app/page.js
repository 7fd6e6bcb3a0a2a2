// Gradio runs this once, with `element`, `server`, `trigger`, `props` and `watch` in scope.
// The query string is the only state: each link and form yields one, and the server renders its page.

const PLAYBACK_INTERVAL_MS = 1100;

const findElement = (selector) => element.querySelector(selector);
const findElements = (selector) => [...element.querySelectorAll(selector)];
const main = findElement("main");
const tabs = findElements("[role=tab]");
const drafts = new Map(); // the unsubmitted fields of each form, by its `data-draft`
let currentUrl = "";
let latestRequestId = ""; // responses to earlier requests are dropped
let playbackTimer;
let pointerReleased; // resolves after the click in progress has been dispatched

// Cancels playback and any live run, and returns a new request ID.
function startRequest() {
  clearInterval(playbackTimer);
  if (findElement("#ap-run[aria-busy]")) trigger("stop");
  latestRequestId = String(Math.random());
  return latestRequestId;
}

function showAlert(text) {
  findElement("#ap-alert").textContent = text;
  if (text) findElement("#ap-alert").scrollIntoView({ block: "nearest" });
}

async function openPage(url, historyMethod = "pushState") {
  const requestId = startRequest();
  main.ariaBusy = "true";
  const page = await server.get_page(url).catch(() => null);
  await pointerReleased; // blurring a field requests a page, which must not replace the button under the pointer
  if (requestId !== latestRequestId) return;
  main.ariaBusy = null;
  if (!page?.html) return showAlert("The server did not answer. Try again.");
  showAlert("");
  replaceContent(page.html);
  updateLocation(page.url, page.url === currentUrl ? "replaceState" : historyMethod);
}

// Preserves the focus, and the digits of a number that is being typed.
function replaceContent(html) {
  const focused = main.contains(document.activeElement) && document.activeElement;
  const typedValue = focused?.type === "number" && focused.value !== focused.defaultValue && focused.value;
  main.innerHTML = html;
  restoreDrafts();
  findElement("[data-reveal]")?.scrollIntoView({ block: "nearest" });
  if (!focused) return;
  const replacement = document.getElementById(focused.id) ?? main;
  replacement.focus({ preventScroll: true });
  if (replacement.type !== "number") return;
  replacement.select();
  if (typedValue) document.execCommand("insertText", false, typedValue);
}

function restoreDrafts() {
  for (const form of findElements("form[data-draft]")) {
    for (const [name, value] of drafts.get(form.dataset.draft) ?? []) {
      if (form.elements[name]) form.elements[name].value = value;
    }
  }
}

const getTabName = (url) => new URLSearchParams(url).get("tab");

function updateLocation(url, historyMethod) {
  const previousTabName = getTabName(currentUrl);
  const tabName = getTabName(url);
  currentUrl = url;
  for (const tab of tabs) {
    const isSelected = tab.dataset.tab === tabName;
    tab.ariaSelected = String(isSelected);
    tab.tabIndex = isSelected ? 0 : -1;
    if (isSelected) tab.href = url;
  }
  if (previousTabName && previousTabName !== tabName) findElement("nav").scrollIntoView({ block: "nearest" });
  const theme = new URLSearchParams(location.search).get("__theme");
  history[historyMethod](null, "", url + (theme ? `&__theme=${encodeURIComponent(theme)}` : ""));
  // The Hub embeds a Space in an iframe, and owns the address bar.
  if (parent !== window) parent.postMessage({ queryString: url.slice(1) }, "https://huggingface.co");
}

const buildFormUrl = (form, submitter) => `?${new URLSearchParams(new FormData(form, submitter))}`;

function startLiveRun(button) {
  if (button.ariaBusy || !button.form.reportValidity()) return;
  const url = buildFormUrl(button.form);
  trigger("submit", { query_string: url, request_id: startRequest() });
  updateLocation(url, "replaceState");
  main.ariaBusy = null;
  button.ariaBusy = "true";
}

async function readBase64(file) {
  const reader = new FileReader();
  await new Promise((resolve) => {
    reader.onloadend = resolve;
    reader.readAsDataURL(file);
  });
  return reader.result?.split(",")[1] ?? "";
}

// `handlerName` names the server function that parses the file.
async function uploadFile(file, handlerName = "store_upload") {
  const maxBytes = Number(main.dataset.maxBytes);
  if (file.size > maxBytes) {
    return showAlert(`Refused: the file is over ${maxBytes / 2 ** 20} MiB; open it with \`actionproof replay\` instead.`);
  }
  showAlert("Reading the file…");
  const response = await server[handlerName](await readBase64(file)).catch(() => null);
  if (response?.url) openPage(response.url);
  else showAlert(`Refused: ${response?.error ?? "the server did not take the file"}.`);
}

// Shows the first `stepCount` steps. The slider's maximum is one past the last step, and also shows the verdict.
function showSteps(stepCount) {
  const slider = findElement("#ap-step");
  slider.value = stepCount; // the slider clamps it
  const visibleCount = slider.valueAsNumber;
  const isAtVerdict = visibleCount === Number(slider.max);
  for (const [index, step] of findElements(".ap-steps > li").entries()) step.hidden = index >= visibleCount;
  findElement(".ap-card").classList.toggle("ap-unfinished", !isAtVerdict);
  slider.ariaValueText = isAtVerdict ? "verdict" : `step ${visibleCount} of ${slider.max - 1}`;
  findElement("#ap-position").value = slider.ariaValueText;
  if (isAtVerdict) pausePlayback();
}

function pausePlayback() {
  clearInterval(playbackTimer);
  findElement("#ap-play").textContent = "Play";
}

function seekPlayback(stepCount) {
  pausePlayback();
  showSteps(stepCount);
}

function togglePlayback(button) {
  if (button.textContent === "Pause") return pausePlayback();
  const slider = findElement("#ap-step");
  button.textContent = "Pause";
  playbackTimer = setInterval(() => showSteps(slider.valueAsNumber + 1), PLAYBACK_INTERVAL_MS);
  showSteps(slider.value === slider.max ? 1 : slider.valueAsNumber + 1);
}

async function copySnippet(button) {
  const code = button.parentElement.querySelector("pre");
  getSelection().selectAllChildren(code);
  await navigator.clipboard.writeText(code.textContent);
  button.textContent = "Copied";
}

element.addEventListener("click", (event) => {
  const target = event.target.closest("a[href^='?'], button");
  if (!target || event.ctrlKey || event.metaKey || event.shiftKey) return;
  if (target.matches("a")) {
    event.preventDefault();
    openPage(target.getAttribute("href"));
  } else if (target.id === "ap-run") startLiveRun(target);
  else if (target.id === "ap-play") togglePlayback(target);
  else if (target.dataset.step) seekPlayback(findElement("#ap-step").valueAsNumber + Number(target.dataset.step));
  else if (target.matches(".ap-copy")) copySnippet(target);
});

element.addEventListener("pointerdown", ({ target }) => {
  if (!target.closest("a, button")) return;
  pointerReleased = new Promise((resolve) => {
    for (const type of ["pointerup", "pointercancel", "contextmenu"]) {
      addEventListener(type, () => setTimeout(resolve), { once: true });
    }
  });
});

element.addEventListener("submit", (event) => {
  event.preventDefault();
  drafts.delete(event.target.dataset.draft);
  openPage(buildFormUrl(event.target, event.submitter));
});

element.addEventListener("change", ({ target }) => {
  if (target.type === "file") uploadFile(target.files[0], target.dataset.handler).finally(() => (target.value = ""));
  else if (target.form?.matches("[data-auto]")) target.form.requestSubmit();
});

element.addEventListener("input", ({ target }) => {
  if (target.id === "ap-step") seekPlayback(target.value);
  if (target.form?.dataset.draft) drafts.set(target.form.dataset.draft, new FormData(target.form));
});

findElement("nav").addEventListener("keydown", (event) => {
  const offset = { ArrowRight: 1, ArrowLeft: -1 }[event.key];
  if (!offset) return;
  const nextTab = tabs.at((tabs.indexOf(event.target) + offset) % tabs.length);
  nextTab.focus();
  nextTab.click();
});

// A live run streams its views as values of the component.
watch("value", () => {
  if (props.value?.request_id === latestRequestId) findElement("#ap-comparison-view").innerHTML = props.value.html;
});
document.addEventListener("ap-run-finished", () => findElement("#ap-run")?.removeAttribute("aria-busy"));
addEventListener("popstate", () => openPage(location.search, "replaceState"));
openPage(location.search, "replaceState");
