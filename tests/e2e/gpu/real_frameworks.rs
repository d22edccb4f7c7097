//! perfx works with the real JAX, PyTorch and TensorFlow, and with a real GPU.
//!
//! `cargo xtask test --heavy` installs the frameworks.

use std::path::Path;

use perfx_tests::project::Project;
use perfx_tests::python::Python;
use perfx_tests::tracer::{self, Tracer};
use perfx_tests::workload::Workload;
use serde_json::{Value, json};

use crate::support::assertions::assert_warns;
use crate::support::json::{number, share};
use crate::support::schema::assert_fits_the_schema;

fn prepared(framework: &str) -> Workload {
    let mut workload = Workload::start(&Python::with_frameworks(), "ml_frameworks");
    workload.ask(&format!("ml_frameworks.prepare('{framework}')"));
    workload
}

fn trace(workload: &mut Workload, options: &str, calls: &str) -> Value {
    let tracer = Tracer::attach(workload.pid, &format!("--no-subprocesses {options}"));
    workload.ask(calls);
    let result = tracer.stop().json();
    assert_fits_the_schema(&result);
    result
}

#[test]
#[ignore = "run `cargo xtask test --heavy`"]
fn a_function_that_recompiles_is_compilation_and_a_warmed_up_one_is_not() {
    for (framework, name) in [("jax", "JAX"), ("torch", "torch.compile"), ("tensorflow", "tf.function")] {
        let mut workload = prepared(framework);
        for (engine, size) in [("watch", 300), ("hook", 301)] {
            // Each engine uses a new size, so the first call of `warm` compiles, as every call of `cold`
            // does.
            let calls = format!(
                "[ml_frameworks.cold() for _ in range(8)], [ml_frameworks.warm({size}) for _ in range(50)]"
            );
            let result = trace(
                &mut workload,
                &format!("--engine {engine} --func ml_frameworks.cold --func ml_frameworks.warm"),
                &calls,
            );
            let [cold, warm] = [0, 1].map(|index| &result["functions"][index]);
            let [verdict, twins] = [cold, warm].map(|function| function["bottleneck"].to_string());
            assert_eq!(
                json!([cold["calls"], warm["calls"], cold["bottleneck"]["class"]]),
                json!([8, 50, "compilation"]),
                "{verdict}"
            );
            assert!(verdict.contains(&format!("{name} traced or compiled in 7 of 7 calls")), "{verdict}");
            assert!(
                warm["bottleneck"]["class"] != "compilation" && twins.contains("left out as warm-up"),
                "{twins}"
            );
            let total = |key: &str| number(&cold["metrics"][key]["total"]);
            assert!((total("compilation_ns") + total("execution_ns") - total("wall_ns")).abs() < 1.0);
            assert!(
                (total("compilation_ns") / total("wall_ns") - share(cold, &["compile", "compile_wait"]))
                    .abs()
                    < 0.1
            );
            assert_eq!(warm["metrics"]["compilation_ns"]["p95"], 0);
        }
    }
}

#[test]
#[ignore = "run `cargo xtask test --heavy`"]
fn a_forward_that_torch_compile_has_replaced_is_no_silent_zero() {
    let mut workload = prepared("torch");
    for engine in ["watch", "hook"] {
        let calls =
            "[(ml_frameworks.forward(ml_frameworks.ones(2, 2)), ml_frameworks.warm(7)) for _ in range(20)]";
        let result = trace(&mut workload, &format!("--engine {engine} --func ml_frameworks.forward"), calls);
        assert!((20..=40).contains(&result["functions"][0]["calls"].as_u64().unwrap()), "{result}");
        assert_warns(&result, "torch.compile has compiled code");
    }
}

