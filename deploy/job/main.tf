terraform {
  # The pod's ServiceAccount keeps the state, and does nothing else.
  backend "kubernetes" {
    in_cluster_config = true
    namespace         = "tofu-state"
    secret_suffix     = "job"
  }
}

provider "kubernetes" {}

resource "kubernetes_config_map_v1" "example" {
  metadata {
    name      = "job-example"
    namespace = "default"
  }
  data = { greeting = "hello" }
}
