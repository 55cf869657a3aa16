apiVersion: v2
name: tofu-controller
description: Stands in for tofu-controller's chart, and has only its default rights for runners
version: 0.16.5
