// The page can be read without this. It adds the choice of theme, and zooming.
"use strict";

function offerThemes(button) {
  const root = document.documentElement;
  const system = matchMedia("(prefers-color-scheme: dark)");
  const isDark = () => (root.dataset.theme ? root.dataset.theme === "dark" : system.matches);
  const relabel = () => (button.textContent = isDark() ? "Light theme" : "Dark theme");
  button.addEventListener("click", () => {
    root.dataset.theme = isDark() ? "light" : "dark";
    relabel();
  });
  system.addEventListener("change", relabel);
  relabel();
  button.hidden = false;
}

function makeZoomable(flame) {
  const status = flame.querySelector(".status");
  const hint = status.textContent;
  const path = [];
  const frames = [...flame.querySelectorAll("g")].map((element) => {
    const box = element.querySelector("svg");
    const level = element.getAttribute("aria-level") - 1;
    const [x, width] = ["x", "width"].map((name) => parseFloat(box.getAttribute(name)));
    const frame = { element, box, level, x, width, parent: path[level - 1], children: [] };
    frame.parent?.children.push(frame);
    path[level] = frame;
    return frame;
  });
  let [zoomed, current] = [frames[0], frames[0]];

  // Deep frames that are too narrow to see would leave a blank under the graph.
  function fitHeight() {
    const seen = frames.filter((frame) => frame.isShown && (frame.width > zoomed.width / 500 || frame === current));
    const lowest = Math.max(0, ...seen.map((frame) => frame.box.y.baseVal.value + frame.box.height.baseVal.value));
    flame.querySelector("svg").setAttribute("height", lowest);
  }

  function zoom(target) {
    zoomed = target;
    const callers = new Set();
    for (let frame = target; frame; frame = frame.parent) callers.add(frame);
    const scale = 100 / (target.width || 100);
    for (const frame of frames) {
      const isInside = frame.level > target.level && frame.parent.isShown;
      frame.isShown = isInside || callers.has(frame);
      const [x, width] = isInside ? [(frame.x - target.x) * scale, frame.width * scale] : [0, 100];
      frame.box.setAttribute("x", `${x}%`);
      frame.box.setAttribute("width", `${width}%`);
      frame.element.classList.toggle("away", !frame.isShown);
      frame.element.classList.toggle("tiny", width < 2);
    }
    fitHeight();
  }

  function select(frame) {
    current.element.setAttribute("tabindex", -1);
    current = frame;
    frame.element.setAttribute("tabindex", 0);
    fitHeight();
    frame.element.focus();
  }

  function neighbour(step) {
    const row = frames.filter((frame) => frame.isShown && frame.level === current.level);
    return row[row.indexOf(current) + step];
  }

  const actions = {
    ArrowUp: () => select(current.parent ?? current),
    ArrowDown: () => select(current.children.find((frame) => frame.isShown) ?? current),
    ArrowLeft: () => select(neighbour(-1) ?? current),
    ArrowRight: () => select(neighbour(1) ?? current),
    Home: () => select(frames[0]),
    Enter: () => zoom(current),
    " ": () => zoom(current),
    Escape: () => zoom(frames[0]),
  };
  flame.addEventListener("keydown", (event) => {
    if (!Object.hasOwn(actions, event.key) || event.altKey || event.ctrlKey || event.metaKey) return;
    event.preventDefault();
    actions[event.key]();
  });
  const byElement = new Map(frames.map((frame) => [frame.element, frame]));
  const frameOf = (event) => byElement.get(event.target.closest("g"));
  flame.addEventListener("click", (event) => {
    const frame = frameOf(event);
    if (!frame) return;
    zoom(frame === zoomed ? frames[0] : frame);
    select(frame);
  });
  for (const kind of ["pointerover", "focusin"]) {
    flame.addEventListener(kind, (event) => {
      status.textContent = frameOf(event)?.element.querySelector("title").textContent ?? hint;
    });
  }
  for (const kind of ["pointerleave", "focusout"]) {
    flame.addEventListener(kind, () => (status.textContent = hint));
  }
  current.element.setAttribute("tabindex", 0);
  status.hidden = false;
  zoom(zoomed);
}

function unfold(hash) {
  document.getElementById(hash.slice(1))?.setAttribute("open", "");
}

offerThemes(document.getElementById("theme"));
document.querySelectorAll(".flame").forEach(makeZoomable);
document.addEventListener("click", (event) => unfold(event.target.closest("a")?.hash ?? ""));
unfold(location.hash);
