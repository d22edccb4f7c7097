//! Every relative link in the documentation leads to a file and a heading that exist, and so does every
//! mention of a page in the source code.

use std::collections::HashSet;
use std::fs;
use std::path::{Path, PathBuf};

use perfx_tests::paths;
use pulldown_cmark::{Event, Options, Parser, Tag, TagEnd};

/// The files and folders in which a comment, a message or a help text can name a page.
const SOURCES: [&str; 11] = [
    "deploy",
    "docs/result.schema.json",
    "examples",
    "perfx-common",
    "perfx-ebpf",
    "perfx-helper",
    "perfx-results",
    "perfx-user",
    "pyproject.toml",
    "tests",
    "xtask",
];

fn is_markdown(path: &Path) -> bool {
    path.extension().is_some_and(|extension| extension == "md")
}

fn read(path: &Path) -> String {
    String::from_utf8_lossy(&fs::read(paths::root().join(path)).unwrap()).into_owned()
}

/// Lists the targets of a page's links and images, including those in `<a>` and `<img>` tags.
fn link_targets(markdown: &str) -> Vec<String> {
    let mut targets = Vec::new();
    for event in Parser::new_ext(markdown, Options::ENABLE_TABLES) {
        match event {
            Event::Start(Tag::Link { dest_url, .. } | Tag::Image { dest_url, .. }) => {
                targets.push(dest_url.into_string());
            }
            Event::Html(html) | Event::InlineHtml(html) => {
                for attribute in [" href=\"", " src=\""] {
                    for rest in html.split(attribute).skip(1) {
                        targets.push(rest.split('"').next().unwrap().to_owned());
                    }
                }
            }
            _ => {}
        }
    }
    targets
}

/// Lists the anchors that GitHub gives to a page's headings.
fn anchors(markdown: &str) -> HashSet<String> {
    let mut anchors = HashSet::new();
    let mut heading = String::new();
    for event in Parser::new_ext(markdown, Options::ENABLE_TABLES) {
        match event {
            Event::Start(Tag::Heading { .. }) => heading.clear(),
            Event::Text(text) | Event::Code(text) => heading.push_str(&text),
            Event::End(TagEnd::Heading(_)) => {
                let mut slug = heading.to_lowercase().replace(' ', "-");
                slug.retain(|letter| letter.is_alphanumeric() || "-_".contains(letter));
                // A repeated heading gets the suffix -1, then -2, and so on.
                let mut anchor = slug.clone();
                let mut repeats = 0;
                while !anchors.insert(anchor) {
                    repeats += 1;
                    anchor = format!("{slug}-{repeats}");
                }
            }
            _ => {}
        }
    }
    anchors
}

/// Lists the paths of pages that a source file names, each with its anchor if it has one.
fn mentioned_pages(source: &str) -> Vec<&str> {
    let is_part_of_path = |letter: char| letter.is_ascii_alphanumeric() || "/._-#".contains(letter);
    let mut pages = Vec::new();
    for word in source.split(|letter| !is_part_of_path(letter)) {
        let path = word.trim_end_matches('.').trim_start_matches("../");
        let file = path.split('#').next().unwrap();
        if path.starts_with("docs/") && is_markdown(Path::new(file)) {
            pages.push(path);
        }
    }
    pages
}

/// Returns whether `target` exists, and has the heading that its anchor names. It is relative to `page`.
fn exists(page: &Path, target: &str) -> bool {
    let (file, anchor) = target.split_once('#').unwrap_or((target, ""));
    let path = if file.is_empty() { page.to_owned() } else { page.parent().unwrap().join(file) };
    if !paths::root().join(&path).exists() {
        return false;
    }
    anchor.is_empty() || !is_markdown(&path) || anchors(&read(&path)).contains(anchor)
}

fn files_under(places: &[&str]) -> Vec<PathBuf> {
    places.iter().flat_map(paths::files_under).collect()
}

#[test]
fn every_relative_link_and_anchor_exists() {
    let mut checked = 0;
    let mut broken = Vec::new();
    for page in files_under(&["README.md", "CHANGELOG.md", "docs"]).iter().filter(|path| is_markdown(path)) {
        for target in link_targets(&read(page)).iter().filter(|target| !target.contains("://")) {
            checked += 1;
            if !exists(page, target) {
                broken.push(format!("{}: {target}", page.display()));
            }
        }
    }
    assert!(broken.is_empty(), "these links lead nowhere:\n{}", broken.join("\n"));
    assert!(checked >= 50, "only {checked} links were found");
}

#[test]
fn every_page_that_a_source_file_names_exists() {
    let mut checked = 0;
    let mut broken = Vec::new();
    for file in files_under(&SOURCES) {
        for target in mentioned_pages(&read(&file)) {
            checked += 1;
            // A source file gives a page's path from the root of the repository, so the path is resolved as
            // if it were a link in the README.
            if !exists(Path::new("README.md"), target) {
                broken.push(format!("{}: {target}", file.display()));
            }
        }
    }
    assert!(broken.is_empty(), "these pages or headings do not exist:\n{}", broken.join("\n"));
    assert!(checked >= 10, "only {checked} mentions were found");
}

#[test]
fn a_missing_file_or_heading_is_noticed() {
    let page = Path::new("docs/development.md");
    assert!(exists(page, "#kernels") && exists(page, "../README.md"));
    assert!(!exists(page, "#no-such-heading") && !exists(page, "CHANGELOG.md"));
    let markdown = "# The `-v` flag, again\n# The -v flag again\n`[a](code)` [b](link) <img src=\"picture\">";
    assert_eq!(link_targets(markdown), ["link", "picture"]);
    assert_eq!(anchors(markdown), ["the--v-flag-again", "the--v-flag-again-1"].map(String::from).into());
}
