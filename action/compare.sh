#!/bin/bash
# The one step of the GitHub Action. action.yml passes its inputs in the INPUT_* variables.
set -euo pipefail

# GitHub drops a summary of over 1 MiB.
readonly MAX_SUMMARY_BYTES=900000
scratch=$(mktemp -d "${RUNNER_TEMP:-/tmp}/perfx-action.XXXXXX")

refuse() {
  echo "perfx: $1" | tee -a "$GITHUB_STEP_SUMMARY" >&2
  exit 2
}

install_perfx() (
  cd "$GITHUB_ACTION_PATH"
  local cargo=(cargo) version
  if command -v rustup >/dev/null; then
    # The job's own toolchain may be too old for perfx, and it stays the default.
    version=$(sed -n 's/^rust-version = "\(.*\)"$/\1/p' Cargo.toml)
    rustup toolchain install "$version" --profile minimal --no-self-update
    cargo=(rustup run "$version" cargo)
  fi
  "${cargo[@]}" install --locked --path perfx-user --root "$scratch"
)

# Prints the revision to compare with, if the workflow names none.
base_of_event() {
  if [[ ${GITHUB_EVENT_NAME:-} == pull_request && $(git rev-parse HEAD) == "${GITHUB_SHA:-}" ]]; then
    # HEAD merges the pull request into its base, which may have moved on since the event.
    git cat-file commit HEAD | awk '$1 == "parent" && !found { print $2; found = 1 }'
  elif [[ ${EVENT_BASE:-} =~ [^0] ]]; then
    git merge-base HEAD "$EVENT_BASE" 2>/dev/null || echo "$EVENT_BASE"
  fi
}

# Appends the words of $1 to `arguments`. xargs honours quotes, and expands nothing.
add_words() {
  xargs --no-run-if-empty printf '%s\0' <<<"$1" >"$scratch/words" || refuse "an input has an unmatched quote"
  mapfile -d '' -O "${#arguments[@]}" arguments <"$scratch/words"
}

base=${INPUT_AGAINST:-$(base_of_event)}
[[ -n $base ]] || refuse "this event has no base to compare with; set the input 'against'"
if ! git rev-parse --verify --quiet --end-of-options "$base^{commit}" >/dev/null; then
  fetch=(git fetch --no-tags --no-recurse-submodules)
  if [[ $(git rev-parse --is-shallow-repository) == true ]]; then
    fetch+=(--depth=1)
  fi
  "${fetch[@]}" --end-of-options origin "${base#origin/}" ||
    refuse "cannot fetch the base; give actions/checkout 'fetch-depth: 0'"
  base=$(git rev-parse FETCH_HEAD)
fi

arguments=(benchmark "--against=$base" "--metric=${INPUT_METRIC:-time}" --format=markdown --no-save)
if [[ -n ${INPUT_BUILD:-} ]]; then
  arguments+=("--build=$INPUT_BUILD")
fi
add_words "${INPUT_OPTIONS:-}"
arguments+=(--)
add_words "$INPUT_BENCHMARKS"

if ! command -v perfx >/dev/null; then
  install_perfx
  PATH=$scratch/bin:$PATH
fi

status=0
perfx "${arguments[@]}" 2>&1 >"$scratch/summary.md" | tee "$scratch/log" >&2 || status=$?
cat "$scratch/summary.md"
{
  head -c "$MAX_SUMMARY_BYTES" "$scratch/summary.md"
  if ((status > 1)); then
    # The indent makes a code block that no line of the log can end.
    printf '\n**perfx exited with %s.**\n\n' "$status"
    tail -n 40 "$scratch/log" | cut -c -500 | sed 's/^/    /'
  fi
} >>"$GITHUB_STEP_SUMMARY"
exit "$status"
