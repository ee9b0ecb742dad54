//! The checks of pods.
