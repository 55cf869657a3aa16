# A workflow with no stored secret: the job's own token gets what a hub grants it.
# The runner needs tokenbroker and tofu on its PATH.
name: apply
on:
  push:
    branches: [master]
jobs:
  apply:
    runs-on: ubuntu-latest
    # On Forgejo, write `enable-openid-connect: true` in place of these.
    permissions:
      contents: read
      id-token: write
    env:
      TOKENBROKER_ISSUER_KIND: hub
      TOKENBROKER_ISSUER_URL: ${{ vars.TOKENBROKER_HUB }}
      TOKENBROKER_SUBJECT_TOKEN_FROM: actions
    steps:
      - uses: actions/checkout@v4
        with:
          # The checkout's own token would win over the broker's in git.
          persist-credentials: false

      - name: Apply
        run: exec tokenbroker run -- sh -ec 'tofu init; exec tofu apply -auto-approve'
