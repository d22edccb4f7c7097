//! Adds files from another tree to a checkout: links to what git does not track, and copies of the benchmark
//! code.
//!
//! A checkout has links into the user's working tree, so nothing here writes through a link.

use std::fs;
use std::io;
use std::os::unix::fs::symlink;
use std::path::Path;

use super::tree::{Tree, extension, file_name, is_compiled, is_python, parent};

/// Links all that a build has added to its own `built` checkout.
pub fn link_build_outputs(built: &Tree, checkout: &Path) -> io::Result<()> {
    for path in built.ignored.iter().chain(&built.untracked).chain(&built.environments) {
        link(&built.root, checkout, path, &|_| true)?;
    }
    Ok(())
}

/// Links the working tree's data and generated files, where the checkout lacks them. A module that git does
/// not ignore is new code, which the revision must not find.
pub fn link_data(working_tree: &Tree, checkout: &Path, is_built: bool) -> io::Result<()> {
    let is_wanted = |path: &Path| {
        // A folder with only the data of a new package could be imported, as a namespace package.
        let is_new_package =
            |folder: &Path| working_tree.is_package(folder) && !checkout.join(folder).exists();
        !(path.ancestors().skip(1).any(is_new_package) || is_built && is_compiled(path))
    };
    let link = |path: &Path| link(&working_tree.root, checkout, path, &is_wanted);
    for path in working_tree.ignored.iter().chain(&working_tree.environments) {
        link(path)?;
    }
    for path in &working_tree.untracked {
        // `pip install --target` puts packages in a folder of any name.
        if extension(parent(path)) == "dist-info" {
            link(parent(parent(path)))?;
        }
    }
    for path in &working_tree.untracked {
        if !is_python(path) || file_name(path) == "_version.py" {
            link(path)?;
        }
    }
    for path in &working_tree.tracked {
        if is_data(path) && !checkout.join(path).exists() && !working_tree.is_in_package(path) {
            link(path)?;
        }
    }
    Ok(())
}

/// Returns whether the file's format is one for input, and not for code or configuration.
pub fn is_data(path: &Path) -> bool {
    let formats = "arrow bin bz2 csv dat db gz jpg json jsonl ndjson npy npz parquet pickle pkl png sqlite tsv txt \
                   wav xml xz zip zst";
    formats.split(' ').any(|format| format == extension(path))
}

/// Links `path` of the tree at `source`, or those of its contents that the checkout lacks.
pub fn link(
    source: &Path,
    checkout: &Path,
    path: &Path,
    is_wanted: &dyn Fn(&Path) -> bool,
) -> io::Result<()> {
    let is_cache = path.iter().any(|part| part == "__pycache__" || part == ".pytest_cache");
    let is_blocked = |above: &Path| fs::symlink_metadata(checkout.join(above)).is_ok_and(|it| !it.is_dir());
    if is_cache || path.as_os_str().is_empty() || path.ancestors().any(is_blocked) || !is_wanted(path) {
        return Ok(());
    }
    let original = source.join(path);
    if !checkout.join(path).exists() {
        fs::create_dir_all(checkout.join(parent(path)))?;
        return symlink(original, checkout.join(path));
    }
    // Both have this folder. If it is a repository in the source, its files are not the checkout's to take.
    if original.is_dir() && !original.is_symlink() && !original.join(".git").exists() {
        for entry in fs::read_dir(original)? {
            link(source, checkout, &path.join(entry?.file_name()), is_wanted)?;
        }
    }
    Ok(())
}

/// Makes the checkout's file at `path` a copy of the working tree's, or removes it if that has none.
pub fn replace(working_tree: &Path, checkout: &Path, path: &Path) -> io::Result<()> {
    let original = working_tree.join(path);
    let folders: Vec<&Path> = path.ancestors().skip(1).collect();
    for folder in folders.into_iter().rev() {
        let place = checkout.join(folder);
        if fs::read_link(&place).is_ok_and(|target| target == working_tree.join(folder)) {
            return Ok(());
        }
        if fs::symlink_metadata(&place).is_ok_and(|it| !it.is_dir()) {
            fs::remove_file(place)?;
        }
    }
    let copy = checkout.join(path);
    match fs::symlink_metadata(&copy) {
        Ok(existing) if existing.is_dir() => fs::remove_dir_all(&copy)?,
        Ok(_) => fs::remove_file(&copy)?,
        Err(_) => {}
    }
    let Ok(metadata) = fs::symlink_metadata(&original) else { return Ok(()) };
    fs::create_dir_all(parent(&copy))?;
    if metadata.is_symlink() {
        symlink(fs::read_link(original)?, copy)
    } else if metadata.is_file() {
        fs::copy(original, copy).map(drop)
    } else {
        symlink(original, copy)
    }
}
