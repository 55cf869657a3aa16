apiVersion: v2
name: tokenbroker
description: The tokenbroker hub, and tofu-controller roots that get their credentials from it
type: application
# A release's tag must equal appVersion, which is the image's default tag.
version: 0.2.0
appVersion: v0.2.0
kubeVersion: ">=1.29.0-0"
