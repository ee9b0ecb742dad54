//! How a setting is declared. The settings themselves are in `strategy.rs` and `selection.rs`.
//!
//! One declaration gives a setting its field, default, flag, key in a file, help, schema and printed
//! form, so these cannot drift apart. `config/mod.rs` has the steps for adding one.

mod declare;
pub mod syntax;

pub(crate) use self::declare::settings;
pub use self::declare::{Change, Declared, Field, Flag, Setting};
