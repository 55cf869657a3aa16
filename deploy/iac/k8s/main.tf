terraform {
  required_providers {
    kubernetes = { source = "hashicorp/kubernetes" }
  }
}

# The wrapper sets KUBE_CONFIG_PATH.
provider "kubernetes" {}

variable "greeting" {
  description = "From the Secret k8s-config-vars."
  type        = string
}

# kubernetes_manifest would not do: it needs more rights than ConfigMaps.
resource "kubernetes_config_map_v1" "example" {
  metadata {
    name      = "example"
    namespace = "default"
  }
  data = { greeting = var.greeting }
}
