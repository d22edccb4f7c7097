// The page can be read without this script, which adds the theme button and the flame graphs' controls.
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

const ROW_HEIGHT = 22;

// Rebuilds a flame graph's tree from its elements, where each frame comes before those under it.
function readFrames(flame) {
  const latestAtLevel = [];
  return [...flame.querySelectorAll("g")].map((element) => {
    const box = element.querySelector("svg");
    const level = element.getAttribute("aria-level") - 1;
    const [x, width] = ["x", "width"].map((name) => parseFloat(box.getAttribute(name)));
    const [label, tooltip] = ["text", "title"].map((name) => element.querySelector(name).textContent);
    const frame = { element, box, level, x, width, label, tooltip, parent: latestAtLevel[level - 1], children: [] };
    frame.parent?.children.push(frame);
    latestAtLevel[level] = frame;
    return frame;
  });
}

// Finds the chains: the runs of two or more library frames that only pass their time on. The first frame of
// a chain stands for it while it is folded, and `after` is the frame that gets the time.
function findChains(frames) {
  const passesOn = (frame) => frame.element.hasAttribute("data-passes-on");
  const chains = [];
  for (const first of frames) {
    if (!passesOn(first) || (passesOn(first.parent) && first.parent.children[0] === first)) continue;
    let after = first;
    while (passesOn(after)) after = after.children[0];
    const length = after.level - first.level;
    if (length < 2) continue;
    first.chain = { first, after, length, isFolded: false };
    chains.push(first.chain);
  }
  return chains;
}

// Gives each frame its row, and the box that stands for it: its own, or that of the folded chain that hides it.
function assignRows(frames) {
  for (const frame of frames) {
    const above = frame.parent?.drawnAs;
    const isHidden = above?.chain?.isFolded && above.chain.after !== frame;
    frame.drawnAs = isHidden ? above : frame;
    frame.above = above;
    frame.row = above ? above.row + 1 : 0;
    frame.box.setAttribute("y", frame.row * ROW_HEIGHT);
  }
}

function setFolded(chain, isFolded) {
  const { element, label, tooltip } = chain.first;
  const folded = `… ${chain.length} library frames`;
  chain.isFolded = isFolded;
  element.classList.toggle("folded", isFolded);
  element.querySelector("text").textContent = isFolded ? folded : label;
  element.querySelector("title").textContent = isFolded ? `${tooltip} and ${chain.length - 1} more. Click to unfold` : tooltip;
}

// Highlights the frames whose labels contain the query, and says what share of the graph they cover.
function highlight(flame, frames, query) {
  const marked = new Set();
  let percent = 0;
  for (const frame of frames) {
    const isMatch = query !== "" && frame.level > 0 && frame.label.toLowerCase().includes(query);
    // The time of a match under another match has been counted already.
    if (isMatch && !frame.parent.isCounted) percent += frame.width;
    frame.isCounted = isMatch || frame.parent?.isCounted;
    if (isMatch) marked.add(frame.drawnAs);
  }
  for (const frame of frames) frame.element.classList.toggle("match", marked.has(frame));
  flame.classList.toggle("searching", query !== "");
  const bound = flame.classList.contains("partial") ? "at least " : "";
  const whole = flame.classList.contains("of-work") ? "instructions" : "time";
  const share = marked.size > 0 ? `Matches: ${bound}${percent.toFixed(1)} % of the ${whole}` : "No match";
  flame.querySelector("output").textContent = query === "" ? "" : share;
}

