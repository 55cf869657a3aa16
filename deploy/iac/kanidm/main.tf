terraform {
  required_providers {
    kanidm = { source = "seanlatimer/kanidm" }
  }
}

# The wrapper sets KANIDM_URL and KANIDM_TOKEN.
provider "kanidm" {}

variable "group" {
  description = "From the Secret kanidm-config-vars."
  type        = string
}

resource "kanidm_group" "example" {
  name        = var.group
  description = "Managed by OpenTofu"
}
