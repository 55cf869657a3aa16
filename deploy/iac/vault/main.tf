terraform {
  required_providers {
    vault = { source = "hashicorp/vault" }
  }
}

# The wrapper sets VAULT_ADDR and VAULT_TOKEN.
provider "vault" {}

variable "greeting" {
  description = "From the Secret vault-config-vars."
  type        = string
}

resource "vault_kv_secret_v2" "example" {
  mount     = "secret"
  name      = "tofu/example"
  data_json = jsonencode({ greeting = var.greeting })
}
