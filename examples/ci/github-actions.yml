# Plans on a pull request, and applies that plan once it is merged.
# Save this as .github/workflows/gpunode.yml, and plan.sh as ci/plan.sh.
# The runner needs gpunode, curl, jq and SSH access to the hosts. Use it only in a private repository.
name: gpunode

on:
  pull_request:
    branches: [main]
  push:
    branches: [main]

env:
  TARGET: inventory.py

defaults:
  run:
    shell: bash

jobs:
  plan:
    if: github.event_name == 'pull_request' && github.event.pull_request.head.repo.full_name == github.repository
    runs-on: [self-hosted, gpunode]
    permissions:
      contents: read
      pull-requests: write
    steps:
      - uses: actions/checkout@v4
      - name: Plan
        env:
          COMMENT_BYTES: "65536"
        run: REPORT_URL="$GITHUB_SERVER_URL/$GITHUB_REPOSITORY/actions/runs/$GITHUB_RUN_ID" sh ci/plan.sh $TARGET
      - uses: actions/upload-artifact@v4
        if: ${{ !cancelled() }}
        with:
          name: plan
          path: plan/
          overwrite: true
          retention-days: 30
      - name: Post the report
        if: ${{ !cancelled() }} # Also when a host could not be read.
        env:
          TOKEN: ${{ github.token }}
          NUMBER: ${{ github.event.pull_request.number }}
        run: >-
          jq --raw-input --slurp '{body: .}' plan/comment.md |
          curl --fail --silent --show-error --output /dev/null --header "Authorization: Bearer $TOKEN"
          --header "Content-Type: application/json" --data-binary @-
          "$GITHUB_API_URL/repos/$GITHUB_REPOSITORY/issues/$NUMBER/comments"

  apply:
    if: github.event_name == 'push'
    runs-on: [self-hosted, gpunode]
    environment: gpu-nodes
    concurrency: gpu-nodes # One rollout at a time.
    permissions:
      actions: read
      contents: read
      pull-requests: read
    steps:
      - uses: actions/checkout@v4
      - name: Find the reviewed plan
        id: reviewed
        env:
          TOKEN: ${{ github.token }}
        run: |
          get() { curl --fail --silent --show-error --header "Authorization: Bearer $TOKEN" "$GITHUB_API_URL/repos/$GITHUB_REPOSITORY/$1"; }
          head=$(get "commits/$GITHUB_SHA/pulls" | jq --raw-output 'first(.[] | select(.merged_at)).head.sha')
          [ -n "$head" ] || { echo "This commit is from no pull request, so it has no reviewed plan." >&2; exit 1; }
          run=$(get "actions/workflows/gpunode.yml/runs?event=pull_request&status=success&head_sha=$head" | jq 'first(.workflow_runs[]).id')
          [ -n "$run" ] || { echo "The pull request's last commit has no plan." >&2; exit 1; }
          echo "run=$run" >>"$GITHUB_OUTPUT"
      - uses: actions/download-artifact@v4
        with:
          name: plan
          path: plan/
          run-id: ${{ steps.reviewed.outputs.run }}
          github-token: ${{ github.token }}
      - name: Apply
        run: gpunode apply $TARGET --plan plan/plan.json --yes --markdown applied.md
      - uses: actions/upload-artifact@v4
        if: ${{ !cancelled() }}
        with:
          name: applied
          path: applied.md
          overwrite: true
