"""Reads perfx's reports with Chromium and cmark-gfm. Each reader prints what it found as JSON."""

import json
import pathlib
import subprocess
import xml.etree.ElementTree as xml

from chromium_client import Browser

# This script loads a trace with the engine behind Chromium's Performance panel.
LOAD_TRACE = """async (events) => {
  const Trace = await import("./models/trace/trace.js");
  const model = Trace.TraceModel.Model.createWithAllHandlers();
  await model.parse(events);
  const describe = ({entry, children}) =>
    ({name: entry.name, us: entry.dur, args: entry.args, inside: children.map(describe)});
  const processes = [...model.parsedTrace().data.Renderer.processes.values()];
  const threads = processes.flatMap((process) => [...process.threads.values()]);
  const pairs = events.filter((event) => ["b", "e"].includes(event.ph));
  return {
    tracks: threads.map((thread) => [...(thread.tree?.roots ?? [])].map(describe)),
    async: Trace.Helpers.Trace.createMatchedSortedSyntheticEvents(pairs)
      .map((event) => ({name: event.name, us: event.dur})),
  };
}"""

DESCRIBE_PAGE = """() => {
  const all = (selector) => [...document.querySelectorAll(selector)];
  const texts = (selector) => all(selector).map((element) => element.textContent);
  const shapes = "rect[data-hue], path, circle";
  return {
    verdict: texts("main > :first-child#verdict").join(),
    warnings: texts("#warnings li"),
    chapters: Object.fromEntries(all(".chapter").map((chapter) =>
      [chapter.querySelector("h2").textContent, chapter.textContent])),
    charts: Object.fromEntries(all(".card:has(h3):has(.chart, .band)").reverse().map((card) =>
      [card.querySelector("h3").textContent, card.querySelectorAll(shapes).length])),
    histogram: texts(".chapter[open] .marked rect title"),
    frames: all("[data-calls=all] .flame").map((flame) => flame.querySelectorAll("g").length),
    active: all("script, img, iframe, [onerror], a:not([href^='#'])").map((one) => one.localName),
  };
}"""

FOCUS = """({
  name: document.activeElement.id || document.activeElement.textContent,
  level: Number(document.activeElement.getAttribute("aria-level")),
  left: document.activeElement.querySelector("svg")?.x.baseVal.valueInSpecifiedUnits,
  share: document.activeElement.querySelector("svg")?.width.baseVal.valueInSpecifiedUnits,
  isMarked: getComputedStyle(document.activeElement).outlineStyle !== "none" ||
    getComputedStyle(document.activeElement.querySelector("rect")).strokeWidth === "4px",
})"""

# Each entry is a flame graph that can be seen, with the frames that can be seen in it.
FLAME_GRAPHS = """[...document.querySelectorAll(".flame")]
  .filter((flame) => flame.checkVisibility())
  .map((flame) => {
    const labels = (selector) => [...flame.querySelectorAll(selector)]
      .filter((frame) => !frame.matches(".hidden"))
      .map((frame) => frame.querySelector("text").textContent);
    const share = flame.querySelector("output").textContent;
    return {frames: labels("g"), matches: labels(".match"), share};
  })"""

LINKED_SECTION = """(() => {
  const section = document.querySelector(":target");
  const shown = (selector) => [...section.querySelectorAll(selector)]
    .filter((element) => element.checkVisibility());
  return {
    title: section.querySelector("h2").textContent,
    isInView: section.getBoundingClientRect().top < innerHeight,
    cards: shown("h3").map((title) => title.textContent),
    timeline: shown(".timeline g").map((box) => box.querySelector("title").textContent),
  };
})()"""

BRIGHTNESS = """["backgroundColor", "color"].map((name) =>
  Number(getComputedStyle(document.body)[name].match(/\\d+/)[0]))"""


def trace_events(*files):
    with Browser() as browser:
        browser.open("devtools://devtools/bundled/devtools_app.html")
        events = [json.loads(pathlib.Path(file).read_text())["traceEvents"] for file in files]
        print(json.dumps([browser.evaluate(f"({LOAD_TRACE})({json.dumps(e)})") for e in events]))


