//! Builds the errors for a selector that cannot be resolved. Each suggests what the user may have meant.

use std::path::Path;

use perfx_results::error::{Error, ErrorKind};
use perfx_results::text::{similar_names, suggestion};

use crate::cpython::objects::{Heap, Object};
use crate::process::Pid;

/// Once a process has exited, `perfx list` can no longer show what it has, so errors suggest this fix
/// instead.
const CHECK_THE_NAME: &str = "check the name";

pub fn not_imported_from(pid: Pid, file: &Path) -> Error {
    Error::refusal(
        format!("no module from {} is imported in process {pid}", file.display()),
        "give the path as the process knows it, or enough of its end to tell it from a library's",
    )
    .with_kind(ErrorKind::NotLoaded)
}

pub fn not_imported(pid: Pid, module: &str, similar: &[String]) -> Error {
    Error::refusal(
        format!("module {module} is not imported in process {pid}"),
        format!("{}if it is imported later, make the program use it once and try again", suggestion(similar)),
    )
    .with_kind(ErrorKind::NotLoaded)
}

/// Builds the errors of a walk that has got as far as the object with the dotted name `reached`.
pub struct WalkErrors<'a> {
    pub heap: &'a Heap<'a>,
    pub pid: Pid,
    pub reached: &'a str,
}

impl WalkErrors<'_> {
    /// Returns the error that `holder` has no attribute `name`. `is_last` says whether that name ends the
    /// selector.
    pub fn missing_attribute(&self, holder: Object, name: &str, is_last: bool) -> Error {
        let Self { heap, pid, reached } = *self;
        let names = heap.attribute_names(holder);
        let is_package = names.iter().any(|name| name == "__path__");
        if is_package && !is_last {
            return not_imported(pid, &format!("{reached}.{name}"), &self.similar_paths(name, names));
        }
        if let Some(class) = heap.class_of(holder)
            && ["__getattr__", "__get__"].iter().any(|hook| heap.attribute(class.object, hook).is_some())
            && !heap.is_module(holder)
            && !heap.is_class(holder)
        {
            return Error::refusal(
                format!("{reached} is a {}, which would have to run code to look up `{name}`", class.name),
                "name the method by the class that defines it",
            );
        }
        self.no_such_function(name, names)
    }

    pub fn no_such_function(&self, name: &str, candidates: Vec<String>) -> Error {
        let Self { pid, reached, .. } = *self;
        let suggestion = suggestion(&self.similar_paths(name, candidates));
        Error::refusal(
            format!("no such function: {reached} has no `{name}`"),
            format!("{suggestion}`perfx list --pid {pid} '{reached}.*'` shows what is there"),
        )
        .with_fix_after_exit(format!("{suggestion}{CHECK_THE_NAME}"))
    }

    pub fn is_a_class(&self) -> Error {
        let Self { pid, reached, .. } = *self;
        Error::refusal(
            format!("{reached} is a class, not a function"),
            format!("name one of its methods; `perfx list --pid {pid} '{reached}.*'` shows them"),
        )
        .with_fix_after_exit(format!("name one of its methods; {CHECK_THE_NAME}"))
    }

    pub fn not_a_function(&self, object: Object) -> Error {
        let Self { heap, pid, reached } = *self;
        if heap.is_class(object) {
            return self.is_a_class();
        }
        let class = heap.class_of(object);
        let class_name = class.as_ref().map_or("unreadable", |class| &class.name);
        Error::refusal(
            format!("{reached} is not a function written in Python: its type is {class_name}"),
            format!("trace the Python function that calls it; `perfx list --pid {pid}` shows them all"),
        )
        .with_fix_after_exit(format!("trace the Python function that calls it; {CHECK_THE_NAME}"))
    }

    fn similar_paths(&self, name: &str, candidates: Vec<String>) -> Vec<String> {
        similar_names(name, candidates).iter().map(|similar| format!("{}.{similar}", self.reached)).collect()
    }
}
