//! A Kubernetes controller runtime.

mod wire;
