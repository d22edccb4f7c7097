//! Checks the layering of the source: no modules import each other, at any depth, and each top-level module
//! uses only what the table in docs/architecture.md allows.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::Path;

use syn::punctuated::Punctuated;
use syn::visit::Visit;
use syn::{Item, UseTree};

/// A path from the root of a crate, without `crate`.
type ItemPath = Vec<String>;

/// The paths that one module's code refers to, leaving out its tests.
#[derive(Default)]
struct Module {
    /// The paths that its `use` lines bring into scope, by the names that they get.
    imports: BTreeMap<String, ItemPath>,
    /// The paths that it depends on, as they are written. A re-export is not a dependency.
    uses: Vec<ItemPath>,
}

impl Module {
    fn add_import(&mut self, mut path: ItemPath, tree: &UseTree, is_reexport: bool) {
        let name = match tree {
            UseTree::Path(step) => {
                path.push(step.ident.to_string());
                return self.add_import(path, &step.tree, is_reexport);
            }
            UseTree::Group(group) => {
                return group.items.iter().for_each(|tree| self.add_import(path.clone(), tree, is_reexport));
            }
            UseTree::Glob(_) => return self.uses.push(path),
            UseTree::Name(leaf) if leaf.ident == "self" => path[path.len() - 1].clone(),
            UseTree::Name(leaf) => {
                path.push(leaf.ident.to_string());
                leaf.ident.to_string()
            }
            UseTree::Rename(leaf) => {
                path.push(leaf.ident.to_string());
                leaf.rename.to_string()
            }
        };
        if !is_reexport || path[0] == "crate" || path[0] == "super" {
            self.uses.push(path.clone());
        }
        self.imports.insert(name, path);
    }
}

impl Visit<'_> for Module {
    fn visit_item(&mut self, item: &Item) {
        match item {
            Item::Use(line) if !is_for_tests(&line.attrs) => {
                let is_reexport = !matches!(line.vis, syn::Visibility::Inherited);
                self.add_import(Vec::new(), &line.tree, is_reexport);
            }
            Item::Use(_) => {}
            Item::Mod(syn::ItemMod { attrs, .. })
            | Item::Fn(syn::ItemFn { attrs, .. })
            | Item::Impl(syn::ItemImpl { attrs, .. })
                if is_for_tests(attrs) => {}
            _ => syn::visit::visit_item(self, item),
        }
    }

    fn visit_path(&mut self, path: &syn::Path) {
        self.uses.push(path.segments.iter().map(|segment| segment.ident.to_string()).collect());
        syn::visit::visit_path(self, path);
    }

    fn visit_visibility(&mut self, _: &syn::Visibility) {}

    fn visit_macro(&mut self, call: &syn::Macro) {
        let arguments = call.parse_body_with(Punctuated::<syn::Expr, syn::Token![,]>::parse_terminated);
        arguments.iter().flatten().for_each(|argument| self.visit_expr(argument));
    }
}

fn is_for_tests(attributes: &[syn::Attribute]) -> bool {
    attributes.iter().any(|attribute| {
        attribute.path().is_ident("cfg")
            && attribute.parse_args::<syn::Ident>().is_ok_and(|name| name == "test")
    })
}

/// The modules of one crate that have files of their own in its source folder.
#[derive(Default)]
struct Crate {
    modules: BTreeMap<ItemPath, Module>,
}

impl Crate {
    fn read(package: &str) -> Self {
        let sources = Path::new(env!("CARGO_MANIFEST_DIR")).join("..").join(package).join("src");
        Self::parse(&|module| {
            let stem = sources.join(if module.is_empty() { "lib".to_owned() } else { module.join("/") });
            let file =
                [stem.with_extension("rs"), stem.join("mod.rs")].into_iter().find(|file| file.exists());
            fs::read_to_string(file.unwrap()).unwrap()
        })
    }

    fn parse(source_of: &dyn Fn(&[String]) -> String) -> Self {
        let mut parsed = Self::default();
        let mut pending = vec![ItemPath::new()];
        while let Some(path) = pending.pop() {
            let file = syn::parse_file(&source_of(&path)).unwrap();
            let mut module = Module::default();
            module.visit_file(&file);
            for item in &file.items {
                if let Item::Mod(child) = item
                    && child.content.is_none()
                    && !is_for_tests(&child.attrs)
                {
                    let name = child.ident.to_string();
                    if child.attrs.iter().any(|attribute| attribute.path().is_ident("path")) {
                        // The file belongs to another crate, so the module counts as an import from there.
                        module.imports.insert(name.clone(), vec![name]);
                    } else {
                        pending.push([&path[..], &[name]].concat());
                    }
                }
            }
            parsed.modules.insert(path, module);
        }
        parsed
    }

    /// Resolves `path` as it is written in the module `scope`, and returns the module that defines the item.
    /// Returns `None` for an item of another crate.
    fn resolve(&self, scope: &[String], path: &[String]) -> Option<ItemPath> {
        let mut module = scope.to_vec();
        for (index, segment) in path.iter().enumerate() {
            let child = [&module[..], std::slice::from_ref(segment)].concat();
            match segment.as_str() {
                "crate" => module.clear(),
                "self" => {}
                "super" => _ = module.pop(),
                _ if self.modules.contains_key(&child) && path.len() > 1 => module = child,
                name => {
                    return match self.modules[&module].imports.get(name) {
                        Some(import) if import[0] == name => None,
                        Some(import) => self.resolve(&module, &[import, &path[index + 1..]].concat()),
                        None if index == 0 => None,
                        None => Some(module),
                    };
                }
            }
        }
        Some(module)
    }

