// The browser alone writes the URL, and the controls of url.py only mirror it. Streamlit redraws on `popstate`.
if (!window.sawtoothFollowsUrl) {
  window.sawtoothFollowsUrl = true;
  const TYPING_MS = 600;
  const OF_ONE_TASK = ["task", "thread", "step"];
  const PAGES = ["page", "agents_page", "alerts_page"];
  const current = (without = [], changes = {}) => {
    const params = new URLSearchParams(location.search);
    without.forEach((name) => params.delete(name));
    for (const [name, value] of Object.entries(changes)) value ? params.set(name, value) : params.delete(name);
    return params;
  };
  const addressOf = (path, params) => path + (params.size ? `?${params}` : "");
  const isHere = (url) => url === location.pathname + location.search;
  const go = (path, params, replaces = false) => {
    const url = addressOf(path, params);
    history[replaces || isHere(url) ? "replaceState" : "pushState"]({}, "", url);
    dispatchEvent(new PopStateEvent("popstate"));
  };

  const stops = (slider) => JSON.parse(slider.dataset.stops);
  const name = (slider) => {
    const label = stops(slider)[slider.value][1];
    slider.setAttribute("aria-valuetext", label);
    slider.labels[0].querySelector(".stop").textContent = label;
  };
  const read = (control) => {
    if (control.type === "checkbox") return control.checked ? "on" : "off";
    return control.type === "range" ? stops(control)[control.value][0] : control.value;
  };
  const write = (control, value) => {
    if (read(control) === value) return;
    if (control.type === "checkbox") control.checked = value === "on";
    else if (control.type === "range") control.value = stops(control).findIndex(([stop]) => stop === value);
    else control.value = value;
  };
  const show = (control) => {
    control.mirrors = location.search;
    const asked = current().get(control.dataset.param) ?? control.dataset.usual;
    write(control, asked);
    if (read(control) !== asked) write(control, control.dataset.usual);
    if (control.type === "range") name(control);
  };
  const mirror = () => {
    for (const control of document.querySelectorAll("[data-param]")) {
      if (control.mirrors !== location.search) show(control);
    }
  };
  addEventListener("popstate", mirror);
  new MutationObserver(mirror).observe(document.body, { childList: true, subtree: true });
  mirror();

  // What is typed counts after a short rest, and all of one visit to a field is one entry for Back.
  let typed = null, visited = null, timer;
  const isTyped = (control) => control.dataset?.param && ["text", "date"].includes(control.type);
  const commit = (control, value = read(control)) => {
    const { param, clears } = control.dataset;
    const params = current([...PAGES, ...clears.split(" ")], { [param]: value });
    if (isHere(addressOf(location.pathname, params))) return;
    go(location.pathname, params, control === visited);
    visited = isTyped(control) ? control : null;
  };
  const flush = (isDone) => {
    clearTimeout(timer);
    const control = typed;
    if (!control || !(isDone || control.validity.valid)) return;
    typed = null;
    commit(control, control.validity.valid ? control.value : "");
    show(control); // a date that was left empty or unfinished gives way to the usual one
  };
  addEventListener("input", ({ target }) => {
    if (target.dataset.stops) name(target);
    if (!isTyped(target)) return;
    typed = target;
    clearTimeout(timer);
    timer = setTimeout(flush, TYPING_MS);
  });
  addEventListener("change", ({ target }) => {
    if (!target.dataset.param || isTyped(target)) return;
    flush(true);
    commit(target);
  });
  addEventListener("keydown", ({ key }) => key === "Enter" && flush(true));
  addEventListener("focusout", ({ target, relatedTarget }) => {
    // A redraw now could replace a link while it is being pressed. Its click takes the text along.
    if (!(target.type === "text" && relatedTarget?.href)) flush(true);
    visited = null;
  });
  addEventListener("popstate", ({ isTrusted }) => isTrusted && (typed = visited = null));

  // A link holds only what it changes, as the URL may have moved on since the link was drawn.
  addEventListener("click", (event) => {
    const link = event.target.closest(".saw a[data-sets], [data-testid=stSidebar] a[data-testid$=NavLink]");
    if (!link || event.ctrlKey || event.metaKey || event.shiftKey) return;
    event.preventDefault();
    event.stopPropagation(); // Streamlit's menu would empty the URL
    flush(true);
    go(link.pathname, current(OF_ONE_TASK, JSON.parse(link.dataset.sets ?? "{}")));
    if (!link.dataset.sets && matchMedia("(max-width: 768px)").matches) {
      document.querySelector("[data-testid=stSidebarCollapseButton] button")?.click();
    }
  }, true);

  addEventListener("click", ({ target }) => {
    const step = target.closest(".vega-embed [aria-label]")?.getAttribute("aria-label").match(/^Step (\d+)/);
    if (step) go(location.pathname, current([], { step: step[1] }));

    // navigator.clipboard is missing where the dashboard is served over plain HTTP to other machines.
    const button = target.closest(".saw .paste button");
    if (!button) return;
    getSelection().selectAllChildren(button.previousElementSibling);
    if (document.execCommand("copy")) button.textContent = "Copied";
    setTimeout(() => (button.textContent = "Copy"), 2000);
  });
}
