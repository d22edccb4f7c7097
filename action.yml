name: perfx
description: Compares a pull request's benchmarks with its base, and fails on a regression.

inputs:
  benchmarks:
    description: Files, folders or MODULE:FUNCTION names, separated by spaces.
    default: benchmarks
  against:
    description: The revision to compare with. The default is the pull request's base, or the commit before a push.
  build:
    description: A shell command that builds and installs a compiled project, such as `pip install .`.
  metric:
    description: What to measure, `time` or `work`.
    default: time
  options:
    description: More options for `perfx benchmark`. Quotes group words, and nothing is expanded.
  working-directory:
    description: The folder in which perfx runs.
    default: .

runs:
  using: composite
  steps:
    # Inputs reach the script as variables. An expression inside `run` would be pasted into the shell's code.
    - shell: bash
      working-directory: ${{ inputs.working-directory }}
      env:
        INPUT_BENCHMARKS: ${{ inputs.benchmarks }}
        INPUT_AGAINST: ${{ inputs.against }}
        INPUT_BUILD: ${{ inputs.build }}
        INPUT_METRIC: ${{ inputs.metric }}
        INPUT_OPTIONS: ${{ inputs.options }}
        EVENT_BASE: ${{ github.event.pull_request.base.sha || github.event.merge_group.base_sha || github.event.before }}
      run: bash "$GITHUB_ACTION_PATH/action/compare.sh"
