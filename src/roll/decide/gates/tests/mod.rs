//! Each gate by itself, on a scene that the test lays out. The simulator's tests cover how they work together.

mod approval;
mod balancers;
mod canary;
mod capacity;
mod presence;
mod quorum;
mod replacement;
mod scene;
mod sizes;
mod slots;
