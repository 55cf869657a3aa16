apiVersion: v2
name: tokenbroker
description: The tokenbroker hub, which gives tokens to pods and CI jobs that hold no secret
type: application
version: 0.1.0
kubeVersion: ">=1.29.0-0"
