//! Whatever a program does untraced, it still does with the helper or native probes inside it.

use perfx_tests::launched::Launched;
use perfx_tests::project::Project;
use perfx_tests::python::Python;
use perfx_tests::tracer::Tracer;
use perfx_tests::workload::Workload;
use serde_json::{Value, json};

use crate::support::assertions::assert_warns;
use crate::support::json::{counts, losses, number, outline};
use crate::support::native_library::{build_native_library, start_with_native_library};

const STEPPED_ASIDE: &str = "had to step aside";
const SMALL_STACK: u32 = 512 << 10;

fn hook(workload: &Workload, selectors: &str) -> Tracer {
    Tracer::attach(workload.pid, &format!("--engine hook {selectors}"))
}

fn start_recursion(minor: u32) -> Workload {
    let mut workload = Workload::start(&Python::conda(minor), "recursion");
    workload.ask("sys.setrecursionlimit(10**6), recursion.limit_main_stack(8 << 20)");
    workload
}

fn assert_complete(result: &Value) {
    assert_eq!(losses(result), [""; 0]);
    assert!(!result["warnings"].to_string().contains(STEPPED_ASIDE), "{}", result["warnings"]);
    for function in result["functions"].as_array().unwrap() {
        assert_eq!(json!([function["coverage"], function["open_calls"]]), json!([1.0, []]));
    }
}

#[test]
fn a_traced_program_recurses_at_least_90_percent_as_deep() {
    let mut cases = Vec::new();
    for function in ["in_python", "through_c", "in_python_then_through_c"] {
        cases.extend(
            [0, SMALL_STACK].map(|stack| format!("recursion.deepest(recursion.{function}, {stack})")),
        );
    }
    for minor in [9, 10, 11] {
        let mut workload = start_recursion(minor);
        let untraced: Vec<f64> = cases.iter().map(|case| number(&workload.ask(case))).collect();
        for selectors in ["--func recursion.never_called", "--func recursion.in_* --func recursion.through_c"]
        {
            let tracer = hook(&workload, &format!("--timing-only {selectors}"));
            for (case, untraced) in cases.iter().zip(&untraced) {
                let traced = number(&workload.ask(case));
                println!("3.{minor} {selectors} {case}: {traced} of {untraced}");
                assert!(
                    traced >= 0.9 * untraced,
                    "{case} on 3.{minor} with {selectors}: {traced} of {untraced}"
                );
            }
            tracer.stop();
        }
    }
}

#[test]
fn every_call_of_a_deep_recursion_is_counted() {
    for (minor, on_main, on_small_stack) in [(10, 15_000, 950), (11, 20_000, 5_000)] {
        let mut workload = start_recursion(minor);
        let tracer = hook(&workload, "--func recursion.in_python --timing-only");
        workload.ask(&format!("recursion.in_python({on_main})"));
        workload.ask(&format!("recursion.on_a_stack({SMALL_STACK}, recursion.in_python, {on_small_stack})"));
        let result = tracer.stop().json();
        assert_eq!(result["functions"][0]["calls"], on_main + on_small_stack + 2, "3.{minor}");
        assert_complete(&result);
    }
}

#[test]
fn every_thread_is_counted_while_one_is_deep_on_3_11() {
    let mut workload = start_recursion(11);
    let tracer =
        hook(&workload, "--func recursion.leaf --func recursion.numbers --func recursion.mixed_calls");
    workload.ask("recursion.on_every_thread_while_one_is_deep()");
    let result = tracer.stop().json();
    assert_eq!(outline(&result["tree"]), "mixed_calls 6(leaf 18, numbers 6)");
    assert_eq!(counts(&result)["recursion.leaf"], json!([18, 6]));
    assert_complete(&result);
}

#[test]
fn calls_that_are_missed_deep_in_c_on_3_11_show_in_the_result() {
    let mut workload = start_recursion(11);
    let tracer = hook(&workload, "--func recursion.beneath --func recursion.through_c --timing-only");
    workload.ask("recursion.beneath(5_000, lambda: recursion.through_c(10_000))");
    let result = tracer.stop().json();
    assert_warns(&result, STEPPED_ASIDE);
    assert!(!result["warnings"].to_string().contains("took the frame evaluator"));
    assert_eq!(counts(&result)["recursion.beneath"], json!([5_001, 0]));
    for function in result["functions"].as_array().unwrap() {
        assert!(number(&function["coverage"]) < 1.0 && function["open_calls"] == json!([]), "{function}");
    }
}

