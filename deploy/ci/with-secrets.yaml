# A workflow for GitHub or Forgejo Actions in which one step sees the secrets.
# The runner needs tokenbroker and tofu on its PATH.
name: apply
on:
  push:
    branches: [master]
jobs:
  apply:
    runs-on: ubuntu-latest
    env:
      TOKENBROKER_CONFIG: tokenbroker.yaml
    steps:
      - uses: actions/checkout@v4
        with:
          # The checkout's own token would win over the broker's in git.
          persist-credentials: false

      - name: Start the broker
        env:
          TOKENBROKER_SUBJECT_TOKEN: ${{ secrets.KANIDM_API_TOKEN }}
          TOKENBROKER_TARGET_FORGEJO_STATIC_TOKEN: ${{ secrets.INFRA_FORGEJO_TOKEN }}
        run: |
          export TOKENBROKER_DIR="$RUNNER_TEMP/tokenbroker"
          echo "TOKENBROKER_DIR=$TOKENBROKER_DIR" >> "$GITHUB_ENV"
          nohup tokenbroker serve --stay-up > "$RUNNER_TEMP/tokenbroker.log" 2>&1 &
          echo $! > "$RUNNER_TEMP/tokenbroker.pid"
          tokenbroker ready --wait 1m

      - name: Set the variables
        run: tokenbroker env --format github

      - name: Apply
        run: |
          tofu init
          tofu apply -auto-approve

      - name: Stop the broker
        if: always()
        run: |
          cat "$RUNNER_TEMP/tokenbroker.log"
          kill "$(cat "$RUNNER_TEMP/tokenbroker.pid")"
