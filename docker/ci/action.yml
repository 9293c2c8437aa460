name: fetchfence
description: Runs a command so that its only way out is fetchfence, and writes what happened to the job summary.

inputs:
  run:
    description: The command, for bash.
    required: true
  preset:
    description: Presets, with commas between them, such as github,npm.
    default: ""
  config:
    description: More rules or options, in fetchfence's TOML.
    default: ""
  fail-on-block:
    description: Fail the step if anything was blocked, even though the command succeeded.
    default: "false"
  policy-ref:
    description: The commit whose allows count. For a pull request it is the base, so that the request cannot write its own.
    default: ${{ github.event.pull_request.base.sha || github.event.merge_group.base_sha || github.sha }}
  working-directory:
    description: Where the command starts.
    default: "."
  binary:
    description: The path of a fetchfence that you have installed. Without it, one is built from this action's source.
    default: ""

outputs:
  folder:
    description: The folder with audit.jsonl, report.md and report.html.
    value: ${{ steps.prepare.outputs.folder }}

runs:
  using: composite
  steps:
    - id: prepare
      shell: bash
      env:
        BINARY: ${{ inputs.binary }}
      run: |
        if [ -z "$BINARY" ]; then
          BINARY=$RUNNER_TEMP/fetchfence/bin/fetchfence
          [ -x "$BINARY" ] || (cd "$GITHUB_ACTION_PATH/../.." && cargo install --locked --path proxy --root "$RUNNER_TEMP/fetchfence")
        fi
        echo "binary=$BINARY" >>"$GITHUB_OUTPUT"
        echo "folder=$(mktemp -d "$RUNNER_TEMP/fetchfence.XXXXXX")" >>"$GITHUB_OUTPUT"
    - shell: bash
      working-directory: ${{ inputs.working-directory }}
      env:
        FENCE_RUN: ${{ inputs.run }}
        FENCE_PRESET: ${{ inputs.preset }}
        FENCE_CONFIG: ${{ inputs.config }}
        FENCE_FAIL_ON_BLOCK: ${{ inputs.fail-on-block }}
        FENCE_POLICY_REF: ${{ inputs.policy-ref }}
        FENCE_BINARY: ${{ steps.prepare.outputs.binary }}
        FENCE_OUTPUT: ${{ steps.prepare.outputs.folder }}
      run: '"$GITHUB_ACTION_PATH/fence"'
