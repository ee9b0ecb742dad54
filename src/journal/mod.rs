//! The journal: every event of a cluster's rolls, as a chain of hashed records. docs/journal.md describes its files.
//!
//! An append is durable in sled (`wal`) before its act, and `head` anchors the end of the chain. Before each roll, and
//! before a process first appends, the records move on from sled to one plain file for each roll (`roll_files`).
//! `reader` finds and checks the records in both without changing a byte, and is the only way to read them: for
//! `status` and `history`, and for the `store` that appends.

mod carryover;
mod codec;
mod disk;
mod error;
mod export;
mod folder;
mod freeze;
mod head;
mod reader;
mod rebuild;
mod replay;
mod roll_files;
mod salvage;
mod scan;
mod shared;
mod store;
#[cfg(test)]
pub mod tests;
mod wal;
mod wire;

pub use self::carryover::{Carryover, EndedUpgrade};
pub use self::codec::{entry_of, to_json};
pub use self::error::JournalError;
pub use self::export::{export_line, read_export};
pub use self::folder::{Folder, Lock};
pub use self::freeze::{read_freeze, write_freeze};
pub use self::reader::{history, is_whole_on_disk, latest_roll, verify_on_disk};
pub use self::rebuild::{import, keep_a_copy, repair};
pub use self::shared::SharedCopy;
pub use self::store::Store;
