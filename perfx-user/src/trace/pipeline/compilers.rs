//! The functions in which frameworks trace and compile. Time with one on the stack is compilation.

use perfx_results::model::breakdown::Place;

pub const TORCH: &str = "torch.compile";

/// A framework, the end of a file's path, and functions there; none stands for all. Inner ones are
/// listed too, since a compiler's stack can be deeper than a walk goes.
const COMPILE_FUNCTIONS: [(&str, &str, &[&str]); 14] = [
    ("JAX", "/jax/_src/pjit.py", &["_trace_for_jit", "_create_pjit_jaxpr"]),
    (
        "JAX",
        "/jax/_src/interpreters/partial_eval.py",
        &["trace_to_jaxpr", "trace_to_jaxpr_dynamic", "trace_to_jaxpr_nocache"],
    ),
    ("JAX", "/jax/_src/interpreters/pxla.py", &["lower_sharding_computation", "compile", "from_hlo"]),
    ("JAX", "/jax/_src/interpreters/mlir.py", &["lower_jaxpr_to_module", "jaxpr_subcomp"]),
    (
        "JAX",
        "/jax/_src/compiler.py",
        &["compile_or_get_cached", "backend_compile", "backend_compile_and_load"],
    ),
    (TORCH, "/torch/_dynamo/convert_frame.py", &[]),
    (TORCH, "/torch/_dynamo/symbolic_convert.py", &[]),
    (TORCH, "/torch/_dynamo/output_graph.py", &[]),
    (TORCH, "/torch/_inductor/compile_fx.py", &["compile_fx", "compile_fx_inner", "fx_codegen_and_compile"]),
    (TORCH, "/torch/_inductor/graph.py", &[]),
    (TORCH, "/torch/_inductor/scheduler.py", &[]),
    ("tf.function", "/tensorflow/python/framework/func_graph.py", &["func_graph_from_py_func"]),
    ("tf.function", "/polymorphic_function/tracing_compilation.py", &["_create_concrete_function"]),
    ("tf.function", "/polymorphic_function/polymorphic_function.py", &["_initialize"]),
];

/// The depth of the outermost compile function on a stack, and its framework. The innermost frame is first.
pub fn find(stack: &[Option<Place>]) -> Option<(usize, &'static str)> {
    let from_outside = stack.iter().enumerate().rev();
    let known = from_outside.filter_map(|(depth, place)| Some((depth, place.as_ref()?)));
    known
        .take_while(|(_, place)| !is_importing_torch(place))
        .find_map(|(depth, place)| Some((depth, framework_at(place)?)))
}

/// PyTorch imports its compiler on first use, as when an optimizer is built. That runs the class
/// bodies and decorators in the compiler's files, and compiles nothing.
fn is_importing_torch(place: &Place) -> bool {
    let folders = ["/torch/_dynamo/", "/torch/_inductor/"];
    &*place.function == "<module>" && folders.iter().any(|folder| place.file.contains(folder))
}

fn framework_at(Place { function, file, .. }: &Place) -> Option<&'static str> {
    let name = function.rsplit('.').next()?;
    let fits = |(_, ending, names): &&(_, &str, &[&str])| {
        file.ends_with(ending) && (names.is_empty() || names.contains(&name))
    };
    COMPILE_FUNCTIONS.iter().find(fits).map(|(framework, ..)| *framework)
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The frames are the outermost first.
    fn find_in(frames: &[(&str, &str)]) -> Option<(usize, &'static str)> {
        let place = |&(file, function): &(&str, &str)| {
            Some(Place { function: function.into(), file: format!("/site-packages/{file}").into(), line: 1 })
        };
        find(&frames.iter().rev().map(place).collect::<Vec<_>>())
    }

    #[test]
    fn importing_the_compiler_is_compilation_only_when_the_compiler_does_it() {
        let caller = ("train.py", "<module>");
        let compiler = ("torch/_dynamo/convert_frame.py", "_compile");
        let import = ("torch/_dynamo/symbolic_convert.py", "<module>");
        let class_body = ("torch/_dynamo/symbolic_convert.py", "InstructionTranslatorBase");
        assert_eq!(find_in(&[caller, import, class_body]), None);
        assert_eq!(find_in(&[caller, compiler, import, class_body]), Some((2, TORCH)));
    }
}
