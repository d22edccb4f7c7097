//! Decides whether code that has no rule is worth a request to perfx.
//!
//! A request stops the program until it is answered. So perfx lists in the mailbox the modules, files
//! and function names that it is interested in, and the helper asks only about those.

use crate::hook::{INTERESTS_BYTES, interest};
use crate::mailbox::{MAILBOX, settings};
use crate::python::{self, OPTIMIZED, Object, code_flags, read, text};
use crate::static_cell::Shared;

/// Whether the main script has begun to run during this session.
static HAS_SEEN_MAIN: Shared<bool> = Shared::new(false);

pub unsafe fn reset() {
    HAS_SEEN_MAIN.set(false);
}

/// Returns the text of each entry of one [`interest`] kind.
unsafe fn entries(kind: u8) -> impl Iterator<Item = &'static [u8]> {
    let all = core::slice::from_raw_parts((&raw const MAILBOX.interests).cast::<u8>(), INTERESTS_BYTES);
    let entries = all.split(|&byte| byte == 0).map_while(<[u8]>::split_first);
    entries.filter(move |(first, _)| **first == kind).map(|(_, text)| text)
}

/// Returns whether any function name is of interest. perfx puts those entries first.
#[inline]
pub unsafe fn has_names() -> bool {
    (&raw const MAILBOX.interests).cast::<u8>().read_volatile() == interest::NAME
}

/// Returns false for most code that is of no interest. Before 3.12 this runs at every call, so it must be
/// fast.
#[inline]
pub unsafe fn may_matter(code: Object) -> bool {
    code_flags(code) & OPTIMIZED == 0 || has_names()
}

/// Returns whether `code`, which is about to run with these `globals`, matches an entry of the list.
pub unsafe fn is_of_interest(code: Object, globals: Object) -> bool {
    let name = text(read(code, settings().code_name));
    if code_flags(code) & OPTIMIZED != 0 {
        return entries(interest::NAME).any(|wanted| wanted == name);
    }
    if name != b"<module>" {
        return false;
    }
    let file = text(read(code, settings().code_file));
    let module = python::module_name(globals);
    let is_first_script = is_script(module) && !HAS_SEEN_MAIN.replace(true);
    // The code that `eval` runs is also named `<module>`, and there may be millions of such calls. Of the
    // code that has no file, only the first script counts, as with `python -c`.
    if file.starts_with(b"<") && !file.starts_with(b"<frozen ") {
        return is_first_script;
    }
    is_selected(module)
        || entries(interest::FILE).any(|ending| file.ends_with(ending))
        || name_by_file(module, file)
            .is_some_and(|name| entries(interest::MODULE).any(|prefix| is_parent_package(name, prefix)))
}

/// Returns the module name that `file` implies, or `None` if `module` already ends with that name. The two
/// differ if a loader has given the module another name.
fn name_by_file<'a>(module: &[u8], file: &'a [u8]) -> Option<&'a [u8]> {
    let is_dot = |&byte: &u8| byte == b'.';
    let mut stems = file.rsplit(|&byte| byte == b'/').filter_map(|part| part.split(is_dot).next());
    stems.find(|&stem| stem != b"__init__").filter(|&stem| module.rsplit(is_dot).next() != Some(stem))
}

/// Returns whether `module` is a package that contains the modules which begin with `prefix`.
fn is_parent_package(module: &[u8], prefix: &[u8]) -> bool {
    prefix.strip_prefix(module).is_some_and(|rest| rest.starts_with(b"."))
}

fn is_script(module: &[u8]) -> bool {
    module == b"__main__" || module == b"__mp_main__"
}

/// Returns whether a selector may match something in the module of this name.
unsafe fn is_selected(module: &[u8]) -> bool {
    is_script(module)
        || entries(interest::MODULE)
            .any(|prefix| module.starts_with(prefix) || is_parent_package(module, prefix))
}
