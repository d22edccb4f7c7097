// The page can be read without this script, which adds the theme button and zooming in flame graphs.
"use strict";

// Makes the button switch between the light and the dark theme, starting from the system's.
function enableThemeButton(button) {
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

// Rebuilds a flame graph's tree from its elements, where each frame comes before those under it.
function readFrames(flame) {
  const latestAtLevel = [];
  return [...flame.querySelectorAll("g")].map((element) => {
    const box = element.querySelector("svg");
    const level = element.getAttribute("aria-level") - 1;
    const [x, width] = ["x", "width"].map((name) => parseFloat(box.getAttribute(name)));
    const frame = { element, box, level, x, width, parent: latestAtLevel[level - 1], children: [] };
    frame.parent?.children.push(frame);
    latestAtLevel[level] = frame;
    return frame;
  });
}

// Lets the mouse and the keyboard move around a flame graph and zoom into it.
function makeZoomable(flame) {
  const status = flame.querySelector(".status");
  const hint = status.textContent;
  const frames = readFrames(flame);
  const root = frames[0];
  // The frame that fills the width.
  let zoomed = root;
  // The frame that has the keyboard's focus, and is the graph's only stop for the Tab key.
  let current = root;

  // Cuts off the levels whose frames are all too narrow to see, which would leave a blank under the graph.
  function fitHeight() {
    const visible = frames.filter((frame) => frame.isShown && (frame.width > zoomed.width / 500 || frame === current));
    const lowest = Math.max(0, ...visible.map((frame) => frame.box.y.baseVal.value + frame.box.height.baseVal.value));
    flame.querySelector("svg").setAttribute("height", lowest);
  }

  // Stretches the target and its callers to the full width, and hides every frame outside them.
  function zoom(target) {
    zoomed = target;
    const callers = new Set();
    for (let frame = target; frame; frame = frame.parent) callers.add(frame);
    const scale = 100 / (target.width || 100);
    for (const frame of frames) {
      const isInside = frame.level > target.level && frame.parent.isShown;
      frame.isShown = isInside || callers.has(frame);
      const x = isInside ? (frame.x - target.x) * scale : 0;
      const width = isInside ? frame.width * scale : 100;
      frame.box.setAttribute("x", `${x}%`);
      frame.box.setAttribute("width", `${width}%`);
      frame.element.classList.toggle("hidden", !frame.isShown);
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
    Home: () => select(root),
    Enter: () => zoom(current),
    " ": () => zoom(current),
    Escape: () => zoom(root),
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
    zoom(frame === zoomed ? root : frame);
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

// Opens the section that a link leads to, in case it is folded.
function unfold(hash) {
  document.getElementById(hash.slice(1))?.setAttribute("open", "");
}

enableThemeButton(document.getElementById("theme"));
document.querySelectorAll(".flame").forEach(makeZoomable);
document.addEventListener("click", (event) => unfold(event.target.closest("a")?.hash ?? ""));
unfold(location.hash);
