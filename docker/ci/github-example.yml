# Put this in .github/workflows. `uses` names the folder docker/ci of fetchfence's repository: here a
# copy of it at the root, and for you OWNER/fetchfence/docker/ci@COMMIT.
name: test
on: pull_request

permissions:
  contents: read

jobs:
  test:
    runs-on: ubuntu-24.04
    steps:
      - uses: actions/checkout@v4
      - id: fence
        uses: ./docker/ci
        with:
          run: npm ci && npm test
          preset: npm
          fail-on-block: "true"
      - if: always()
        uses: actions/upload-artifact@v4
        with:
          name: fetchfence
          # By name, since the command can put files of its own in the folder.
          path: |
            ${{ steps.fence.outputs.folder }}/audit.jsonl
            ${{ steps.fence.outputs.folder }}/report.html
