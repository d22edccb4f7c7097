//! The revision's side imports only the revision's code, or else perfx refuses.

use serde_json::json;

use crate::support::assertions::assert_refused;
use crate::support::benchmarks::{QUICK_BENCHMARK, comparison_outcome};
use crate::support::repository::{Repository, log};

#[test]
fn each_side_of_a_revision_runs_its_own_code_despite_an_editable_install() {
    let version = |size: u32| {
        format!("import time\ndef work():\n    time.sleep({size} / 1e3)\n    return bytes({size} * 100_000)")
    };
    let repository = Repository::new(&[
        ("src/shop/__init__.py", &version(1)),
        ("bench.py", "def work():\n    import shop\n    shop.work()"),
    ]);
    repository.write("src/shop/__init__.py", version(15));
    let state = || {
        repository.shell("git --no-optional-locks status --porcelain --ignored; git worktree list; find .git -type f | sort | xargs cksum")
    };
    let before = state();
    let script = format!(
        "PYTHONPATH=src perfx benchmark bench:work --against HEAD {QUICK_BENCHMARK} --no-save --format json"
    );
    let (code, verdicts, result) = comparison_outcome(&repository.spawn(&script).wait());
    assert_eq!((code, &*verdicts), (Some(1), "regressed regressed"), "{result}");
    let commit = repository.shell("git rev-parse HEAD");
    assert_eq!(
        json!([
            result["functions"][1]["revision"],
            result["environment"]["git_commit"],
            result["environment"]["git_dirty"]
        ]),
        json!([commit, commit, true])
    );
    assert_eq!(result["functions"][1]["file"], result["functions"][0]["file"]);
    assert_eq!(state(), before);
    assert_eq!(repository.shell("ls -A \"$TMPDIR\""), "");
    assert_refused(
        &repository.quickly("perfx benchmark shop:work --against nowhere"),
        &["no revision nowhere"],
    );
}

const FINDER: &str = "import importlib.util, os, sys
class Finder:
    def find_spec(name, path=None, target=None):
        for file in (f'{SOURCE}/{name}/__init__.py', f'{SOURCE}/{name}.py'):
            if os.path.exists(file):
                return importlib.util.spec_from_file_location(name, file)
SOURCE = os.path.join(os.path.dirname(sys.prefix), 'src')
sys.meta_path.append(Finder)";

const CHILDREN: &str = "import multiprocessing, os, subprocess, sys
def work():
    subprocess.run([sys.executable, '-m', 'shop.cli', 'module'], check=True, env={'LOG': os.environ['LOG']})
    subprocess.run(['shop', 'script'], check=True)
    import shop.cli
    child = multiprocessing.get_context('spawn').Process(target=shop.cli.main, args=['spawn'])
    child.start()
    child.join()
    assert sys.customized
    for name in ('fresh', 'shop.fresh', 'shop.parts'):
        try:
            __import__(name)
            shop.cli.main(name)
        except ModuleNotFoundError:
            pass";

#[test]
fn children_and_late_imports_run_the_revision_through_a_pth_file_or_a_finder() {
    let cli = |version: &str| {
        let logs = log(&format!("'{version}', how"));
        format!("import sys\ndef main(how):\n    {logs}\nif __name__ == '__main__':\n    main(sys.argv[1])")
    };
    let repository = Repository::new(&[
        ("src/shop/__init__.py", ""),
        ("src/shop/cli.py", &cli("old")),
        ("bench.py", CHILDREN),
    ]);
    let site = repository.add_virtual_env();
    let python = repository.path(".venv/bin/python");
    repository.write_all(&[
        ("src/shop/cli.py", &cli("new")),
        ("src/fresh.py", ""),
        ("src/shop/fresh.py", ""),
        ("src/shop/parts/__init__.py", ""),
        ("src/shop/parts/table.csv", ""),
        (&format!("{site}/shop_finder.py"), FINDER),
        (&format!("{site}/sitecustomize.py"), "import sys\nsys.customized = True"),
        (
            ".venv/bin/shop",
            &format!("#!{}\nimport sys, shop.cli\nshop.cli.main(sys.argv[1])", python.display()),
        ),
    ]);
    repository.shell("chmod +x .venv/bin/shop");
    for pth in [repository.path("src").to_str().unwrap(), "import shop_finder"] {
        repository.write(&format!("{site}/shop.pth"), pth);
        repository.quickly("perfx benchmark bench:work --against HEAD").json();
        let new = "new fresh, new module, new script, new shop.fresh, new shop.parts, new spawn";
        assert_eq!(repository.logged(), ["old module, old script, old spawn", new], "{pth}");
    }
}

#[test]
fn the_working_trees_cached_bytecode_is_not_used() {
    let source = |text: &str| format!("def work():\n    {}", log(&format!("'{text}'")));
    let repository = Repository::new(&[("shop.py", &source("cached"))]);
    repository.shell("python -m compileall -q --invalidation-mode unchecked-hash shop.py");
    repository.commit(&[("shop.py", &source("source"))]);
    repository.quickly("perfx benchmark shop:work --against HEAD").json();
    assert_eq!(repository.logged(), ["source", "source"]);
}

#[test]
fn code_that_would_be_the_same_on_both_sides_is_refused() {
    let benchmarks = "import os, subprocess, sys
def direct():
    import shop
def child():
    subprocess.run([sys.executable, '-c', 'import shop'], check=True)
def isolated():
    subprocess.run([sys.executable, '-BI', '-c', ''], check=True)
def by_path():
    subprocess.run([sys.executable, os.environ['ROOT'] + '/src/shop/__init__.py'], check=True)
def namesake():
    import shop, helper";
    let repository = Repository::new(&[
        ("src/shop/__init__.py", ""),
        ("examples/helper.py", ""),
        ("bench.py", benchmarks),
    ]);
    repository.write_all(&[
        ("src/shop/__init__.py", "changed = True"),
        ("examples/helper.py", "changed = True"),
        ("env/site-packages/shop/__init__.py", ""),
        ("env/site-packages/helper.py", ""),
    ]);
    let run = |path: &str, function: &str| {
        repository.quickly(&format!("ROOT=$PWD PYTHONPATH={path} perfx benchmark {function} --against HEAD"))
    };
    for function in ["bench:direct", "bench:child"] {
        assert_refused(&run("env/site-packages", function), &["an installed copy", "pip install -e ."]);
    }
    assert_refused(&run("src", "bench:isolated"), &["-I or -E", "--build"]);
    assert_refused(&run("src", "bench:by_path"), &["the side for HEAD ran", "src/shop/__init__.py"]);
    assert_refused(&run("src", "os:getcwd"), &["none of the repository's code"]);
    run("src:env/site-packages", "bench:namesake").json();
}
