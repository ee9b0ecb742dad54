//! The open-ended parts of a record: settings, halt causes and kinds of wait.
//!
//! They are stored as `roll` serialises them, and the schema does not list them, so adding one is no new format. A
//! test holds the names that have been released.

use std::borrow::Cow;

use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::de::{DeserializeOwned, Error};
use serde::{Deserialize, Deserializer, Serialize};
use serde_json::Value;

use super::convert::Wire;
use crate::roll::settings::names_lacking;

/// A word. `T` needs a `#[serde(other)]` variant, which stands for the words that a newer noderoll has added.
#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(transparent)]
#[schemars(inline, bound = "", description = "A word. More may be added.")]
pub struct Word<T>(#[schemars(with = "String")] T);

impl<T: Copy> Wire<T> for Word<T> {
    fn store(value: &T) -> Self {
        Self(*value)
    }

    fn load(self) -> T {
        self.0
    }
}

/// An object of settings. `T` needs `#[serde(default)]`, so that a missing one reads as its default.
#[derive(Serialize)]
#[serde(transparent)]
pub struct Settings<T> {
    known: T,
    /// The names of those that were stored and that `T` lacks.
    #[serde(skip)]
    pub unknown: Vec<String>,
}

impl<T: Clone> Wire<T> for Settings<T> {
    fn store(value: &T) -> Self {
        Self { known: value.clone(), unknown: Vec::new() }
    }

    fn load(self) -> T {
        self.known
    }
}

impl<'de, T: Serialize + DeserializeOwned> Deserialize<'de> for Settings<T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let stored = Value::deserialize(deserializer)?;
        let known = T::deserialize(&stored).map_err(D::Error::custom)?;
        let unknown = names_lacking(&stored, &serde_json::to_value(&known).map_err(D::Error::custom)?);
        Ok(Self { known, unknown })
    }
}

impl<T> JsonSchema for Settings<T> {
    fn schema_name() -> Cow<'static, str> {
        "Settings".into()
    }

    fn json_schema(_: &mut SchemaGenerator) -> Schema {
        json_schema!({"type": "object", "description": "More may be added. One that is missing has its default."})
    }
}
