# Plans on a merge request, and applies that plan once it is merged.
# Save this as .gitlab-ci.yml beside inventory.py, and plan.sh as ci/plan.sh.
# The runner needs gpunode, curl, jq and SSH access to the hosts. Set GITLAB_TOKEN, as a masked variable,
# to a project access token with the scope "api".

variables:
  TARGET: inventory.py
  API: $CI_API_V4_URL/projects/$CI_PROJECT_ID

default:
  tags: [gpunode]

plan:
  stage: test
  rules:
    - if: $CI_PIPELINE_SOURCE == "merge_request_event"
  variables:
    COMMENT_BYTES: "1000000"
  script:
    - REPORT_URL="$CI_JOB_URL/artifacts/browse/plan" sh ci/plan.sh $TARGET
  after_script: # Also when a host could not be read.
    - >-
      jq --raw-input --slurp '{body: .}' plan/comment.md |
      curl --fail --silent --show-error --output /dev/null --header "Authorization: Bearer $GITLAB_TOKEN"
      --header "Content-Type: application/json" --data-binary @-
      "$API/merge_requests/$CI_MERGE_REQUEST_IID/notes"
  artifacts:
    when: always
    paths: [plan/]
    expire_in: 30 days
    access: developer

apply:
  stage: deploy
  rules:
    - if: $CI_PIPELINE_SOURCE == "push" && $CI_COMMIT_BRANCH == $CI_DEFAULT_BRANCH
  resource_group: gpu-nodes # One rollout at a time.
  environment: gpu-nodes
  timeout: 6h
  script:
    - |
      get() { curl --fail --silent --show-error --location --header "Authorization: Bearer $GITLAB_TOKEN" "$API/$1"; }
      request=$(get "repository/commits/$CI_COMMIT_SHA/merge_requests" | jq 'first(.[] | select(.state == "merged")).iid')
      [ -n "$request" ] || { echo "This commit is from no merge request, so it has no reviewed plan." >&2; exit 1; }
      pipeline=$(get "merge_requests/$request" | jq .head_pipeline.id)
      job=$(get "pipelines/$pipeline/jobs?scope=success&per_page=100" | jq 'first(.[] | select(.name == "plan")).id')
      [ -n "$job" ] || { echo "The merge request's last pipeline made no plan." >&2; exit 1; }
      get "jobs/$job/artifacts/plan/plan.json" >reviewed.json
    - gpunode apply $TARGET --plan reviewed.json --yes --markdown applied.md
  artifacts:
    when: always
    paths: [applied.md]
    access: developer