#[test]
fn calls_that_a_profiler_hides_deep_in_the_stack_on_3_11_show_in_the_coverage() {
    let mut workload = start_recursion(11);
    let tracer = hook(&workload, "--func recursion.in_python --timing-only");
    // The helper sees the descent to depth 3,000, which takes a few milliseconds. The calls that `setprofile`
    // hides must take far longer, so that the coverage comes out low.
    let hidden = "(sys.setprofile(None), [recursion.in_python(9) for _ in range(400_000)]) and 0";
    workload.ask(&format!("recursion.beneath(3_000, lambda: {hidden})"));
    let result = tracer.stop().json();
    assert_warns(&result, STEPPED_ASIDE);
    let function = &result["functions"][0];
    assert!(function["calls"] == 0 && number(&function["cpu_coverage"]) < 0.1, "{function}");
}

#[test]
fn a_stack_limit_that_is_lowered_during_a_trace_is_heeded_at_once() {
    let mut workload = start_recursion(11);
    let tracer = hook(&workload, "--func recursion.in_python --timing-only");
    workload.ask("recursion.in_python(9), recursion.limit_main_stack(256 << 10), recursion.in_python(9_989)");
    let result = tracer.stop().json();
    assert_eq!(result["functions"][0]["calls"], 10_000);
    assert_complete(&result);
}

const TRACED: &str = "--func monitoring_tools.traced";

fn every_start() -> Value {
    json!(["PY_START traced", "PY_START traced", "PY_START untraced"])
}

#[test]
fn a_program_gets_the_tool_id_that_it_asks_for_and_the_counts_stay_exact() {
    for python in [Python::conda(12), Python::conda(15), Python::free_threaded()] {
        let mut launched = Launched::start(&python, TRACED, "monitoring_tools");
        launched.ask("monitoring_tools.call_each()");
        launched.ask("monitoring_tools.copy(lambda: monitoring_tools.start_tool(4))");
        assert_eq!(launched.ask("monitoring_tools.holders()"), json!(["perfx", "rival"]));
        assert_eq!(launched.ask("monitoring_tools.call_each()")["4"], every_start(), "{}", python.label);
        let result = launched.finish().json();
        assert_eq!(result["functions"][0]["calls"], 5, "{}", python.label);
        assert_complete(&result);
    }
}

#[test]
fn a_program_gets_both_spare_tool_ids_and_the_result_says_so() {
    let mut launched = Launched::start(&Python::conda(13), TRACED, "monitoring_tools");
    launched
        .ask("monitoring_tools.call_each(), sys.monitoring.free_tool_id(4), monitoring_tools.start_tool(4)");
    launched.ask("monitoring_tools.traced(lambda: monitoring_tools.start_tool(3))");
    assert_eq!(launched.ask("monitoring_tools.call_each()"), json!({"3": every_start(), "4": every_start()}));
    let result = launched.finish().json();
    assert_warns(&result, "took both spare tool ids");
    let function = &result["functions"][0];
    assert!(function["calls"] == 2 && number(&function["coverage"]) < 1.0, "{function}");
    assert_eq!(function["open_calls"], json!([]));
}

#[test]
fn another_tools_disabled_events_stay_disabled_and_the_next_holder_of_the_id_finds_it_clean() {
    for minor in [12, 14] {
        let mut workload = Workload::start(&Python::conda(minor), "monitoring_tools");
        workload.ask("monitoring_tools.start_tool(1, disables=True)");
        assert_eq!(workload.ask("monitoring_tools.call_each()")["1"], every_start());
        // The second trace needs the start event that the first trace has disabled.
        for (selector, calls) in [("--func monitoring_tools.untraced", 1), (TRACED, 2)] {
            let tracer = hook(&workload, selector);
            assert_eq!(workload.ask("monitoring_tools.call_each()")["1"], json!([]), "3.{minor}");
            assert_eq!(tracer.stop().json()["functions"][0]["calls"], calls, "3.{minor}");
        }
        workload.ask("monitoring_tools.start_tool(4)");
        assert_eq!(workload.ask("monitoring_tools.call_each()"), json!({"1": [], "4": every_start()}));
    }
}

