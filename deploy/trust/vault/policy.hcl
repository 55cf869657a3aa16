# An example: read what is under tofu/ in the version 2 KV store at secret/.
path "secret/data/tofu/*" {
  capabilities = ["read"]
}
