//! The two ways to have a group launch a replacement before the old instance goes, each with its undo.
//!
//! | | Begins with | Ends with | Undone by |
//! |---|---|---|---|
//! | `standby` | The old instance enters Standby | A plain termination | Leaving Standby, then `surplus` |
//! | `grow` | Desired capacity is raised | A termination with a decrement | `surplus` |

pub mod grow;
pub mod narrowing;
pub mod standby;
pub mod surplus;
