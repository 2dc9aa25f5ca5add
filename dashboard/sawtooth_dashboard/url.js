// The browser alone writes the URL, and the controls of url.py only mirror it. Streamlit redraws on `popstate`.
if (!window.sawtoothFollowsUrl) {
  window.sawtoothFollowsUrl = true;
  const current = (...without) => {
    const params = new URLSearchParams(location.search);
    without.forEach((name) => params.delete(name));
    return params;
  };
  const go = (path, params) => {
    const url = path + (params.size ? `?${params}` : "");
    if (url === location.pathname + location.search) return;
    history.pushState({}, "", url);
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
  const mirror = () => {
    for (const control of document.querySelectorAll("[data-param]")) {
      if (control.mirrors === location.search) continue;
      control.mirrors = location.search;
      const asked = current().get(control.dataset.param) ?? control.dataset.usual;
      write(control, asked);
      if (read(control) !== asked) write(control, control.dataset.usual);
      if (control.type === "range") name(control);
    }
  };
  addEventListener("popstate", mirror);
  new MutationObserver(mirror).observe(document.body, { childList: true, subtree: true });
  mirror();

  addEventListener("input", ({ target }) => target.dataset.stops && name(target));
  addEventListener("change", ({ target }) => {
    const { param, clears } = target.dataset;
    const isHalfTyped = target.type === "date" && !(target.value && target.validity.valid);
    if (!param || isHalfTyped) return;
    const params = current("page", ...clears.split(" "));
    read(target) ? params.set(param, read(target)) : params.delete(param);
    go(location.pathname, params);
  });

  addEventListener("click", (event) => {
    const link = event.target.closest(".saw a, a[data-testid=stSidebarNavLink]");
    if (!link || event.ctrlKey || event.metaKey || event.shiftKey) return;
    event.preventDefault();
    event.stopPropagation();
    if (link.closest(".saw")) return go(link.pathname, new URLSearchParams(link.search));
    // Streamlit's menu would empty the URL.
    go(link.pathname, current("task", "thread"));
    if (matchMedia("(max-width: 768px)").matches) document.querySelector("[data-testid=stSidebarCollapseButton] button")?.click();
  }, true);
}
