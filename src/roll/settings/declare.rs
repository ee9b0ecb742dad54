//! The `settings!` macro, and the description of each setting that it produces.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::syntax::{Form, Syntax};
use crate::roll::text::list;

/// Declares a plain struct, its `Default`, and the flags that set its fields.
///
/// A field is written `name: Type = default => kind("flag", syntax).option();`. The kinds are the
/// methods of [`Field`], the syntaxes are in `syntax.rs`, and the options are the methods of
/// [`Setting`]. The field's doc comment is the flag's help. A field may have several flags, or none.
macro_rules! settings {
    (
        $(#[$attribute:meta])*
        pub struct $name:ident {$(
            $(#[doc = $doc:literal])*
            $field:ident: $type:ty = $default:expr $(=> $($method:ident($($argument:expr),*)).+)*;
        )*}
    ) => {
        $(#[$attribute])*
        pub struct $name {
            $($(#[doc = $doc])* pub $field: $type,)*
        }

        impl Default for $name {
            fn default() -> Self {
                Self { $($field: $default,)* }
            }
        }

        impl $crate::roll::settings::Declared for $name {
            fn settings() -> Vec<$crate::roll::settings::Setting<Self>> {
                let mut settings = Vec::new();
                $(
                    let _field = || $crate::roll::settings::Field::<Self, $type> {
                        help: concat!($($doc),*).trim_ascii(),
                        get: |owner| &owner.$field,
                        get_mut: |owner| &mut owner.$field,
                    };
                    settings.extend([$(_field()$(.$method($($argument),*))+),*] as [$crate::roll::settings::Setting<Self>; _]);
                )*
                settings
            }
        }
    };
}
pub(crate) use settings;

/// A struct that `settings!` declared.
pub trait Declared: Default + 'static {
    fn settings() -> Vec<Setting<Self>>;

    /// The flags that would give this value, such as `--settle 10s`.
    fn as_flags(&self) -> Vec<String> {
        Self::settings().iter().flat_map(|setting| setting.print(self)).collect()
    }
}

/// What a value given by the user does to the struct `T`.
pub type Change<T> = Arc<dyn Fn(&mut T) + Send + Sync>;

/// What the command line, a settings file and the schema need to know about a setting.
#[derive(Clone)]
pub struct Flag {
    /// Without its dashes. A file's key is this in camelCase.
    pub name: &'static str,
    pub alias: Option<&'static str>,
    pub help: &'static str,
    pub form: Form,
    /// The default as a user would write it, or what it means to leave the setting unset.
    pub default: Option<String>,
    /// It can be repeated.
    pub is_list: bool,
    /// A list that narrows a selection, and so selects everything when it is empty.
    pub is_filter: bool,
    pub is_open_to_http: bool,
}

impl Flag {
    pub fn splits_at_commas(&self) -> bool {
        self.is_list && self.form != Form::Query
    }
}

type Parse<T> = Box<dyn Fn(&[String]) -> Result<Change<T>, String> + Send + Sync>;
type Values<T> = Box<dyn Fn(&T) -> Vec<String> + Send + Sync>;

/// One flag of the struct `T`.
pub struct Setting<T> {
    pub flag: Flag,
    parse: Parse<T>,
    values: Values<T>,
    /// Whether to print it even when it has its default.
    is_always_printed: fn(&T) -> bool,
}

impl<T: Default> Setting<T> {
    /// `texts` are the values that one source gave: the command line, one file, or one request.
    pub fn parse(&self, texts: &[String]) -> Result<Change<T>, String> {
        (self.parse)(texts)
    }

    fn print(&self, owner: &T) -> Vec<String> {
        let (name, values) = (self.flag.name, (self.values)(owner));
        if values == (self.values)(&T::default()) && !(self.is_always_printed)(owner) {
            return Vec::new();
        }
        if self.flag.is_filter {
            return vec![format!("--{name} {}", list(values).replace(", ", ","))];
        }
        let print = |value: &String| match (&self.flag.form, value.as_str()) {
            (Form::Switch, "true") => format!("--{name}"),
            (Form::Switch, _) => format!("--{name}={value}"),
            _ => format!("--{name} {value}"),
        };
        values.iter().map(print).collect()
    }

    /// Lets a request to the daemon set it. Leave a setting closed if it could make the daemon run a
    /// command, read a file or reach another host.
    pub fn open_to_http(mut self) -> Self {
        self.flag.is_open_to_http = true;
        self
    }

    /// Prints it with a roll's settings even when it has its default.
    pub fn always_printed(self) -> Self {
        self.printed_if(|_| true)
    }

    pub fn printed_if(mut self, is_relevant: fn(&T) -> bool) -> Self {
        self.is_always_printed = is_relevant;
        self
    }

    /// Says in the help what happens without the setting, if its default is no value at all.
    pub fn if_unset(mut self, meaning: &str) -> Self {
        self.flag.default.get_or_insert_with(|| meaning.to_owned());
        self
    }

    pub fn alias(mut self, alias: &'static str) -> Self {
        self.flag.alias = Some(alias);
        self
    }

    /// Replaces the doc comment as the help, for a field that has several flags.
    pub fn help(mut self, help: &'static str) -> Self {
        self.flag.help = help;
        self
    }
}

/// A field of type `V` in the struct `T`. Each method makes one kind of flag for it.
pub struct Field<T, V> {
    pub help: &'static str,
    pub get: fn(&T) -> &V,
    pub get_mut: fn(&mut T) -> &mut V,
}

impl<T: Default + 'static, V: 'static> Field<T, V> {
    /// A flag that takes one value.
    pub fn one(self, name: &'static str, syntax: Syntax<V>) -> Setting<T>
    where
        V: Clone + Send + Sync,
    {
        let print = syntax.print;
        self.setting(name, syntax, print, |field, values| values.into_iter().for_each(|value| *field = value))
    }

    /// A flag that takes several values. Together they replace those of a weaker source.
    pub fn list(self, name: &'static str, syntax: Syntax<V>) -> Setting<T>
    where
        V: Clone + Send + Sync + IntoIterator + FromIterator<V::Item>,
    {
        let print = syntax.print;
        let mut setting =
            self.setting(name, syntax, print, |field, sets| *field = sets.into_iter().flatten().collect());
        setting.flag.is_list = true;
        setting
    }

    /// A list that narrows a selection. A file may not leave it empty, because a template that rendered
    /// nothing would select everything.
    pub fn filter(self, name: &'static str, syntax: Syntax<V>) -> Setting<T>
    where
        V: Clone + Send + Sync + IntoIterator + FromIterator<V::Item>,
    {
        let mut setting = self.list(name, syntax);
        setting.flag.is_filter = true;
        setting
    }

    fn setting<P: Clone + Send + Sync + 'static>(
        self,
        name: &'static str,
        syntax: Syntax<P>,
        print: impl Fn(&V) -> Vec<String> + Send + Sync + 'static,
        store: impl Fn(&mut V, Vec<P>) + Copy + Send + Sync + 'static,
    ) -> Setting<T> {
        let (Self { help, get, get_mut }, Syntax { form, parse, .. }) = (self, syntax);
        let default = form.describe_default(&print(get(&T::default())));
        Setting {
            flag: Flag {
                name,
                alias: None,
                help,
                form,
                default,
                is_list: false,
                is_filter: false,
                is_open_to_http: false,
            },
            parse: Box::new(move |texts| {
                let parsed: Vec<P> = texts.iter().map(|text| parse(text)).collect::<Result<_, _>>()?;
                Ok(Arc::new(move |owner| store(get_mut(owner), parsed.clone())))
            }),
            values: Box::new(move |owner| print(get(owner))),
            is_always_printed: |_| false,
        }
    }
}

impl<T: Default + 'static, V: Clone + Send + Sync + 'static> Field<T, Option<V>> {
    /// A flag that takes one value, for a field that may have none.
    pub fn optional(self, name: &'static str, syntax: Syntax<V>) -> Setting<T> {
        let print = syntax.print;
        let print = move |field: &Option<V>| field.iter().flat_map(print).collect();
        self.setting(name, syntax, print, |field, mut values| *field = values.pop())
    }
}

impl<T: Default + 'static, K: Copy + Ord + Sync + 'static, V: Clone + Send + Sync + 'static> Field<T, BTreeMap<K, V>> {
    /// A flag that sets these keys of a map, or removes them if its value parses as `None`.
    pub fn entry(self, name: &'static str, keys: &'static [K], syntax: Syntax<Option<V>>) -> Setting<T> {
        let print = syntax.print;
        let print = move |map: &BTreeMap<K, V>| print(&keys.iter().find_map(|key| map.get(key)).cloned());
        self.setting(name, syntax, print, move |map, mut values| {
            let value = values.pop().flatten();
            map.retain(|key, _| !keys.contains(key));
            map.extend(keys.iter().filter_map(|key| Some((*key, value.clone()?))));
        })
    }
}
