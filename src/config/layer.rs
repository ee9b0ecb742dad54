//! A layer: the changes that one source asks for in a struct of settings.
//!
//! It holds changes and not values, so that "not given" is never mistaken for "given the default".

use std::sync::Arc;

use crate::roll::settings::{Change, Declared, Flag};

/// Something that a source fills in, flag by flag.
pub trait Given: Default {
    fn flags() -> Vec<Flag>;

    /// Takes all the values that the source has for a flag. A flag that is not its own changes nothing.
    fn give(&mut self, flag: &str, texts: &[String]) -> Result<(), String>;
}

#[derive(Clone, Default)]
pub struct Layer<T>(Vec<Change<T>>);

impl<T: 'static> Layer<T> {
    pub fn apply(&self, settings: &mut T) {
        self.0.iter().for_each(|change| change(settings));
    }

    /// Sets a field, if there is a value for it.
    pub fn set<V: Clone + Send + Sync + 'static>(&mut self, field: fn(&mut T) -> &mut V, value: Option<V>) {
        if let Some(value) = value {
            self.change(move |settings| *field(settings) = value.clone());
        }
    }

    pub fn change(&mut self, change: impl Fn(&mut T) + Send + Sync + 'static) {
        self.0.push(Arc::new(change));
    }

    /// The defaults, with only this layer applied.
    pub fn alone(&self) -> T
    where
        T: Default,
    {
        let mut settings = T::default();
        self.apply(&mut settings);
        settings
    }
}

impl<T: Declared> Given for Layer<T> {
    fn flags() -> Vec<Flag> {
        T::settings().into_iter().map(|setting| setting.flag).collect()
    }

    fn give(&mut self, flag: &str, texts: &[String]) -> Result<(), String> {
        let setting = T::settings().into_iter().find(|setting| setting.flag.name == flag && !texts.is_empty());
        self.0.extend(setting.map(|setting| setting.parse(texts)).transpose()?);
        Ok(())
    }
}
