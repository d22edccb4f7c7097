//! The functions in which frameworks trace and compile. Time with one on the stack is compilation.

use crate::model::breakdown::Place;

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

pub fn framework_at(Place { function, file, .. }: &Place) -> Option<&'static str> {
    let name = function.rsplit('.').next().filter(|&name| name != "<module>")?;
    let fits = |(_, ending, names): &&(_, &str, &[&str])| {
        file.ends_with(ending) && (names.is_empty() || names.contains(&name))
    };
    COMPILE_FUNCTIONS.iter().find(fits).map(|(framework, ..)| *framework)
}
