name: Rooflight diff
description: Compare two GPU traces, show what changed in the job's summary, and fail if the step got slower.
inputs:
  before:
    description: The baseline, as a trace or as a report saved with --json.
    required: true
  after:
    description: The trace or saved report of the change.
    required: true
  fail-above:
    description: Fail if the step is more than this many percent slower. Leave it empty to only report.
    default: "5"
  steps:
    description: Only these steps, such as 3-5 or decode.
    default: ""
runs:
  using: composite
  steps:
    - id: python
      uses: actions/setup-python@v6
      with:
        python-version: "3.12"
        update-environment: false
    # An environment of its own leaves the job's Python and packages as they are.
    - name: Install Rooflight
      shell: bash
      env:
        PYTHON: ${{ steps.python.outputs.python-path }}
      run: |
        "$PYTHON" -m venv "$RUNNER_TEMP/rooflight"
        "$RUNNER_TEMP/rooflight/bin/python" -m pip install --quiet \
          --constraint "$GITHUB_ACTION_PATH/constraints.txt" "${GITHUB_ACTION_PATH}[jax]"
    # The inputs pass through the environment, so that the shell never reads them as code.
    - name: Compare the traces
      shell: bash
      env:
        BEFORE: ${{ inputs.before }}
        AFTER: ${{ inputs.after }}
        FAIL_ABOVE: ${{ inputs.fail-above }}
        STEPS: ${{ inputs.steps }}
      run: |
        PATH="$RUNNER_TEMP/rooflight/bin:$PATH"
        rooflight diff ${FAIL_ABOVE:+"--fail-above=$FAIL_ABOVE"} ${STEPS:+"--steps=$STEPS"} \
          --markdown - -- "$BEFORE" "$AFTER" | tee -a "$GITHUB_STEP_SUMMARY"
