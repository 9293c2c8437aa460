# The job's image needs fetchfence, git, bash, and docker/ci/fence as fetchfence-ci. A Docker runner
# must permit namespaces, under [runners.docker]:
#   security_opt = ["seccomp=unconfined", "apparmor=unconfined"]
# and must not mask /proc, which takes privileged = true. A shell runner needs neither.
test:
  variables:
    FENCE_RUN: npm ci && npm test
    FENCE_PRESET: npm
    FENCE_FAIL_ON_BLOCK: "true"
    FENCE_OUTPUT: $CI_PROJECT_DIR/fetchfence-report
  script:
    - FENCE_POLICY_REF=refs/heads/${CI_MERGE_REQUEST_TARGET_BRANCH_NAME:-$CI_DEFAULT_BRANCH} fetchfence-ci
  artifacts:
    when: always
    # By name, since the command can put files of its own in the folder.
    paths: [fetchfence-report/audit.jsonl, fetchfence-report/report.html]
