//! What the user's project consists of: its files, the names by which they are imported, and its packages.

use std::collections::{BTreeSet, HashMap};
use std::path::{Path, PathBuf};

use super::distributions::{Distribution, normalize};
use super::tree::{Tree, file_name, is_python, parent, stem};

const PROJECT_FILES: [&str; 3] = ["pyproject.toml", "setup.py", "setup.cfg"];
/// The folders in which projects commonly keep their packages.
const SOURCE_FOLDERS: [&str; 3] = ["src", "lib", "python"];
/// What lies in these folders is not installed with the project, even if it is a package.
const NOT_INSTALLED: [&str; 9] =
    ["benches", "benchmarks", "doc", "docs", "examples", "test", "tests", "third_party", "vendor"];

pub struct Project {
    pub tree: Tree,
    /// The folders that may be on `sys.path`, relative to the tree's root.
    pub import_roots: BTreeSet<PathBuf>,
    /// The path of each module in the tree, by its path in an installation.
    modules: HashMap<PathBuf, PathBuf>,
    /// The names in the project's pyproject.toml files.
    names: BTreeSet<String>,
}

fn is_installable(path: &Path) -> bool {
    !parent(path).iter().any(|part| NOT_INSTALLED.iter().any(|name| part == *name))
}

fn declared_name(pyproject: &str) -> Option<String> {
    let table = toml::de::DeTable::parse(pyproject).ok()?;
    let section = match table.get_ref().get("project") {
        Some(project) => project,
        None => table.get_ref().get("tool")?.get_ref().get("poetry")?,
    };
    Some(normalize(section.get_ref().get("name")?.get_ref().as_str()?))
}

impl Project {
    pub fn new(tree: Tree) -> Self {
        let mut homes = vec![Path::new("")];
        let mut names = BTreeSet::new();
        for path in
            tree.files().filter(|path| PROJECT_FILES.contains(&file_name(path)) && is_installable(path))
        {
            homes.push(parent(path));
            if file_name(path) == "pyproject.toml" {
                names.extend(declared_name(&tree.text(path)));
            }
        }
        let mut import_roots = BTreeSet::new();
        for home in homes {
            import_roots.insert(home.to_owned());
            import_roots.extend(SOURCE_FOLDERS.map(|folder| home.join(folder)));
        }
        import_roots.retain(|folder| !tree.is_package(folder));

        let mut modules = HashMap::new();
        for path in tree.files().filter(|path| is_python(path) && is_installable(path)) {
            let root = path.ancestors().find(|folder| import_roots.contains(*folder));
            if let Some(installed) = root.and_then(|root| path.strip_prefix(root).ok()) {
                modules.insert(installed.to_owned(), path.to_owned());
            }
        }
        Self { tree, import_roots, modules, names }
    }

    /// Returns the project's file that would be installed at `path`, which is relative to `site-packages`.
    pub fn source_of(&self, path: &Path) -> Option<&Path> {
        self.modules.get(path).map(PathBuf::as_path)
    }

    /// Lists the names of the top-level modules and packages, of those that do not lie in `excluded`.
    pub fn top_level_names(&self, excluded: Option<&Path>) -> BTreeSet<String> {
        let modules =
            self.modules.iter().filter(|(_, path)| !excluded.is_some_and(|it| path.starts_with(it)));
        modules.filter_map(|(path, _)| Some(stem(Path::new(path.iter().next()?)).to_owned())).collect()
    }

    /// Lists the names under which an installed copy of the project may be imported.
    pub fn import_names(&self) -> BTreeSet<String> {
        let mut names = self.top_level_names(None);
        names.extend(self.names.iter().map(|name| name.replace('-', "_")));
        names
    }

    pub fn is_named(&self, name: &str) -> bool {
        self.names.contains(&normalize(name))
    }

    /// Returns whether `distribution` is an installation of the project, or of a part of it.
    pub fn owns(&self, distribution: &Distribution) -> bool {
        self.is_named(&distribution.name)
            || distribution.source().is_some_and(|source| self.tree.relative(&source.folder).is_some())
    }

    /// Returns the dotted name of the module or the package at `path`.
    pub fn module_name(&self, path: &Path) -> String {
        let packages = path.ancestors().skip(1).take_while(|folder| self.tree.is_package(folder));
        let mut parts: Vec<&str> = std::iter::once(path).chain(packages).map(stem).collect();
        parts.reverse();
        parts.join(".")
    }
}
