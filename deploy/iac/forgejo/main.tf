terraform {
  required_providers {
    forgejo = { source = "svalabs/forgejo" }
  }
}

# The wrapper sets FORGEJO_HOST and FORGEJO_API_TOKEN.
provider "forgejo" {}

variable "repository" {
  description = "From the Secret forgejo-config-vars."
  type        = string
}

resource "forgejo_repository" "example" {
  name    = var.repository
  private = true
}
