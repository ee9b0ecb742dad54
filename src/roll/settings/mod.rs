//! How a setting is declared. The settings themselves are in `strategy.rs` and `selection.rs`.
//!
//! One declaration gives a setting its field, default, flag, key in a file, help, schema and printed
//! form, so these cannot drift apart. `config/mod.rs` has the steps for adding one.

mod declare;
pub mod syntax;

use serde_json::Value;

pub(crate) use self::declare::settings;
pub use self::declare::{Change, Declared, Field, Flag, Setting};

/// The keys of `stored`, at any depth, that `known` lacks: settings of a newer noderoll. A null sets nothing, and does
/// not count.
pub fn names_lacking(stored: &Value, known: &Value) -> Vec<String> {
    let set = stored.as_object().into_iter().flatten().filter(|(_, value)| !value.is_null());
    set.flat_map(|(name, value)| known.get(name).map_or_else(|| vec![name.clone()], |own| names_lacking(value, own)))
        .collect()
}
