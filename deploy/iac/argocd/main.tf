terraform {
  required_providers {
    argocd = { source = "argoproj-labs/argocd" }
  }
}

# The wrapper sets ARGOCD_SERVER and ARGOCD_AUTH_TOKEN.
provider "argocd" {}

variable "project" {
  description = "From the Secret argocd-config-vars."
  type        = string
}

resource "argocd_project" "example" {
  metadata {
    name      = var.project
    namespace = "argocd"
  }
  spec {
    source_repos = ["https://git.example.com/*/*"]
    destination {
      server    = "https://kubernetes.default.svc"
      namespace = var.project
    }
  }
}
