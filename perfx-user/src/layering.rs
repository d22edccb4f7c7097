//! Holds the modules to the table in docs/architecture.md.

use std::fs;
use std::path::Path;

/// Each row's modules, and all that they may use.
fn table() -> Vec<(Vec<&'static str>, Vec<&'static str>)> {
    let (_, section) = include_str!("../../docs/architecture.md").split_once("## Modules").unwrap();
    let names = |cell: &'static str| cell.split('`').skip(1).step_by(2).collect::<Vec<_>>();
    let (mut rows, mut above): (Vec<(Vec<_>, _)>, Vec<_>) = Default::default();
    for line in section.lines().filter(|line| line.starts_with("| `")) {
        let cells: Vec<&str> = line.split('|').map(str::trim).collect();
        let (own, listed) =
            (names(cells[1]), if cells[3] == "all" { above.clone() } else { names(cells[3]) });
        assert!(listed.iter().all(|used| above.contains(used)), "{own:?} comes before what it uses");
        above.extend(&own);
        let first_row = rows.first().map_or(&own, |(modules, _)| modules);
        let allowed = [&own[..], first_row, &listed].concat();
        rows.push((own, allowed));
    }
    rows
}

/// What a file, or the files in a folder, use against the table. It is `depth` modules below the root.
fn breaches(path: &Path, depth: usize, allowed: &[&str]) -> Vec<String> {
    if path.is_dir() {
        let inner = fs::read_dir(path).unwrap().map(|entry| entry.unwrap().path());
        return inner
            .flat_map(|file| breaches(&file, depth + usize::from(!file.ends_with("mod.rs")), allowed))
            .collect();
    }
    if path.extension().is_none_or(|ending| ending != "rs") || path.ends_with("fuzz.rs") {
        return Vec::new();
    }
    let source = fs::read_to_string(path).unwrap().replace(&"super::".repeat(depth), "crate::");
    let without_tests = source.split("#[cfg(test)]\nmod tests {").next().unwrap();
    let paths = without_tests.split("crate::").skip(1);
    let used = paths.filter_map(|rest| rest.split(|letter: char| !letter.is_ascii_lowercase()).next());
    used.filter(|name| !allowed.contains(name))
        .map(|name| format!("{} uses `{name}`", path.display()))
        .collect()
}

#[test]
fn each_module_uses_only_what_the_architecture_allows() {
    let (rows, mut found) = (table(), Vec::new());
    for entry in fs::read_dir(Path::new(env!("CARGO_MANIFEST_DIR")).join("src")).unwrap() {
        let path = entry.unwrap().path();
        let name = path.file_stem().unwrap().to_str().unwrap();
        match rows.iter().find(|(modules, _)| modules.contains(&name)) {
            Some((_, allowed)) => found.extend(breaches(&path, 1, allowed)),
            None if ["lib", "main", "fuzz", "layering"].contains(&name) => {}
            None => found.push(format!("`{name}` has no row")),
        }
    }
    assert!(found.is_empty(), "{found:#?}");
}
