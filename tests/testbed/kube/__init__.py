"""The Kubernetes control plane, and what stands in for its nodes."""
