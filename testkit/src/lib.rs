//! A private Kubernetes control plane for tests.
