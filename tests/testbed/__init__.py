"""A real Kubernetes control plane and a stand-in AWS on loopback, to run the binary against."""