#[test]
fn a_block_imports_nothing() {
    let script = "import sys\nsys.path.insert(0, '.')\nbefore = set(sys.modules)\nimport work\nwork.run()\n\
                  assert set(sys.modules) - before == {'work'}, set(sys.modules) - before\n";
    for minor in [9, 11, 12, 14] {
        let mut project = Project::with(&[]);
        project.python = Python::conda(minor);
        project.write("main.py", script);
        // Before 3.12 the helper compiles the file again, which must not repeat a warning.
        let operator = if minor < 12 { "is not" } else { "!=" };
        project
            .write("work.py", format!("def run():\n    for n in range(3):\n        assert n {operator} 7\n"));
        for name in ["dis", "ast", "opcode", "_opcode_metadata", "warnings", "__future__"] {
            project.write(&format!("{name}.py"), "raise SystemExit('imported')\n");
        }
        let python = project.python.executable.display();
        let finished =
            project.run(&format!("trace --block work.py:3-3 --output out.json -- {python} -B main.py"));
        assert_eq!(finished.code, Some(0), "3.{minor}: {}", finished.stderr);
        assert_eq!(
            finished.stderr.matches("SyntaxWarning").count(),
            usize::from(minor < 12),
            "3.{minor}: {}",
            finished.stderr
        );
        assert_eq!(project.json("out.json")["functions"][0]["calls"], 3, "3.{minor}");
    }
}

#[test]
fn greenlets_that_arrive_after_a_native_probe_can_switch_inside_a_tail_call() {
    let (_folder, path) = build_native_library();
    let mut workload = start_with_native_library(&Python::conda(12), &path);
    let tracer = Tracer::attach(workload.pid, "--native libsample:jumps_away_and_calls_back");
    assert_eq!(workload.ask("native_calls.switch_inside('jumps_away_and_calls_back')"), json!([true, true]));
    // Greenlets share one stack, so the two calls may have had the same stack address. perfx may then count a
    // call as lost instead of timing it.
    let result = tracer.stop().json();
    let [timed, lost] =
        [&result["functions"][0]["calls"], &result["lost"]["end_not_seen"]].map(Value::as_u64);
    assert_eq!(timed.unwrap() + lost.unwrap(), 2);
}

#[test]
fn a_seccomp_filter_that_arrives_after_a_native_probe_finds_no_return_probe() {
    const URETPROBE: u32 = 335;
    let (_folder, path) = build_native_library();
    let mut workload = start_with_native_library(&Python::conda(12), &path);
    let tracer = Tracer::attach(workload.pid, "--native libsample:jumps_away");
    let filter = format!(
        "__import__('self_checking').install_seccomp_filter({URETPROBE}, {})",
        libc::SECCOMP_RET_KILL_PROCESS
    );
    assert_eq!(workload.ask(&filter), 0);
    workload.ask("native_calls.repeat('jumps_away', 3, 0)");
    let result = tracer.stop().json();
    assert_eq!(result["functions"][0]["calls"], 3);
    assert_complete(&result);
}

#[test]
fn a_tail_call_that_is_bound_lazily_is_followed_and_one_through_a_pointer_is_counted_as_lost() {
    let (_folder, path) = build_native_library();
    let mut workload = Workload::start(&Python::conda(12), "native_calls");
    workload.ask(&format!("native_calls.load_lazily('{path}')"));
    let selectors = "--native libsample:jumps_away --native libsample:sometimes_jumps_through_a_pointer";
    let tracer = Tracer::attach(workload.pid, selectors);
    workload
        .ask("native_calls.repeat('jumps_away', 5, 0), native_calls.repeat('sometimes_jumps_through_a_pointer', 30)");
    let result = tracer.stop().json();
    let expected =
        json!({"libsample:jumps_away": [5, 0], "libsample:sometimes_jumps_through_a_pointer": [20, 0]});
    assert_eq!((counts(&result), losses(&result)), (expected, vec!["end_not_seen=10".to_owned()]));
}

#[test]
fn self_times_add_up_when_sqlalchemy_runs_a_part_in_a_greenlet() {
    let selectors = "--func sqlalchemy_greenlet.outer --func sqlalchemy_greenlet.inner";
    let mut launched = Launched::start(&Python::with_libraries(), selectors, "sqlalchemy_greenlet");
    launched.ask("sqlalchemy_greenlet.run(3)");
    let result = launched.finish().json();
    assert_eq!(outline(&result["tree"]), "outer 3(inner 3)");
    let outer = &result["tree"][0];
    let [own_ns, inner_ns] = [outer, &outer["children"][0]].map(|node| node["self_ns"].as_u64().unwrap());
    assert_eq!(outer["wall_ns"], own_ns + inner_ns);
}
