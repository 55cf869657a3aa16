terraform {
  required_providers {
    argocd = { source = "argoproj-labs/argocd" }
  }
}

# The wrapper sets ARGOCD_SERVER and ARGOCD_AUTH_TOKEN.
provider "argocd" {
  # Only the hop to the proxy, inside the pod, is plain. No variable can set this.
  plain_text = true
}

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
