name: Regatta plan
description: Shows what a pull request would change on your clusters and hosts, in one comment that stays up to date.

inputs:
  path:
    description: A regatta.yaml, its folder, or the source of one app.
    default: .
  arguments:
    description: More flags of `regatta plan`, one on each line, such as `--app shop`. No shell reads them.
    default: ''
  name:
    description: Tells this plan's comment from those of other jobs. Letters, digits, dots, dashes and underscores.
    default: plan
  token:
    description: The token that writes the comment. It needs `pull-requests` set to `write`.
    default: ${{ github.token }}
  install-only:
    description: If `true`, only put `regatta` on the PATH for later steps.
    default: 'false'

outputs:
  changes:
    description: Whether an apply would change anything, as `true` or `false`.
    value: ${{ steps.plan.outputs.changes }}

# Inputs reach the scripts only as environment variables, so that no text of theirs is ever run.
runs:
  using: composite
  steps:
    - name: Install Regatta
      shell: bash
      run: bash "$GITHUB_ACTION_PATH/action/install.sh"
      env:
        ACTION_REPOSITORY: ${{ github.action_repository }}
    - name: Plan and comment
      id: plan
      if: inputs.install-only != 'true'
      shell: bash
      run: bash "$GITHUB_ACTION_PATH/action/plan.sh"
      env:
        INPUT_PATH: ${{ inputs.path }}
        INPUT_ARGUMENTS: ${{ inputs.arguments }}
        INPUT_NAME: ${{ inputs.name }}
        INPUT_TOKEN: ${{ inputs.token }}
