//! Describes the code that a selector has been resolved to.

use crate::cpython::modules::is_script;
use crate::cpython::objects::{Code, Heap, Object};

/// How a function's code was found.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum FoundBy {
    /// The code is that of a `def` with the selected name, in a module that is about to run. The module may
    /// yet skip the `def`, or bind the name to something else.
    Definition,
    /// The name leads to an object that has this code.
    Object,
    /// The name leads to code that was defined under another name, such as a wrapper's. Other functions may
    /// share that code.
    Guess,
}

/// One function in one process, under the name that it has in the result.
#[derive(Clone, Debug)]
pub struct ResolvedFunction {
    pub name: String,
    /// The function's code objects. There are several if its module is loaded in several interpreters or runs
    /// as the script too, or if an outer function defines the name twice.
    pub copies: Vec<LoadedCode>,
    /// What the user should know about what is, and is not, being timed.
    pub notes: Vec<String>,
    pub found_by: FoundBy,
}

/// A code object, with the place where it is loaded.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct LoadedCode {
    pub code: Code,
    /// The `__name__` in its globals.
    pub module: String,
    /// The address of its interpreter's pointer to the thread state that holds the GIL.
    pub gil_holder: u64,
    /// The address of the function object, if it is known. A nested function has none that lasts, since it
    /// gets a new one each time that it is defined.
    pub function: Option<u64>,
    /// Whether its name is bound to an object that wraps it, so that it cannot be pickled by that name.
    pub is_held_by_an_object: bool,
}

impl LoadedCode {
    /// Describes code that was found by its definition, and not through a function object.
    pub fn defined(code: Code, module: String) -> Self {
        Self { code, module, gil_holder: 0, function: None, is_held_by_an_object: false }
    }

    /// Returns whether another process may be unable to import it by its name.
    pub fn may_be_unimportable(&self) -> bool {
        self.code.is_nested || self.code.is_lambda() || is_script(&self.module)
    }

    /// Returns whether the code object is still in the target unchanged, and, if `function` is known, whether
    /// that function still has this code.
    pub fn is_loaded(&self, heap: &Heap) -> bool {
        let code = match self.function {
            Some(function) => heap.code_of(Object(function)),
            None => heap.code(Object(self.code.address)),
        };
        code.as_ref() == Some(&self.code)
    }
}
