//! The GitHub Action works, and so do the recipes for GitLab and for `git bisect run`.

use std::fs;
use std::process::Command;

use perfx_tests::depth::Depth;
use perfx_tests::tracer::{Finished, Tracer};
use perfx_tests::{paths, python};
use serde_json::Value;

use crate::support::repository::Repository;

const CI_PAGE: &str = "docs/how-to/fail-ci-on-a-regression.md";
const BENCHMARK: (&str, &str) =
    ("benchmarks/bench_shop.py", "import shop\ndef bench_total():\n    shop.total()");
/// These settings make a comparison of times short.
const SETTINGS: (&str, &str) = ("pyproject.toml", "[tool.perfx.benchmark]\nwarmup = 1\niterations = 8\n");

/// Returns a library whose function takes some work and some time, both in proportion to `cost`.
fn library(cost: u32) -> String {
    format!(
        "import time\ndef total():\n    time.sleep({cost} / 500)\n    for _ in range({cost} * 20):\n        pass"
    )
}

/// Lists a page's code blocks in `language`, without the indent of a list.
fn code_blocks(page: &str, language: &str) -> Vec<String> {
    let page = fs::read_to_string(paths::root().join(page)).unwrap();
    let page = if language == "sh" { page.replace("\n   ", "\n") } else { page };
    let fence = format!("```{language}\n");
    page.split(&fence).skip(1).map(|block| block.split("```").next().unwrap().to_owned()).collect()
}

fn parse_yaml(repository: &Repository, text: &str) -> Value {
    let script = "import json, sys, yaml; print(json.dumps(yaml.safe_load(sys.argv[1])))";
    let mut command = Command::new(&repository.python.executable);
    Tracer::spawn(command.args(["-c", script, text]).env("PYTHONPATH", python::protocols_folder()))
        .wait()
        .json()
}

#[test]
fn actionlint_accepts_the_documented_workflow_and_knows_the_actions_inputs() {
    let action = fs::read_to_string(paths::root().join("action.yml")).unwrap();
    let repository = Repository::new(&[("action.yml", &action)]);
    let workflow = code_blocks(CI_PAGE, "yaml")[0].replace("OWNER/perfx@REF", "./");
    let lint = |workflow: &str| {
        repository.write(".github/workflows/speed.yml", workflow);
        Tracer::spawn(repository.prepare(&mut Command::new(paths::cache().join("actionlint/bin/actionlint"))))
            .wait()
    };
    let accepted = lint(&workflow);
    assert_eq!(accepted.code, Some(0), "{accepted:?}");
    assert!(lint(&workflow.replace("options:", "flags:")).stdout.contains("input \"flags\" is not defined"));
}

/// Runs the action's step as GitHub would for a pull request, in the clone that is outside `repository`.
fn run_action(repository: &Repository, inputs: &[(&str, &str)], path: &str) -> (Finished, String) {
    let action = parse_yaml(repository, &fs::read_to_string(paths::root().join("action.yml")).unwrap());
    let step = &action["runs"]["steps"][0];
    let script = step["run"].as_str().unwrap();
    assert!(!script.contains("${{"));
    let mut command = Command::new("bash");
    repository.prepare(command.args(["-ec", &format!("PATH={path}; {script}")]));
    for (name, expression) in step["env"].as_object().unwrap() {
        let input =
            expression.as_str().unwrap().strip_prefix("${{ inputs.").map(|it| it.trim_end_matches(" }}"));
        let given = inputs.iter().find(|(name, _)| Some(*name) == input).map(|(_, value)| *value);
        command.env(name, given.or_else(|| action["inputs"][input?]["default"].as_str()).unwrap_or_default());
    }
    let summary = repository.outside("summary.md");
    fs::write(&summary, "").unwrap();
    command.current_dir(repository.outside("clone")).env("RUNNER_TEMP", repository.outside("tmp"));
    command.env("GITHUB_ACTION_PATH", paths::root()).env("GITHUB_STEP_SUMMARY", &summary);
    command
        .env("GITHUB_EVENT_NAME", "pull_request")
        .env("GITHUB_SHA", repository.shell("git rev-parse HEAD"));
    (Tracer::spawn(&mut command).wait(), fs::read_to_string(summary).unwrap())
}

