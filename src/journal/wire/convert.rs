//! Conversion between a stored type and its counterpart in `roll`.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use crate::roll::ids::{ClusterName, GroupName, InstanceId, NodeName, RollId, Uid, WorkloadId};
use crate::roll::time::{Duration, Timestamp};

/// `Self` is how a `D` is stored.
pub trait Wire<D> {
    fn store(value: &D) -> Self;

    fn load(self) -> D;
}

/// Declares stored types, each with its counterpart after `=`, and converts both ways field by field. A field or a
/// variant that only one of the two has does not compile. Even a tuple variant's fields need names here.
macro_rules! stored {
    () => {};
    (
        $(#[$meta:meta])*
        struct $name:ident = $domain:ty { $($(#[$field_meta:meta])* $field:ident: $type:ty),* $(,)? }
        $($rest:tt)*
    ) => {
        #[derive(serde::Serialize, serde::Deserialize, schemars::JsonSchema)]
        $(#[$meta])*
        pub struct $name { $($(#[$field_meta])* pub $field: $type),* }

        impl Wire<$domain> for $name {
            fn store(value: &$domain) -> Self {
                Self { $($field: Wire::store(&value.$field)),* }
            }

            fn load(self) -> $domain {
                type Domain = $domain;
                Domain { $($field: Wire::load(self.$field)),* }
            }
        }

        stored! { $($rest)* }
    };
    (
        $(#[$meta:meta])*
        enum $name:ident = $domain:ty { $(
            $(#[$variant_meta:meta])*
            $variant:ident
            $(($($item:ident: $item_type:ty),*))?
            $({ $($(#[$field_meta:meta])* $field:ident: $type:ty),* $(,)? })?
        ),* $(,)? }
        $($rest:tt)*
    ) => {
        #[derive(serde::Serialize, serde::Deserialize, schemars::JsonSchema)]
        $(#[$meta])*
        pub enum $name { $(
            $(#[$variant_meta])* $variant $(($($item_type),*))? $({ $($(#[$field_meta])* $field: $type),* })?
        ),* }

        impl Wire<$domain> for $name {
            fn store(value: &$domain) -> Self {
                type Domain = $domain;
                match value { $(
                    Domain::$variant $(($($item),*))? $({ $($field),* })? =>
                        Self::$variant $(($(Wire::store($item)),*))? $({ $($field: Wire::store($field)),* })?
                ),* }
            }

            fn load(self) -> $domain {
                type Domain = $domain;
                match self { $(
                    Self::$variant $(($($item),*))? $({ $($field),* })? =>
                        Domain::$variant $(($(Wire::load($item)),*))? $({ $($field: Wire::load($field)),* })?
                ),* }
            }
        }

        stored! { $($rest)* }
    };
}
pub(super) use stored;

macro_rules! stored_as_itself {
    ($($type:ty),*) => {$(
        impl Wire<$type> for $type {
            fn store(value: &$type) -> Self {
                Clone::clone(value)
            }

            fn load(self) -> $type {
                self
            }
        }
    )*};
}
stored_as_itself!(bool, u32, u64, usize, i64, String, Timestamp, Duration);

macro_rules! stored_as_text {
    ($($type:ty),*) => {$(
        impl Wire<$type> for String {
            fn store(value: &$type) -> Self {
                Self::from(&**value)
            }

            fn load(self) -> $type {
                self.into()
            }
        }
    )*};
}
stored_as_text!(Arc<str>, ClusterName, GroupName, InstanceId, NodeName, RollId, Uid, WorkloadId);

impl<D, W: Wire<D>> Wire<Box<D>> for Box<W> {
    fn store(value: &Box<D>) -> Self {
        Self::new(W::store(value))
    }

    fn load(self) -> Box<D> {
        Box::new(W::load(*self))
    }
}

impl<D, W: Wire<D>> Wire<Option<D>> for Option<W> {
    fn store(value: &Option<D>) -> Self {
        value.as_ref().map(W::store)
    }

    fn load(self) -> Option<D> {
        self.map(W::load)
    }
}

impl<D, W: Wire<D>> Wire<Vec<D>> for Vec<W> {
    fn store(value: &Vec<D>) -> Self {
        value.iter().map(W::store).collect()
    }

    fn load(self) -> Vec<D> {
        self.into_iter().map(W::load).collect()
    }
}

impl<D: Ord, W: Wire<D>> Wire<BTreeSet<D>> for Vec<W> {
    fn store(value: &BTreeSet<D>) -> Self {
        value.iter().map(W::store).collect()
    }

    fn load(self) -> BTreeSet<D> {
        self.into_iter().map(W::load).collect()
    }
}

/// A JSON object.
pub type Map<W> = BTreeMap<String, W>;

impl<K: Ord, D, W: Wire<D>> Wire<BTreeMap<K, D>> for Map<W>
where
    String: Wire<K>,
{
    fn store(value: &BTreeMap<K, D>) -> Self {
        value.iter().map(|(key, value)| (Wire::<K>::store(key), W::store(value))).collect()
    }

    fn load(self) -> BTreeMap<K, D> {
        self.into_iter().map(|(key, value)| (Wire::<K>::load(key), W::load(value))).collect()
    }
}
