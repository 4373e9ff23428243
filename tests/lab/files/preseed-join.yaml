cluster:
  enabled: true
  server_address: %q
  cluster_token: %q
