cluster:
  enabled: true
  server_name: %q
  server_address: %q
  cluster_address: %q
  cluster_certificate: %q
  cluster_password: %q
