//! Plans and reports as text, for a screen of 80 columns and a cluster of any size.

mod page;
mod plan;
mod status;
#[cfg(test)]
mod tests;

pub use self::page::{Page, width_of};
pub use self::plan::{changes, control_plane, findings, plan};
pub use self::status::{Detail, farewell, progress, status, verdict, waited};