#[test]
#[ignore = "run `cargo xtask test --heavy`"]
fn a_benchmark_waits_for_jax() {
    let project = Project::for_python(Python::with_frameworks(), &["ml_frameworks.py"]);
    project.write(
        "waited.py",
        "import ml_frameworks\ndef waits(x): return ml_frameworks.queued(x).block_until_ready()",
    );
    let options = "--setup |import jax| --args |jax.numpy.ones((600, 600))| --processes 2 --timing-only --threshold 900";
    let mut command =
        project.command(&format!("benchmark ml_frameworks:queued --vs waited:waits {options} --format json"));
    let result = Tracer::spawn(command.env_remove("PYTHONPATH")).wait().json();
    // If the benchmark did not wait for JAX to compute the result, the ratio would be under 0.01.
    assert!(number(&result["comparisons"][0]["ratio"]) > 0.5, "{}", result["comparisons"]);

    // JAX cannot flatten the first item of this list. Searching the other items for arrays would take far
    // longer than the function does.
    project.write("odd.py", "import jax\njax.numpy.ones(1)\ndef rich(): return [{1: 2, 'a': 3}] + [0] * 200_000\ndef bare(): rich()");
    let mut command = project.command(
        "benchmark odd:rich --vs odd:bare --processes 2 --timing-only --threshold 900 --format json",
    );
    assert_eq!(Tracer::spawn(command.env_remove("PYTHONPATH")).wait().code, Some(0));
}

/// `cargo xtask gpu` runs only this test.
#[test]
fn a_real_gpu_agrees_with_pytorchs_own_counts() {
    let has_gpu = |python: &Python| python.evaluate("__import__('torch').cuda.is_available()") == "True";
    let python = if Path::new("/dev/nvidiactl").exists() { Python::for_gpu() } else { None };
    let Some(python) = python.filter(has_gpu) else {
        return perfx_tests::skip_for_hardware("there is no NVIDIA GPU, or no Python with PyTorch for it");
    };
    let mut workload = Workload::start(&python, "real_gpu");
    let truth = workload.ask("real_gpu.profile(20)");
    let calls = "[real_gpu.step() for _ in range(20)], [real_gpu.multiplies() for _ in range(30)]";
    let result = trace(
        &mut workload,
        "--engine hook --gpu true --func real_gpu.step --func real_gpu.multiplies",
        calls,
    );
    let [step, multiplies] = [0, 1].map(|index| &result["functions"][index]);
    for key in ["launches", "copies", "copy_bytes"] {
        assert_eq!(step["metrics"][format!("process_gpu_{key}")]["total"], truth[key], "{key}");
    }
    assert_eq!(step["metrics"]["gpu_to_device_bytes"]["max"], 256 * 1024 * 4);
    assert!(
        number(&step["metrics"]["gpu_kernel_launches"]["total"]) < number(&truth["launches"]),
        "backward() has its own thread"
    );
    assert_eq!(multiplies["bottleneck"]["class"], "gpu", "{}", multiplies["bottleneck"]);

    let gpus = result["devices"].as_array().unwrap().iter().filter(|device| device["name"] == truth["name"]);
    let memory =
        gpus.filter_map(|gpu| gpu["metrics"]["process_memory_bytes"]["max"].as_f64()).reduce(f64::max);
    assert!(memory.is_none_or(|bytes| bytes >= number(&truth["reserved_bytes"])), "{}", result["devices"]);
    assert!(tracer::run("devices").stdout.contains(truth["name"].as_str().unwrap()));

    let project = Project::for_python(python, &["real_gpu.py"]);
    let mut command = project
        .command("benchmark real_gpu:multiplies --iterations 4 --processes 2 --timing-only --format json");
    let timed =
        Tracer::spawn(command.env_remove("PYTHONPATH").arg("--python").arg(&project.python.executable))
            .wait()
            .json();
    let median = |key: &str| number(&timed["functions"][0]["metrics"][key]["median"]);
    assert!(
        (0.8..1.2).contains(&(median("gpu_time_ns") / median("wall_ns")))
            && median("peak_gpu_memory_bytes") > 2.0 * 268e6
    );
}
