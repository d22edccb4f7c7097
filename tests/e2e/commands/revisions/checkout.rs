//! The revision's files are those that `git worktree add` would give, with the working tree's untracked data.

use crate::support::repository::{Repository, log};

/// Returns a module whose function logs the contents of `files`.
fn reader(files: &str) -> String {
    format!(
        "def read():\n    {}",
        log(&format!("[open(file, newline='').read() for file in '{files}'.split()]"))
    )
}

#[test]
fn ignored_untracked_and_generated_files_are_there() {
    let repository = Repository::new(&[
        (
            "shop/__init__.py",
            &format!("from . import _version, generated\n{}", reader("data/a new/b new/c.log")),
        ),
        (".gitignore", "data/\ngenerated.py\n*.log\n"),
    ]);
    let files = [
        ("data/a", "a"),
        ("new/b", "b"),
        ("new/c.log", "c"),
        ("shop/_version.py", ""),
        ("shop/generated.py", ""),
    ];
    repository.write_all(&files);
    repository.quickly("perfx benchmark shop:read --setup 'open(\"data/a\")' --against HEAD").json();
    assert_eq!(repository.logged(), ["['a', 'b', 'c']"; 2]);
}

#[test]
fn a_partial_clone_fetches_once_with_the_revisions_attributes_and_runs_no_hook() {
    let repository = Repository::new(&[
        ("shop.py", &reader("a b c")),
        (".gitattributes", "a filter=upper\nb text eol=crlf\n"),
        ("a", "a"),
        ("b", "b\n"),
        ("c", "c"),
    ]);
    repository.commit(&[(".gitattributes", ""), ("a", "x"), ("b", "y\n"), ("c", "z")]);
    repository.shell(
        r#"git config uploadpack.allowFilter true
        git clone -q --filter=blob:none "file://$PWD" "$OUTSIDE/clone"
        cd "$OUTSIDE/clone"
        git config filter.upper.smudge 'tr a-z A-Z'
        git config remote.origin.uploadpack 'echo fetch >> "$OUTSIDE/events"; git-upload-pack'
        mkdir -p .git/hooks
        for hook in post-checkout post-index-change reference-transaction; do
            printf '#!/bin/sh\necho hook >> "$OUTSIDE/events"\n' > .git/hooks/$hook
            chmod +x .git/hooks/$hook
        done"#,
    );
    repository.quickly("cd \"$OUTSIDE/clone\"; perfx benchmark shop:read --against HEAD~1").json();
    assert_eq!(repository.logged(), [r"['A', 'b\r\n', 'c']", r"['x', 'y\n', 'z']"]);
    assert_eq!(repository.shell("cat \"$OUTSIDE/events\""), "fetch");
}

#[test]
fn a_submodule_comes_from_the_local_repository_or_else_from_its_remote() {
    let repository = Repository::new(&[("shop.py", &reader("part/version"))]);
    repository.shell(
        r#"git config --global protocol.file.allow always
        git init -q "$OUTSIDE/part"
        release() { (cd "$OUTSIDE/part"; printf $1 > version; git add .; git commit -qm $1); }
        release old; git submodule -q add "file://$OUTSIDE/part" part; git commit -qm old
        release new; git submodule -q update --remote; git commit -qam new
        git clone -q --recurse-submodules --shallow-submodules . "$OUTSIDE/clone""#,
    );
    let settings = || repository.shell("cat \"$OUTSIDE/clone/.git/config\"");
    let before = settings();
    for first in ["cd \"$OUTSIDE/clone\"", "rm -rf \"$OUTSIDE/part\""] {
        repository.quickly(&format!("{first}; perfx benchmark shop:read --against HEAD~1")).json();
        assert_eq!(repository.logged(), ["['old']", "['new']"], "{first}");
    }
    assert_eq!(settings(), before);
}