def use_keyboard(browser):
    def after(*keys):
        for key in keys:
            browser.press(key)
        return browser.evaluate(FOCUS)

    themes = {}
    for theme in ["dark", "light"]:
        browser.prefer(theme)
        themes[theme] = browser.evaluate(BRIGHTNESS)
    button = after("Tab")
    after("Enter")
    themes["toggled"] = browser.evaluate(BRIGHTNESS)

    stops = [after("Tab") for _ in range(30)]
    graphs = [index for index, stop in enumerate(stops) if stop["level"] == 1]
    roots = "document.querySelectorAll('[data-calls=all] [tabindex]')"
    browser.evaluate(f"[...{roots}].pop().focus()")
    # On a busy machine, waiting for a CPU can come before the workload's own frames.
    for key in ["ArrowDown"] + ["ArrowRight"] * 20:
        if "deep report_contents.py" in after(key)["name"]:
            break
    flame = [after(*["ArrowDown"] * 3), after("ArrowRight")]
    flame += [after("Enter"), after("Escape"), after("ArrowUp")]
    return {"themes": themes, "button": button, "graphs": graphs[:2], "flame": flame}


def pages(*files, keyboard=False):
    found = []
    with Browser() as browser:
        for file in files:
            url = pathlib.Path(file).absolute().as_uri()
            browser.resize(1200)
            browser.open(url)
            page = browser.evaluate(f"({DESCRIBE_PAGE})()")
            page["keyboard"] = use_keyboard(browser) if keyboard else None
            browser.resize(360)
            browser.evaluate("document.querySelectorAll('details').forEach((d) => d.open = true)")
            page["width"] = browser.evaluate("document.documentElement.scrollWidth")
            page["complaints"] = browser.complaints()
            page["fetched"] = [other for other in browser.fetched() if other != url]
            found.append(page)
    print(json.dumps(found))


def explore(file):
    """Uses the flame graphs' controls and follows the links, and prints what each step shows."""
    with Browser() as browser:
        browser.resize(1200)
        browser.open(pathlib.Path(file).absolute().as_uri())

        def after_click(selector, description=FLAME_GRAPHS):
            browser.click(selector)
            return browser.evaluate(description)

        def after_search(text):
            browser.click("#search")
            browser.evaluate("document.getElementById('search').select()")
            browser.call("Input.insertText", text=text)
            return browser.evaluate(FLAME_GRAPHS)

        seen = {"at first": browser.evaluate(FLAME_GRAPHS)}
        seen["views"] = after_search("VIEWS.py")
        seen["middleware"] = after_search("Middleware")
        seen["nothing"] = after_search("<b>")
        seen["chain clicked"] = after_click(".folded")
        seen["unfolded"] = after_click("#fold")
        browser.click("#fold")
        after_search("rank")
        seen["slow"] = after_click("#slow")
        seen["finding"] = after_click("#verdict a", LINKED_SECTION)
        seen["row"] = after_click("td a[href='#group-0-1']", LINKED_SECTION)
        print(json.dumps({**seen, "complaints": browser.complaints()}))


def markdown(file):
    extensions = ["-e", "table", "-e", "autolink", "-e", "strikethrough"]
    parsed = subprocess.check_output(["cmark-gfm", "--to", "xml", *extensions, file])
    elements = [(one.tag.rpartition("}")[2], one) for one in xml.fromstring(parsed).iter()]

    def text(element):
        leaves = [one.text or "" for one in element.iter() if len(one) == 0]
        return "".join(leaves).replace("\u2060", "")

    def texts(*tags):
        return [text(element) for tag, element in elements if tag in tags]

    rows = [[text(cell) for cell in row] for tag, row in elements if tag == "table_row"]
    kinds = sorted({tag for tag, _ in elements})
    found = {"headings": texts("heading"), "prose": texts("paragraph"), "html": texts("html_block")}
    print(json.dumps({"kinds": kinds, "rows": rows, **found}))
