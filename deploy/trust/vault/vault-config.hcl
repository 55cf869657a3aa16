# What the example root needs: to manage what is under tofu/ in the version 2 KV store at secret/.
path "secret/data/tofu/*" {
  capabilities = ["create", "read", "update", "delete"]
}

path "secret/metadata/tofu/*" {
  capabilities = ["read"]
}
