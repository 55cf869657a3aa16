# For a tag, builds the archives, the chart and the image, and publishes them. The variable IMAGE names the
# image's repository, and the secrets REGISTRY_USER and REGISTRY_PASSWORD may push to it.
name: release
on:
  push:
    tags: ["v*"]
permissions:
  contents: write
jobs:
  release:
    runs-on: ubuntu-latest
    env:
      VERSION: ${{ github.ref_name }}
      IMAGE: ${{ vars.IMAGE }}
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-go@v5
        with: {go-version-file: go.mod}
      - name: Check the tag
        # Flux reads the chart from the tagged commit, where appVersion is the image's tag.
        run: |
          grep -qxF "appVersion: $VERSION" deploy/hub/chart/Chart.yaml ||
            { echo "Set appVersion in deploy/hub/chart/Chart.yaml to $VERSION, and tag that commit."; exit 1; }
          [ -n "$IMAGE" ] || { echo "Set the repository's variable IMAGE."; exit 1; }
      - name: Build the archives and the chart
        run: make test dist-check
      - name: Build and push the image
        env:
          REGISTRY_USER: ${{ secrets.REGISTRY_USER }}
          REGISTRY_PASSWORD: ${{ secrets.REGISTRY_PASSWORD }}
        run: |
          printf %s "$REGISTRY_PASSWORD" | docker login "${IMAGE%%/*}" --username "$REGISTRY_USER" --password-stdin
          docker buildx create --use
          docker buildx build --platform linux/amd64,linux/arm64 --build-arg VERSION="$VERSION" --tag "$IMAGE:$VERSION" --push .
      - name: Publish the archives and the chart
        env:
          GH_TOKEN: ${{ github.token }}
        run: gh release create "$VERSION" dist/* --verify-tag --notes "CHANGELOG.md lists the changes."
