// The owner's page. Its pass is kept for this tab alone, and is never a cookie, so no other page can use it.
const PASS = "metered-chat-owner";
const REFRESH_DELAY = 5000;
const $ = (selector) => document.querySelector(selector);
let drawn = "";
let offline = false;

async function call(path, body) {
  const options = { method: "POST", headers: { "X-Pass": sessionStorage.getItem(PASS) ?? "" }, body: JSON.stringify(body) };
  const response = await fetch(path, options).catch(() => null);
  const answer = await response?.json().catch(() => null);
  if (response?.status === 401) shut();
  offline = !answer;
  if (!answer || !response.ok) throw new Error(answer?.detail ?? document.body.dataset.offline);
  return answer;
}

function shut() {
  sessionStorage.removeItem(PASS);
  $("#overview").innerHTML = $("#links").innerHTML = drawn = "";
  document.body.dataset.state = "outside";
}

async function draw() {
  if (!sessionStorage.getItem(PASS)) return shut();
  const { html } = await call("owner/view", { monthly: Boolean($("#period").value) });
  document.body.dataset.state = "inside";
  if (html === drawn) return;
  const opened = [...document.querySelectorAll("details[open]")].map((each) => each.dataset.person);
  $("#overview").innerHTML = drawn = html;
  for (const each of document.querySelectorAll("details")) each.open = opened.includes(each.dataset.person);
  const style = { month: "short", day: "numeric", hour: "2-digit", minute: "2-digit" };
  for (const time of document.querySelectorAll("time")) time.textContent = new Date(time.dateTime).toLocaleString(document.documentElement.lang, style);
}

async function trying(work) {
  try {
    await work();
    $("#fault").textContent = "";
  } catch (error) {
    $("#fault").textContent = error.message;
  }
}

async function submit(form, button) {
  const given = Object.fromEntries(new FormData(form));
  if (form.id === "sign-in") sessionStorage.setItem(PASS, (await call("owner/login", given)).pass);
  else {
    const { links } = await call("owner/act", { typed: "", ...given, action: button.value, address: new URL(".", location.href).href });
    $("#links").insertAdjacentHTML("afterbegin", links); // earlier ones stay, since none can be shown again
    if (links) $("#links textarea").select();
    if (links) $("#links").scrollIntoView();
  }
  form.reset();
  await draw();
}

document.addEventListener("submit", async (event) => {
  event.preventDefault();
  const { target: form, submitter: button } = event;
  if (button.dataset.confirm && !confirm(button.dataset.confirm)) return;
  button.disabled = true;
  await trying(() => submit(form, button));
  button.disabled = false;
});
// The second click of a double one would top up twice, or undo a pause.
document.addEventListener("click", (event) => event.detail > 1 && event.target.closest("button") && event.preventDefault());
$("#period").addEventListener("change", () => trying(draw));
$("#sign-out").addEventListener("click", () => trying(() => call("logout", {}).then(shut)));

function start() {
  if (location.hash) sessionStorage.setItem(PASS, location.hash.slice(1));
  history.replaceState(null, "", location.pathname);
  trying(draw);
}
addEventListener("hashchange", start);
setInterval(() => {
  const typed = [...document.querySelectorAll("#overview [name=typed]")].some((field) => field.value || field === document.activeElement);
  // A refusal stays in view until the next action.
  if (!document.hidden && !typed) offline ? trying(draw) : draw().catch((error) => ($("#fault").textContent = error.message));
}, REFRESH_DELAY);
document.body.classList.toggle("dark", matchMedia("(prefers-color-scheme: dark)").matches);
start();
