"""The worst case with an entropic penalty: a Gibbs distribution around each sample."""
