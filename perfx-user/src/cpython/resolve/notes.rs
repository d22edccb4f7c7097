//! Writes the notes that tell the user which calls do, and do not, count as calls of a function.

use perfx_results::text;

use crate::cpython::decorators::{Binding, Unwrapped};
use crate::cpython::objects::{Heap, Object};

/// The wrappers of these packages compile a function, and then run the compiled code in its place.
const COMPILERS: [&str; 6] = ["torch._dynamo", "numba", "jax", "jaxlib", "tensorflow", "cython"];

/// Says which other classes and instances share a method that was looked up on `holder`.
pub fn on_inheritance(heap: &Heap, holder: Object, binding: Binding) -> Vec<String> {
    let Binding { name, class: Some(class) } = binding else { return Vec::new() };
    let class_name = |class| heap.class(class).map_or_else(String::new, |class| class.name.clone());
    let mut notes = Vec::new();
    if !heap.is_class(holder) {
        notes.push(format!("this is {}.{name}: calls on all of its instances count", class_name(class)));
    } else if holder != class {
        notes.push(format!("inherited from {}: calls on that class count too", class_name(class)));
    }
    let subclasses =
        heap.subclasses_inheriting(class, name).into_iter().filter(|&subclass| subclass != holder);
    let subclasses: Vec<String> = subclasses.map(class_name).collect();
    if !subclasses.is_empty() {
        notes.push(format!(
            "the same code is inherited by {}: their calls count too",
            text::some_of(&subclasses, 5)
        ));
    }
    notes
}

/// Says which wrappers are not timed, and whether the function was written under another `name`.
pub fn on_wrappers(unwrapped: &Unwrapped, name: &str) -> Vec<String> {
    let mut notes = Vec::new();
    for wrapper in &unwrapped.wrappers {
        let module = &wrapper.module;
        let compiles =
            COMPILERS.iter().any(|compiler| format!("{module}.").starts_with(&format!("{compiler}.")));
        let effect = if compiles {
            "it may run compiled code in this function's place, and such calls cannot be seen"
        } else {
            "its own time, and any call that it answers itself, do not count"
        };
        notes.push(format!("the wrapper {module}.{} is left out: {effect}", wrapper.name));
    }
    let code_name = &unwrapped.code.name;
    if !name.ends_with(code_name) {
        notes.push(format!(
            "this is the code of `{code_name}`: its calls count under whatever name they are made"
        ));
    }
    notes
}
