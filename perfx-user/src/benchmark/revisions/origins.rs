//! Tells where a file that a worker has loaded comes from.

use std::collections::HashMap;
use std::path::{Path, PathBuf};

use super::distributions;
use super::project::Project;
use super::tree::{is_compiled, is_site_packages, stem};

pub enum Origin {
    /// The file is in the working tree, at this relative path. git may ignore it.
    WorkingTree(PathBuf),
    /// The file is an installed or built copy of the project's code. It may have a source in the tree.
    Copy { source: Option<PathBuf> },
    /// The file belongs to Python, or to another project.
    Other,
}

/// The project's own files in a folder of installed packages. The value says if the install is editable.
type InstalledFiles = HashMap<PathBuf, bool>;

#[derive(Default)]
pub struct Origins {
    /// Has `None` for a folder that holds no installed packages.
    folders: HashMap<PathBuf, Option<InstalledFiles>>,
}

/// Returns the path of the module with this `name` and `file`, from the folder on `sys.path` that holds it.
fn import_path<'a>(name: &str, file: &'a Path) -> Option<&'a Path> {
    let depth = name.split('.').count() + usize::from(stem(file) == "__init__");
    file.strip_prefix(file.ancestors().nth(depth)?).ok()
}

fn installed_files(project: &Project, folder: &Path) -> Option<InstalledFiles> {
    let installed = distributions::list(folder);
    if installed.is_empty() && !is_site_packages(folder) {
        return None;
    }
    let mut files = InstalledFiles::new();
    for distribution in installed.iter().filter(|distribution| project.owns(distribution)) {
        let is_editable = distribution.source().is_some_and(|source| source.is_editable);
        files.extend(distribution.files().into_iter().map(|file| (file, is_editable)));
    }
    Some(files)
}

impl Origins {
    /// `name` is the module's name, and `file` its real path.
    pub fn find(&mut self, project: &Project, name: &str, file: &Path) -> Origin {
        let in_tree = project.tree.relative(file);
        if let Some(path) = in_tree.filter(|path| project.tree.tracked.contains(*path)) {
            return Origin::WorkingTree(path.to_owned());
        }
        let source_of = |path: Option<&Path>| project.source_of(path?).map(Path::to_owned);
        for folder in file.ancestors().skip(1).take_while(|folder| *folder != project.tree.root) {
            let entry = self.folders.entry(folder.to_owned());
            let Some(installed) = entry.or_insert_with(|| installed_files(project, folder)) else { continue };
            let source = source_of(file.strip_prefix(folder).ok());
            let is_copy = match installed.get(file) {
                // The Python files of an editable install only lead to the working tree.
                Some(true) => is_compiled(file),
                Some(false) => true,
                None => source.is_some(),
            };
            // The project's own modules are not installed packages, if they are untracked.
            if source.is_some() && source.as_deref() == in_tree {
                break;
            }
            return if is_copy { Origin::Copy { source } } else { Origin::Other };
        }
        let Some(path) = in_tree else { return Origin::Other };
        match source_of(import_path(name, file)) {
            // A build folder, such as build/lib, holds copies that git ignores.
            Some(source) if source != path && !project.tree.has(path) => {
                Origin::Copy { source: Some(source) }
            }
            _ => Origin::WorkingTree(path.to_owned()),
        }
    }
}