#[test]
fn the_action_fetches_the_base_and_writes_the_summary_of_a_regression() {
    let repository = Repository::new(&[("shop.py", &library(1)), BENCHMARK]);
    repository.shell("git switch -qc change");
    repository.commit(&[("shop.py", &library(2))]);
    repository.shell(
        r#"git switch -qc merge main; git merge -q --no-ff change -m merge
        git clone -q --depth 1 "file://$PWD" "$OUTSIDE/clone"
        mkdir "$OUTSIDE/bin"; cd "$OUTSIDE/bin"
        printf '#!/bin/sh\n[ "$1" = toolchain ] || { shift 2; "$@"; }\n' > rustup
        printf '#!/bin/sh\n[ -f "$4/Cargo.toml" ] && mkdir "$6/bin" && ln -s "%s" "$6/bin"\n' "$(command -v perfx)" > cargo
        chmod +x rustup cargo"#,
    );
    let without_perfx = "$OUTSIDE/bin:/usr/bin:/bin";
    let (finished, summary) =
        run_action(&repository, &[("metric", "work"), ("options", "-k 'total or x'")], without_perfx);
    assert_eq!(finished.code, Some(1), "{finished:?}");
    assert!(summary.contains("**regressed**") && summary.contains("total"), "{summary}");

    let (finished, summary) =
        run_action(&repository, &[("metric", "work"), ("against", "origin/change")], "$PATH");
    assert!(finished.code == Some(0) && summary.contains("unchanged"), "{finished:?}");

    let (finished, summary) =
        run_action(&repository, &[("benchmarks", "'$(touch made)' ; touch made")], "$PATH");
    assert!(finished.code == Some(2) && summary.contains("$(touch made)"), "{finished:?}");
    assert!(!repository.outside("clone/made").exists());
}

#[test]
fn the_gitlab_job_fails_on_a_regression_and_leaves_its_report() {
    let repository = Repository::new(&[("shop.py", &library(1)), BENCHMARK, SETTINGS]);
    repository.commit(&[("shop.py", &library(10))]);
    let job = &parse_yaml(&repository, &code_blocks(CI_PAGE, "yaml")[1])["speed"];
    let line = job["script"][1].as_str().unwrap();
    let finished =
        repository.spawn(&format!("CI_MERGE_REQUEST_DIFF_BASE_SHA=$(git rev-parse HEAD~1); {line}")).wait();
    assert_eq!(finished.code, Some(1), "{finished:?}");
    assert!(repository.read(job["artifacts"]["reports"]["junit"].as_str().unwrap()).contains("<failure"));
}

#[test]
fn the_bisect_recipe_finds_the_slow_commit_and_skips_a_broken_one() {
    let repository = Repository::new(&[("shop.py", &library(1))]);
    repository.shell("git tag v1.0");
    repository.commit(&[("shop.py", "raise ValueError")]);
    repository.commit(&[("shop.py", "raise KeyError")]);
    repository.commit(&[("shop.py", &library(1))]);
    let slow = repository.commit(&[("shop.py", &library(10))]);
    let head = repository.commit(&[BENCHMARK]);
    let mut script = code_blocks("docs/how-to/find-the-first-slow-commit.md", "sh").concat();
    if Depth::current() < Depth::Heavy {
        // The page offers this option, which is quicker, and which a busy machine cannot mislead.
        script = script.replace("--no-save", "--no-save --metric work");
    }
    let output = repository.shell(&script.replace("git bisect reset", "git bisect log; git bisect reset"));
    assert!(output.contains(&format!("{slow} is the first bad commit")), "{output}");
    assert!(output.contains("git bisect skip"), "{output}");
    assert_eq!(repository.shell("git rev-parse HEAD"), head);
}
