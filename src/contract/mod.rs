//! What noderoll assumes of Auto Scaling and AWS does not promise, as tests.
//!
//! Each is written once, against the cloud port. The unit tests run them on the simulator, the end-to-end tests on the
//! test bed, and `noderoll check-aws` on a real account. So neither stand-in can drift from what a roll relies on, and
//! one run shows whether AWS agrees with both.

mod assumptions;
mod probe;

pub use self::assumptions::{ASSUMPTIONS, Assumption};
pub use self::probe::{Patience, Probe};