// Lets the mouse and the keyboard move around a flame graph, zoom into it and unfold its chains. Returns the
// functions that the page's controls call.
function makeInteractive(flame) {
  const status = flame.querySelector(".status");
  const hint = status.textContent;
  const frames = readFrames(flame);
  const chains = findChains(frames);
  const root = frames[0];
  // The frame that fills the width.
  let zoomed = root;
  // The frame that has the keyboard's focus, and is the graph's only stop for the Tab key.
  let current = root;
  let query = "";

  // Cuts off the rows whose frames are all too narrow to see, which would leave a blank under the graph.
  function fitHeight() {
    const visible = frames.filter((frame) => frame.isShown && (frame.width > zoomed.width / 500 || frame === current));
    const rows = Math.max(0, ...visible.map((frame) => frame.row + 1));
    flame.querySelector("svg").setAttribute("height", rows * ROW_HEIGHT);
  }

  // Stretches the target and its callers to the full width, and hides every frame outside them.
  function zoom(target) {
    zoomed = target;
    const callers = new Set();
    for (let frame = target; frame; frame = frame.above) callers.add(frame);
    const scale = 100 / (target.width || 100);
    for (const frame of frames) {
      frame.isInside = frame.parent === target || Boolean(frame.parent?.isInside);
      frame.isShown = frame.drawnAs === frame && (frame.isInside || callers.has(frame));
      const x = frame.isInside ? (frame.x - target.x) * scale : 0;
      const width = frame.isInside ? frame.width * scale : 100;
      frame.box.setAttribute("x", `${x}%`);
      frame.box.setAttribute("width", `${width}%`);
      frame.element.classList.toggle("hidden", !frame.isShown);
      frame.element.classList.toggle("tiny", width < 2);
    }
    fitHeight();
  }

  function setCurrent(frame) {
    current.element.setAttribute("tabindex", -1);
    current = frame;
    frame.element.setAttribute("tabindex", 0);
  }

  function fold(someChains, isFolded) {
    for (const chain of someChains) setFolded(chain, isFolded);
    assignRows(frames);
    setCurrent(current.drawnAs);
    zoom(zoomed.drawnAs);
    highlight(flame, frames, query);
  }

  function search(text) {
    query = text.trim().toLowerCase();
    highlight(flame, frames, query);
  }

  // Unfolds a folded chain, and zooms to the target on any other frame.
  function activate(frame, target) {
    if (frame.chain?.isFolded) fold([frame.chain], false);
    else zoom(target);
  }

  function select(frame) {
    setCurrent(frame);
    fitHeight();
    frame.element.focus();
  }

  function neighbour(step) {
    const row = frames.filter((frame) => frame.isShown && frame.row === current.row);
    return row[row.indexOf(current) + step];
  }

  const actions = {
    ArrowUp: () => select(current.above ?? current),
    ArrowDown: () => select(frames.find((frame) => frame.isShown && frame.above === current) ?? current),
    ArrowLeft: () => select(neighbour(-1) ?? current),
    ArrowRight: () => select(neighbour(1) ?? current),
    Home: () => select(root),
    Enter: () => activate(current, current),
    " ": () => activate(current, current),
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
    activate(frame, frame === zoomed ? root : frame);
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
  flame.querySelector(".readout").hidden = false;
  return { search, foldAll: (isFolded) => fold(chains, isFolded) };
}

// Connects the search box and the switches to every flame graph.
function enableFlameControls(controls) {
  const graphs = [...document.querySelectorAll(".flame")].map(makeInteractive);
  // A browser restores the controls' values when it reloads a page, so each is also applied at once.
  function connect(id, apply) {
    const input = document.getElementById(id);
    if (!input) return;
    input.addEventListener("input", () => apply(input));
    apply(input);
  }
  connect("fold", (input) => graphs.forEach((graph) => graph.foldAll(input.checked)));
  connect("search", (input) => graphs.forEach((graph) => graph.search(input.value)));
  connect("slow", (input) => {
    for (const graph of document.querySelectorAll("[data-calls]")) {
      graph.hidden = (graph.dataset.calls === "slow") !== input.checked;
    }
  });
  controls.hidden = false;
}

// Opens the section that a link leads to, in case it is folded.
function unfold(hash) {
  document.getElementById(hash.slice(1))?.setAttribute("open", "");
}

enableThemeButton(document.getElementById("theme"));
document.querySelectorAll("#flame-controls").forEach(enableFlameControls);
document.addEventListener("click", (event) => unfold(event.target.closest("a")?.hash ?? ""));
unfold(location.hash);
