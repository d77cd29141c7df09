// Prices the draft on each model in the picker, and sends the Connect form.
(() => {
  const rows = () => [...document.querySelectorAll(".mc-model")];
  let costs = {};
  let asked = 0;

  function show() {
    for (const row of rows()) row.querySelector(".mc-model-cost").textContent = costs[row.dataset.value] ?? "";
  }

  async function price() {
    const names = rows().map((row) => row.dataset.value);
    if (!names.length || meteredChat.state().running) return;
    const typed = { text: gradioParts.messageBox().value, replaces: Number(meteredChat.state().editing) || null };
    const mine = ++asked;
    const answer = await meteredChat.post("model_costs", { ...typed, names }).then((sent) => sent.json(), () => ({}));
    if (mine !== asked) return;
    costs = answer;
    show();
  }

  meteredChat.on("priced", (draft) => {
    if (draft.counting) meteredChat.recount(); // the server's exact count is on its way
    price();
  });
  meteredChat.on("panel", () => {
    show(); // a redraw empties the figures
    price();
  });

  document.addEventListener("submit", async (event) => {
    const form = event.target;
    if (form.id !== "connect") return;
    event.preventDefault();
    if (form.ariaBusy === "true") return;
    const { service, base_url, api_key, model_name } = Object.fromEntries(new FormData(form));
    const other = service === "other";
    const said = form.querySelector("output");
    const say = (sentence) => {
      said.textContent = sentence;
      said.scrollIntoView({ block: "nearest" }); // it lies below the button, which may end the screen
    };
    form.ariaBusy = "true";
    say(form.dataset.testing);
    try {
      const given = { address: other ? base_url : service, key: api_key, model: other ? model_name : "" };
      const { model } = await (await meteredChat.post("connect", given)).json();
      form.reset();
      said.textContent = "";
      meteredChat.run("choose_model", model);
    } catch (error) {
      say(error.message);
    }
    form.ariaBusy = "false";
  });
})();
