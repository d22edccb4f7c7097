//! Lists the functions in which machine learning frameworks capture a computation's graph and compile it.
//! Time that is spent with one of them on the stack counts as compilation.

use perfx_results::model::breakdown::Place;

pub const TORCH: &str = "torch.compile";

/// Each row has a framework, the end of a file's path, and functions in that file. An empty list stands
/// for every function. Inner functions are listed too, because a compiler's stack can be deeper than
/// the kernel programs walk.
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

/// Finds the outermost compile function on a stack, whose innermost frame is first. Returns the
/// frame's index and the framework.
pub fn find(stack: &[Place]) -> Option<(usize, &'static str)> {
    for (depth, place) in stack.iter().enumerate().rev() {
        if is_importing_torch(place) {
            return None;
        }
        if let Some(framework) = framework_at(place) {
            return Some((depth, framework));
        }
    }
    None
}

/// Returns whether the frame is importing PyTorch's compiler. PyTorch imports it on first use, as when an
/// optimizer is built. The import runs class bodies and decorators in the compiler's files, but must not
/// count as compilation.
fn is_importing_torch(place: &Place) -> bool {
    let folders = ["/torch/_dynamo/", "/torch/_inductor/"];
    &*place.function == "<module>" && folders.iter().any(|folder| place.file.contains(folder))
}

fn framework_at(Place { function, file, .. }: &Place) -> Option<&'static str> {
    let name = function.rsplit('.').next()?;
    let is_match = |(_, suffix, names): &&(_, &str, &[&str])| {
        file.ends_with(suffix) && (names.is_empty() || names.contains(&name))
    };
    COMPILE_FUNCTIONS.iter().find(is_match).map(|(framework, ..)| *framework)
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Searches a stack that is given as files and functions, the outermost first.
    fn find_in(frames: &[(&str, &str)]) -> Option<(usize, &'static str)> {
        let place = |&(file, function): &(&str, &str)| Place {
            function: function.into(),
            file: format!("/site-packages/{file}").into(),
            line: 1,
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