    /// Returns a pair `(user, used)` for each module that uses another module's items.
    fn dependencies(&self) -> BTreeSet<(ItemPath, ItemPath)> {
        let mut pairs = BTreeSet::new();
        for (user, module) in &self.modules {
            let used = module.uses.iter().filter_map(|path| self.resolve(user, path));
            pairs.extend(used.filter(|used| used != user).map(|used| (user.clone(), used)));
        }
        pairs
    }

    /// Describes each dependency that is part of a cycle. A dependency of `a::x` on `b::y` counts as one of
    /// `a` on `b`, the two siblings that contain them. A folder's own `mod.rs` counts as a sibling of its
    /// children.
    fn cycles(&self) -> Vec<String> {
        let mut edges: BTreeMap<(ItemPath, ItemPath), String> = BTreeMap::new();
        for (user, used) in self.dependencies() {
            let shared = user.iter().zip(&used).take_while(|(one, other)| one == other).count();
            let sibling = |path: &ItemPath| {
                let name = path.get(shared).map_or("mod.rs", String::as_str);
                [&path[..shared], &[name.to_owned()]].concat()
            };
            edges.insert(
                (sibling(&user), sibling(&used)),
                format!("{} uses {}", user.join("::"), used.join("::")),
            );
        }
        let leads_to = |start: &ItemPath, goal: &ItemPath| {
            let mut reached = BTreeSet::new();
            let mut pending = vec![start];
            while let Some(next) = pending.pop() {
                if reached.insert(next) {
                    pending.extend(edges.keys().filter(|(from, _)| from == next).map(|(_, to)| to));
                }
            }
            reached.contains(goal)
        };
        edges
            .iter()
            .filter(|((from, to), _)| leads_to(to, from))
            .map(|(_, example)| example.clone())
            .collect()
    }
}

#[test]
fn no_modules_import_each_other_at_any_depth() {
    for package in
        ["perfx-user", "perfx-results", "perfx-host", "perfx-python", "perfx-common", "perfx-helper"]
    {
        let cycles = Crate::read(package).cycles();
        assert!(cycles.is_empty(), "these dependencies in {package} form cycles: {cycles:#?}");
    }
}

#[test]
fn a_cycle_is_found_through_a_parent_a_reexport_and_a_nested_module() {
    let cycles = |files: &[(&str, &str)]| {
        let files = files.iter().copied().collect::<BTreeMap<_, _>>();
        Crate::parse(&|module| files[module.join("::").as_str()].to_owned()).cycles()
    };
    let parent = ("", "mod a; struct Shared; fn run() { a::work() }");
    assert_eq!(cycles(&[parent, ("a", "use super::Shared;")]).len(), 2);
    assert_eq!(cycles(&[parent, ("a", "#[cfg(test)] mod tests { use crate::Shared; }")]).len(), 0);

    let root = ("", "mod a; mod b; pub use a::A; pub use b::B;");
    let nested = [root, ("a", "mod deep;"), ("a::deep", "fn f() { println!(\"{}\", crate::B) }")];
    assert_eq!(cycles(&[&nested[..], &[("b", "")]].concat()).len(), 0);
    assert_eq!(cycles(&[&nested[..], &[("b", "use super::A;")]].concat()), ["a::deep uses b", "b uses a"]);
}

/// Reads the table of modules in docs/architecture.md. A module may use the modules in its own row, those in
/// the first row, and those that its row lists under "uses".
fn allowed_by_the_architecture() -> BTreeMap<&'static str, BTreeSet<&'static str>> {
    let (_, section) = include_str!("../docs/architecture.md").split_once("## Modules").unwrap();
    let rows =
        section.lines().skip_while(|line| !line.starts_with("| `")).take_while(|line| line.starts_with('|'));
    let names = |cell: &'static str| cell.split('`').skip(1).step_by(2).collect::<BTreeSet<_>>();
    let mut allowed = BTreeMap::new();
    let mut first_row = None;
    for row in rows {
        let cells: Vec<&str> = row.split('|').map(str::trim).collect();
        let own = names(cells[1]);
        let above: BTreeSet<&str> = allowed.keys().copied().collect();
        let listed = if cells[3] == "all" { above.clone() } else { names(cells[3]) };
        assert!(listed.is_subset(&above), "{own:?} comes before what it uses");
        let usable = &(&own | &listed) | first_row.get_or_insert(own.clone());
        allowed.extend(own.into_iter().map(|module| (module, usable.clone())));
    }
    allowed
}

#[test]
fn each_module_uses_only_what_the_architecture_allows() {
    let source = Crate::read("perfx-user");
    let allowed = allowed_by_the_architecture();
    let top_level: BTreeSet<&str> =
        source.modules.keys().filter_map(|path| Some(path.first()?.as_str())).collect();
    assert_eq!(top_level, allowed.keys().copied().collect(), "each module needs a row");

    let mut breaches = Vec::new();
    for (user, used) in source.dependencies() {
        if let (Some(from), Some(to)) = (user.first(), used.first())
            && !allowed[from.as_str()].contains(to.as_str())
        {
            breaches.push(format!("{} uses {}", user.join("::"), used.join("::")));
        }
    }
    assert!(breaches.is_empty(), "{breaches:#?}");
}
