//! Whose code a file holds: the user's, a package's or the standard library's.

use perfx_common::hook::{GENERATED_FOLDER, PACKAGE_FOLDERS, STANDARD_FOLDERS};

/// Whose code a file holds. The variants are ordered by how likely the user is to edit it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Origin {
    Application,
    Package,
    StandardLibrary,
}

impl Origin {
    pub fn of(file: &str) -> Self {
        let is_in = |folders: &[&str]| folders.iter().any(|folder| file.contains(folder));
        if is_in(&PACKAGE_FOLDERS) || file.contains(GENERATED_FOLDER) {
            Self::Package
        } else if file.starts_with("<frozen ") || is_in(&STANDARD_FOLDERS) {
            Self::StandardLibrary
        } else if file.starts_with('<') {
            // The code was generated with `exec`, as a dataclass's methods are.
            Self::Package
        } else {
            Self::Application
        }
    }
}

/// Returns the part of an installed file's path that lies inside the folder of packages.
pub fn path_in_packages(file: &str) -> Option<&str> {
    PACKAGE_FOLDERS.iter().find_map(|folder| Some(file.rsplit_once(folder)?.1))
}

/// Returns the name of the top-level package that an installed file belongs to.
pub fn package_of(file: &str) -> Option<&str> {
    path_in_packages(file)?.split(['/', '.']).next()
}

/// Returns whether this is the body of a script that a package has installed as a command. It only calls the package.
pub fn is_console_script(file: &str, name: &str) -> bool {
    name == "<module>" && file.rsplit_once("/bin/").is_some_and(|(_, command)| !command.contains(['/', '.']))
}

/// Returns the name by which a library's file is imported, or `None` if the path does not show it.
pub fn library_module(file: &str) -> Option<String> {
    if let Some(frozen) = file.strip_prefix("<frozen ") {
        return Some(frozen.trim_end_matches('>').to_owned());
    }
    let path = match path_in_packages(file) {
        Some(path) => path,
        // The minor version and a slash come before the module.
        None => STANDARD_FOLDERS.iter().find_map(|folder| file.rsplit_once(folder))?.1.split_once('/')?.1,
    };
    let stem = path.strip_suffix(".py")?;
    Some(stem.strip_suffix("/__init__").unwrap_or(stem).replace('/', "."))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_library_file_gives_its_module() {
        for (file, module) in [
            ("/v/lib/python3.12/site-packages/requests/sessions.py", Some("requests.sessions")),
            ("/usr/lib/python3.14t/json/__init__.py", Some("json")),
            ("<frozen importlib._bootstrap>", Some("importlib._bootstrap")),
            ("<string>", None),
            ("/srv/app.py", None),
        ] {
            assert_eq!(library_module(file).as_deref(), module);
        }
    }
}
